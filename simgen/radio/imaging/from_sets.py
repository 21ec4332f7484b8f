"""Images of measurement sets."""

import glob
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.core.settings_base import in_unit
from simgen.radio.images.writing import cards, new_header, write_image
from simgen.radio.imaging.clean import robust_rms
from simgen.radio.imaging.imager import Imager, with_pixels
from simgen.radio.imaging.samples import Samples
from simgen.radio.settings import Imaging
from simgen.radio.skymodels.columns import LIGHT_SPEED
from simgen.radio.visibilities.arrays import telescope_of
from simgen.radio.visibilities.measurement_set import MeasurementSet, open_set
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.limits import require_disk, require_memory
from simgen.runtime.output import PathLike, check_output, staged_folder
from simgen.sources.truth import DAY
from simgen.table import Array

_BYTES_PER_SAMPLE = 80
_FIELD = 1.8  # In FWHM of the primary beam, which is then 10% at the image's edge.
_USUAL_DISH = 13.5
_REACH = 2.1  # Likewise, where it is 1e-5.


@dataclass(frozen=True, kw_only=True)
class WrittenImage(Summary):
    """What `image` made. With intervals, counts are their sums and other figures their medians.

    Attributes
    ----------
    visibilities, skipped, merged_samples
        The samples that were used, those left out for each reason, and how many remained.
    w_terms, size, scale_arcsec, beam_arcsec
        The terms of the series in w, the pixels, and the axes of the restoring beam.
    peak_jy, rms_jy, rms_from_weights_jy
        The highest pixel; and the noise, before any primary beam is divided out, as measured
        and as the weights imply.
    fitted_sources, iterations, major_cycles, stopped_by
        The sources fitted in the visibilities, and what CLEAN then did.
    warning, notes
        A noise that is far too high, and what else there is to know.
    output
        The image, or that of each interval.
    """

    visibilities: int
    skipped: dict[str, int]
    merged_samples: int
    w_terms: int
    size: int
    scale_arcsec: float
    beam_arcsec: list[float]
    peak_jy: float
    rms_jy: float
    rms_from_weights_jy: float
    fitted_sources: int
    iterations: int
    major_cycles: int
    stopped_by: str
    warning: str | None
    notes: list[str]
    output: Path | list[Path]

    def plot(self) -> Any:
        """Draw the image, or that of the first interval, and return the matplotlib Figure."""
        from simgen.radio.images.fits import read_image

        return read_image(self.output[0] if isinstance(self.output, list) else self.output).plot()


@spares_inputs
def image(
    sets: PathLike | Sequence[PathLike],
    output: PathLike,
    imaging: Imaging | None = None,
    *,
    interval: float | None = None,
    field: int | None = None,
    overwrite: bool = False,
) -> WrittenImage:
    """Make a restored Stokes I image from all the channels of one or more measurement sets.

    Parameters
    ----------
    sets
        Sets of one field. CORRECTED_DATA is imaged where a set has it, and DATA otherwise.
    output
        The FITS file to write.
    imaging
        The pixels, the weights and the deconvolution. By default they suit the array.
    interval
        Make an image for each stretch of this many seconds: image-t0000.fits and so on, for an
        `output` of image.fits. Those without data are passed over.
    field
        The FIELD_ID to image, in sets that have several.
    overwrite
        Replace existing images.

    Returns
    -------
    WrittenImage
        A summary: the samples used and skipped, the beam, the rms and how CLEAN ended.

    Examples
    --------
    >>> from simgen.radio import Imaging, Observation, image, ms
    >>> sky = {"ra": [135.0], "dec": [52.0], "flux": [7.0]}
    >>> made = ms(sky, "obs.ms", Observation(duration=20, subbands=1), seed=1)
    >>> round(image("obs.ms", "image.fits", Imaging(size=64, fit=0)).peak_jy)
    7
    """
    imaging, output = imaging or Imaging(), Path(output)
    paths = [sets] if isinstance(sets, str | os.PathLike) else list(sets)
    paths = list({Path(path).resolve(): path for path in paths}.values())
    interval = in_unit(interval, "s", "interval")
    if not paths or (interval is not None and not interval > 0):
        raise InputError("`interval` must be above 0 s." if paths else "give at least one set.")
    with ExitStack() as stack:
        opened = [stack.enter_context(open_set(path)) for path in paths]
        chosen = _stretches(opened, field, interval)
        names = {
            n: f"{output.stem}-t{n:04}{output.suffix}" if interval else output.name for n in chosen
        }
        results = [output.name]
        if interval:  # An earlier run may have made more of them.
            earlier = output.parent.glob(
                f"{glob.escape(output.stem)}-t{'[0-9]' * 4}{output.suffix}"
            )
            results = list({*names.values(), *(path.name for path in earlier)})
        for name in results:
            check_output(output.with_name(name), overwrite)
        meta = {"sets": paths, "recipe": {"imaging": imaging, "interval": interval, "field": field}}
        made: dict[Path, dict[str, Any]] = {}
        with staged_folder(output.parent, results, overwrite) as folder:
            for number, rows in chosen.items():
                blocks = _read(opened, rows)
                if any(block.longest for block in blocks):
                    path = folder / names[number]
                    imaging, figures = _write(opened[0], blocks, imaging, path, meta, len(chosen))
                    made[output.with_name(path.name)] = figures
            if not made:
                raise InputError(f"every baseline of {paths[0]} is flagged, unweighted or zero.")
        notes = (
            [f"{empty} intervals are wholly flagged."] if (empty := len(chosen) - len(made)) else []
        )
        if _simulated_beam(opened[0]) and not (imaging.correct_beam or imaging.primary_beam):
            notes.append("Fluxes are dimmed by the primary beam; `correct_beam` divides it out.")
    return _summary(list(made.values()), imaging, notes, list(made) if interval else output)


def _stretches(
    sets: list[MeasurementSet], field: int | None, interval: float | None
) -> dict[int, list[Array]]:
    """List each set's rows of the field in each interval, by the interval's number."""
    centres = []
    for one in sets:
        if field not in one.centres and (field is not None or len(set(one.centres.values())) > 1):
            raise InputError(f"{one.path} has the fields {list(one.centres)}; give one as `field`.")
        centres.append(one.centres[min(one.centres) if field is None else field])
        if not np.allclose(centres[-1], centres[0], rtol=0, atol=1e-6):
            raise InputError(f"{one.path} and {sets[0].path} point at different fields.")
    ids = (one.table.getcol("FIELD_ID") for one in sets)
    rows = [np.flatnonzero((column == field) | (field is None)) for column in ids]
    if interval is None:
        return {0: rows}
    start, stretches = min(one.span[0] for one in sets), dict[int, list[Array]]()
    for index, one in enumerate(sets):
        number = (one.table.getcol("TIME")[rows[index]] - start) // interval
        order = np.argsort(number, kind="stable")
        numbers, firsts = np.unique(number[order], return_index=True)
        for key, part in zip(numbers, np.split(rows[index][order], firsts[1:]), strict=True):
            stretches.setdefault(int(key), [np.empty(0, int)] * len(sets))[index] = part
    return dict(sorted(stretches.items()))


def _read(sets: list[MeasurementSet], rows: list[Array]) -> list[Samples]:
    pairs = list(zip(sets, rows, strict=True))
    samples = sum(len(chosen) * max(one.shapes)[0] for one, chosen in pairs)
    require_memory("imaging", samples * _BYTES_PER_SAMPLE, "average the set, or give `interval`")
    return [Samples(b.rows, *b.stokes_i()) for one, chosen in pairs for b in one.blocks(chosen)]


def _simulated_beam(source: MeasurementSet) -> float | None:
    return source.provenance.get("primary_beam_deg_hz")


def _primary_beam(source: MeasurementSet, imaging: Imaging, frequency: float) -> tuple[Any, float]:
    """Give the primary beam's FWHM x frequency (deg Hz) or None; then that, or else a guess."""
    known = telescope_of(source.telescope)
    beam = _simulated_beam(source) if source.provenance else known and known.beam * 1e9
    beam = imaging.primary_beam * frequency if imaging.primary_beam else beam
    if imaging.correct_beam and not beam:
        raise InputError(f"the primary beam of {source.path} is not known; give `primary_beam`.")
    if beam or source.telescope == "LOFAR":
        return beam, beam or 0.0
    diameter = np.median(source.column("ANTENNA", "DISH_DIAMETER"))
    return None, np.degrees(1.13 * LIGHT_SPEED / (diameter if diameter > 1 else _USUAL_DISH))


def _write(
    source: MeasurementSet,
    blocks: list[Samples],
    imaging: Imaging,
    path: Path,
    meta: dict[str, Any],
    count: int,
) -> tuple[Imaging, dict[str, Any]]:
    """Write one of `count` images. Give the settings with their pixels filled in, and figures."""
    rows = [block.rows for block in blocks]
    times = [(one.time + side * one.exposure / 2) for one in rows for side in (-1, 1)]
    edges = [(one.frequency + side * one.width / 2) for one in rows for side in (-1, 1)]
    (start, end), band = ((min(map(np.min, v)), max(map(np.max, v))) for v in (times, edges))
    frequency = sum(band) / 2
    beam, guess = _primary_beam(source, imaging, frequency)
    imaging = with_pixels(imaging, max(b.longest for b in blocks), _FIELD * guess / frequency)
    assert imaging.size and imaging.scale
    if not any(path.parent.iterdir()):
        require_disk(path, 4 * count * imaging.size**2)
    reach = _REACH * guess / band[0] or 1.5 * imaging.size * imaging.scale / 3600
    imager = Imager(blocks, imaging, frequency, beam, reach)
    restored = imager.restore([block.data for block in blocks])
    when = {"mjd": start / DAY, "exposure": end - start}
    view = imaging.size, rows[0].centre, imaging.scale / 3600, imager.beam
    header = new_header(*view, band=band, telescope=source.telescope, **when)
    write_image(path, restored.pixels[np.newaxis, np.newaxis], cards(header), restored.fitted, meta)
    usable = sum(np.count_nonzero(block.weight) for block in blocks)
    return imaging, {
        "visibilities": usable - imager.too_long,
        "flagged, unweighted or autocorrelation": sum(b.weight.size for b in blocks) - usable,
        "too long for the pixels": imager.too_long,
        "merged_samples": len(imager.weight),
        "w_terms": imager.gridder.terms,
        "beam_arcsec": [imager.beam.major * 3600, imager.beam.minor * 3600],
        "peak_jy": np.nanmax(restored.pixels),
        "rms_jy": robust_rms(restored.cleaned.residual),
        "rms_from_weights_jy": imager.thermal_rms,
        "fitted_sources": restored.count,
        "iterations": restored.cleaned.iterations,
        "major_cycles": restored.cleaned.cycles,
        "stopped_by": restored.cleaned.stopped,
    }


def _summary(
    made: list[dict[str, Any]], imaging: Imaging, notes: list[str], output: Path | list[Path]
) -> WrittenImage:
    figures: dict[str, Any] = {}
    for name in made[0]:
        values = [one[name] for one in made]
        if name == "stopped_by":
            figures[name] = ", ".join(sorted(set(values)))
        elif name.endswith(("_jy", "_arcsec")):
            figures[name] = np.median(values, axis=0).tolist()
        else:
            figures[name] = int(max(values) if name == "w_terms" else sum(values))
    skipped = {name: figures.pop(name) for name in made[0] if " " in name}
    warning = (
        "The rms is far above the noise that the weights imply. Either they are not true weights, "
        "or sidelobes remain: enlarge the image, or raise `fit`."
    )
    figures |= {"size": imaging.size, "scale_arcsec": imaging.scale}
    return WrittenImage(
        **figures,
        skipped={reason: count for reason, count in skipped.items() if count},
        warning=warning if figures["rms_jy"] > 5 * figures["rms_from_weights_jy"] else None,
        notes=notes,
        output=output,
    )
