"""Light curves from a series of images."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import FORCED, NOT_NEW, LightCurves, offsets_of
from simgen.core.results import plain
from simgen.core.settings import Detection
from simgen.io.curves import write_curves
from simgen.pipeline.association import associate, mean_positions
from simgen.pipeline.detection import detect
from simgen.pipeline.merging import merged
from simgen.radio.extraction.epochs import in_bands, left_out, refuse_twins
from simgen.radio.extraction.finder import EPOCH, MEASURED, force, search
from simgen.radio.images.fits import Image
from simgen.radio.settings import Extraction
from simgen.runtime.inputs import expand, spares_inputs
from simgen.runtime.output import PathLike, check_output
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run, resumable
from simgen.table import Array, Table

# Worker processes take a second or two to start, which only this much data repays.
_PARALLEL_BYTES = 5e8
_OF_A_CAMPAIGN = re.compile(r"field\d{4,}(?=-\d{3})")


@spares_inputs
def measure(
    images: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    extraction: Extraction | None = None,
    detection: Detection | None = None,
    *,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> LightCurves:
    """Find the point sources in FITS images, and follow each through all of them.

    Sources are detected against maps of the background and rms, fitted with the restoring beam,
    and associated by position. Where one is not detected its flux is fitted at its mean
    position, and `detection` decides which of those fits are kept.

    Parameters
    ----------
    images
        Files or patterns, in any order. Only one image is in memory at a time in each worker.
        Blank images, and other polarisations beside Stokes I, are left out. The fields of a
        campaign, which are known by their files' names, are measured apart.
    output
        Where to write the light curves as well. A run with an output can be resumed.
    extraction
        How sources are measured and associated.
    detection
        The threshold, in local rms, and the policy for forced fits.
    workers
        How the images are shared among processes.
    overwrite
        Replace an existing `output`.

    Returns
    -------
    LightCurves
        Fluxes in Jy, with an epoch for each image. `meta["left_out"]` names the other images.

    Examples
    --------
    >>> from astropy.io import fits
    >>> y, x = np.indices((64, 64)) - 30
    >>> pixels = 2 * 0.5 ** ((x**2 + y**2) / 4) + np.random.default_rng(1).normal(0, 0.01, x.shape)
    >>> cards = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CDELT1": -0.01, "CDELT2": 0.01}
    >>> cards |= {"BMAJ": 0.04, "BMIN": 0.04, "DATE-OBS": "2020-01-01"}
    >>> fits.writeto("image.fits", pixels, fits.Header(cards))
    >>> simgen.radio.measure("image.fits").measurements["flux"].round(1)
    array([2.])
    """
    extraction, detection = extraction or Extraction(), detection or Detection()
    if not (paths := expand(images if isinstance(images, str | os.PathLike) else [*images])):
        raise InputError("give at least one image.")
    if output is not None:
        check_output(output, overwrite)
    if workers in (None, Workers()) and sum(p.stat().st_size for p in paths) < _PARALLEL_BYTES:
        workers = Workers(jobs=1)
    recipe = {"images": paths, "extraction": extraction, "detection": detection}
    with resumable(output, recipe, 0, paths) as run:
        each = partial(follow, extraction=extraction, threshold=detection.threshold, run=run)
        possible = _by_field(paths, partial(each, workers=workers))
        meta = possible.meta | {"recipe": plain(recipe)}
        curves = recorded(replace(possible, meta=meta), detection)
        if output is not None:
            write_curves(curves, output, overwrite=overwrite)
    return curves


def _by_field(paths: list[Path], measured: Callable[..., LightCurves]) -> LightCurves:
    """Measure a campaign's fields one by one: they are different skies at the same place."""
    fields = [match[0] if (match := _OF_A_CAMPAIGN.match(path.name)) else "" for path in paths]
    if len(set(fields)) == 1 or not all(fields):
        return measured(paths)
    parts, unused = [], dict[str, list[str]]()
    for field, rows in groupby(sorted(zip(fields, paths, strict=True)), itemgetter(0)):
        part = measured([path for _, path in rows], label=field)
        sources = part.sources | {"field": np.full(len(part), field)}
        sources["group"] = table.group_keys(sources["group"], sources["field"])
        epochs = part.epochs | {"field": np.full(table.length(part.epochs), field)}
        parts.append(replace(part, sources=sources, epochs=epochs))
        for reason, names in part.meta["left_out"].items():
            unused.setdefault(reason, []).extend(names)
    return replace(merged(parts), meta=part.meta | {"left_out": unused})


def describe(curves: LightCurves) -> dict[str, Any]:
    """Count the images, sources, detections and forced fits in a result of `measure`."""
    forced = np.count_nonzero(curves.measurements["kind"] == FORCED)
    unused = curves.meta["left_out"]
    return {
        "images": table.length(curves.epochs),
        "stokes": curves.meta["stokes"],
        "bands_mhz": list(dict.fromkeys(filter(None, curves.epochs["band"].tolist()))),
        "median_rms_jy": np.median(curves.epochs["rms"]),
        "sources": len(curves),
        "new_sources": np.count_nonzero(curves.sources["new_source"] != NOT_NEW),
        "resolved_sources": np.count_nonzero(curves.sources["resolved"]),
        "detections": curves.offsets[-1] - forced,
        "forced_fits": forced,
        "images_left_out": {reason: len(names) for reason, names in unused.items()},
        "notes": [f"{names[0]} is left out: it is {reason}." for reason, names in unused.items()],
    }


def recorded(possible: LightCurves, detection: Detection) -> LightCurves:
    """Apply the forced-fit policy and the new-source rule to the fits that `follow` gives."""
    measurements = dict(possible.measurements)
    seen = measurements.pop("seen")
    return detect(replace(possible, measurements=measurements), seen, detection)


def follow(
    images: Sequence[Image | Path],
    extraction: Extraction,
    threshold: float,
    run: Run | None = None,
    workers: Workers | None = None,
    label: str = "images",
) -> LightCurves:
    """Fit every source that any image shows in every image that covers it.

    The measurements have a column `seen`, which marks the blind detections.
    """
    steps = (f"searching {label}", f"forcing {label}") if run else ("", "")
    each = partial((run or Run(0)).map, workers=workers if run else Workers(jobs=1), processes=True)
    searched = list(each(partial(search, extraction, threshold), images, label=steps[0]))
    names = [image.name if isinstance(image, Image) else str(image) for image in images]
    unused = left_out(searched, names)
    used = np.setdiff1d(np.arange(len(names)), [row for rows in unused.values() for row in rows])
    noted = dict(zip(EPOCH, np.array([searched[i]["epoch"] for i in used]).T, strict=True))
    epochs, order = in_bands(noted | {"image": np.array(names)[used]})
    searched, images = [searched[i] for i in used[order]], [images[i] for i in used[order]]
    refuse_twins(epochs, np.array([found["middle"] for found in searched]))

    blind = table.concatenate([{name: found[name] for name in MEASURED} for found in searched])
    blind["epoch"] = np.repeat(np.arange(len(images)), [len(found["ra"]) for found in searched])
    radius = extraction.association * np.median(epochs["beam_major"])
    in_time = np.argsort(np.argsort(epochs["mjd"], kind="stable"))[blind["epoch"]]
    blind["source"] = associate(blind["ra"], blind["dec"], in_time, radius)
    sources = _sources(blind, np.concatenate([found["halo"] for found in searched]))

    seen = np.split(blind["source"], np.searchsorted(blind["epoch"], np.arange(1, len(images))))
    tasks = list(zip(images, searched, seen, strict=True))
    forced = each(partial(force, sources["ra"], sources["dec"], extraction), tasks, label=steps[1])
    parts = [blind | {"seen": np.ones(len(blind["ra"]), bool)}]
    for epoch, fits in enumerate(forced):
        count = table.length(fits)
        parts.append(fits | {"epoch": np.full(count, epoch), "seen": np.zeros(count, bool)})
    rows = table.concatenate(parts)
    rows = table.take(rows, np.lexsort((rows["epoch"], rows["source"])))
    counts = np.bincount(rows.pop("source"), minlength=table.length(sources))
    rows |= {
        "epoch": rows["epoch"].astype(np.int32),
        "flux_err": extraction.error_scale * rows["peak_flux_err"],
        "peak_flux": rows["flux"],
    }
    meta = {
        "stokes": str(searched[0]["stokes"][0]),
        "left_out": {reason: [names[row] for row in rows] for reason, rows in unused.items()},
    }
    return LightCurves(
        sources=sources, epochs=epochs, measurements=rows, offsets=offsets_of(counts), meta=meta
    )


def _sources(blind: Table, halo: Array) -> Table:
    """Place each source at the mean of its detections, weighted by their significance squared.

    It is `resolved` if its mean `halo` is over both 5% of its flux and twice the rms.
    """
    weight = (blind["flux"] / blind["local_rms"]) ** 2
    ra, dec = mean_positions(blind["ra"], blind["dec"], blind["source"], weight)
    allowed = np.maximum(0.05 * blind["flux"], 2 * blind["local_rms"])
    return {
        "source_id": np.arange(len(ra)),
        # The rough position keeps apart the equal numbers of different fields.
        "group": table.group_keys(np.arange(len(ra)), np.floor(10 * ra), np.floor(10 * dec)),
        "ra": ra,
        "dec": dec,
        "resolved": np.bincount(blind["source"], halo - allowed, len(ra)) > 0,
    }
