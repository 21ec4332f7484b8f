"""Tables of a survey's images, and the bands into which they fall."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.photometry import flux_of, frequencies, named_filter
from simgen.core.settings_base import Floats
from simgen.io.readers.extraction import extract
from simgen.io.readers.layouts import Layout, known_layouts, with_columns
from simgen.io.readers.read_report import ReadReport
from simgen.io.readers.unused import MARK
from simgen.io.settings import Reading
from simgen.io.tables.coded import Coded, Rows, combinations
from simgen.io.tables.formats import from_query, is_sqlite
from simgen.io.tables.reading import InputTable, TableLike, read_table
from simgen.io.units import conversion
from simgen.pipeline.association import separation
from simgen.table import Array, Table, group_keys, take

NUMBERS = ("exposure", "rms", "rms_min", "rms_max", "frequency")

# No radio survey is below this, so a smaller number without a unit is not in Hz.
LOWEST_FREQUENCY = 1e6
# Pipelines quote the frequency of one band a little differently from image to image.
_BAND_WIDTH = 0.01
_SAME_FREQUENCY = 1e-4
_ONLY_MHZ = 400  # No survey is at this many GHz.
_WITHIN_A_SECOND = np.array([-1, 1]) / 86400
_TELLING = ("field", "image", "frequency", "band", "band_id", "threshold")


def read_epochs(
    log: TableLike, columns: Iterable[str] = (), position: Floats = ()
) -> tuple[Table, Account]:
    """Read an observing log, or a bare list of times, for a simulated survey.

    Of each exposure's beams or detectors it keeps the one at `position`, or else the first.

    Returns
    -------
    `mjd`, and where present `field`, `exposure` (s), `rms`, `rms_min`, `rms_max` (Jy) and
    `frequency` (Hz); a column with no stated unit is taken to be in those. An optical log
    has `band`, `depth` (AB) and perhaps `gamma`, and any may have `centre_ra` and `centre_dec`.
    Then the account.
    """
    table, report = _open_log(log), ReadReport()
    listed = list_images(table, Reading(), "Jy", columns, report)
    epochs = {"mjd": listed["time"]} | {name: listed[name] for name in NUMBERS if name in listed}
    if "depth" in listed and "rms" not in listed:
        epochs |= {name: listed[name] for name in ("depth", "gamma") if name in listed}
    unwanted = unwanted_images(listed)
    if "depth" in epochs:
        unwanted["placeholder"] = np.abs(epochs["depth"]) > 50
    if (layout := _image_layout(table, None)).signature:  # A survey lists what failed, too.
        for name in epochs.keys() & {"depth", "rms"}:
            unwanted["not imaged"] = ~(epochs[name] > 0)
    if "beam" in listed:
        unwanted["another beam of the same pointing"] = ~_own_beams(listed, position)
    kept = np.ones(len(table), bool)
    for reason, marked in unwanted.items():
        report.skipped[reason] += int((kept & marked).sum())
        kept &= ~marked
    for name in epochs.keys() - {"mjd"}:
        values = epochs[name]
        wrong = kept & (~np.isfinite(values) | (values < 0 if name == "exposure" else values <= 0))
        if wrong.any():
            raise InputError(
                f"{table.path}, row {wrong.argmax() + 1} below the header: {name} must be a "
                "positive number; fill it in, or remove the row."
            )
    if "frequency" in epochs and (epochs["frequency"][kept] < LOWEST_FREQUENCY).any():
        if not ((epochs["frequency"] >= _ONLY_MHZ) & (epochs["frequency"] < 1e5))[kept].all():
            raise InputError(
                f"{table.path}: the frequencies are too low to be in Hz, and might be in MHz or "
                "GHz; put the unit in the header, as in 'frequency (MHz)'."
            )
        epochs["frequency"] = epochs["frequency"] * 1e6
        report.columns["frequency"] += " [MHz]"
    if "depth" in epochs and not (epochs["depth"][kept] > 3).all():
        raise InputError(
            f"{table.path}: its depths are not five-sigma AB magnitudes; supply those, or an rms."
        )
    names = listed["band"].values.astype(str) if "band" in listed else np.zeros(0, str)
    of_filters = len(names) > 1 and np.isfinite(frequencies({"band": names})).all()
    if "band" in listed and ("depth" in epochs or (of_filters and "frequency" not in epochs)):
        epochs |= _filters(listed["band"], epochs, table)
        if "depth" in epochs and {"sky", "seeing"} <= listed.keys():
            epochs["gamma"] = _gamma(listed, layout.read_noise)
    elif "frequency" not in epochs and (bands := band_names(listed)) and len(bands.values) > 1:
        raise InputError(
            f"{table.path} has several bands and no frequencies; add a column 'frequency (MHz)'."
        )
    if "field" in listed:
        epochs["field"] = listed["field"].text()
    epochs |= {name: listed[name] for name in ("centre_ra", "centre_dec") if name in listed}
    return take(epochs, kept), Account.of(report.meta(int(kept.sum())))


def _own_beams(listed: Rows, position: Floats) -> Array:
    """Mark one detector of each exposure: the nearest to `position`, or with none, the first.

    None is marked if the nearest is over 3/4 of the detectors' spacing away.
    """
    same = ("pointing" if "pointing" in listed else "time", "field", "band", "frequency", "stokes")
    exposure = combinations([listed[name] for name in same if name in listed])[1]
    if not (position and {"centre_ra", "centre_dec"} <= listed.keys()):
        return np.isin(np.arange(len(exposure)), np.unique(exposure, return_index=True)[1])
    ra, dec = listed["centre_ra"], listed["centre_dec"]
    apart = separation(ra, dec, *np.array(position))
    order = np.argsort(apart, kind="stable")
    nearest = order[np.unique(exposure[order], return_index=True)[1]]
    gaps = separation(ra, dec, ra[nearest][exposure], dec[nearest][exposure])
    pitch = np.full(len(nearest), np.inf)
    np.minimum.at(pitch, exposure, np.where(gaps > 1e-6, gaps, np.inf))
    return np.isin(np.arange(len(exposure)), nearest[apart[nearest] <= 0.75 * pitch])


def _open_log(log: TableLike) -> InputTable:
    """Open a table, or the visits in a database of Rubin's scheduler."""
    if not (isinstance(log, str | Path) and is_sqlite(Path(log))):
        return read_table(log, bare="mjd")
    wanted = [name for names in known_layouts()["rubin-visits"].columns.values() for name in names]
    listed = from_query(Path(log), "SELECT name FROM pragma_table_info('observations')").load(0)
    if not (names := [name for name in listed.to_pylist() if name in wanted]):
        raise InputError(f"{log} has no table 'observations' of visits; export its epochs.")
    return InputTable(from_query(Path(log), f"SELECT {', '.join(names)} FROM observations"), log)


def _filters(band: Coded, epochs: Table, table: InputTable) -> Table:
    """Give each image's filter, by its usual name, and its frequency unless the log does."""
    if "frequency" in epochs:
        return {"band": band.text()}
    if (band.codes < 0).any():
        raise InputError(
            f"{table.path}, row {band.codes.argmin() + 1} below the header: no filter."
        )
    names, hertz = zip(*map(named_filter, map(str, band.values.tolist())), strict=True)
    return {"band": np.array(names)[band.codes], "frequency": np.array(hertz)[band.codes]}


def _gamma(images: Rows, read_noise: float) -> Array:
    """Give gamma = 0.04 - 1 / n, for the n photons counted from a source at the 5-sigma depth.

    n solves (n / 5)^2 = n + sky counts + read variance, both within an area of 2.266 seeing^2.
    """
    area = 2.266 * images["seeing"] ** 2
    half = 12.5 * (1 + area * flux_of(images["sky"]) / flux_of(images["depth"]))
    photons = half + np.sqrt(half**2 + 25 * area * read_noise**2 * images.get("reads", 1))
    return np.nan_to_num(0.04 - 1 / photons, nan=0.039)


def list_images(
    table: InputTable,
    reading: Reading,
    flux_unit: str | None,
    columns: Iterable[str] = (),
    report: ReadReport | None = None,
) -> Rows:
    """Read a table of images into our columns, with `time` as MJD and `exposure` in seconds.

    An `end` gives the exposure if that is missing. `flux_unit` is that of unlabelled noise.
    """
    layout = with_columns(_image_layout(table, flux_unit), table, columns)
    if len(table.names) == 1 and not layout.find(table):
        layout = replace(layout, columns={"time": [*table.names]})
    if (depth := layout.find(table).get("depth")) and conversion(table.unit(depth), "Jy"):
        layout = replace(layout, columns=layout.columns | {"depth": []})  # It is no magnitude.
    name = layout.require(table, "time", "the time")
    if not len(table):
        raise InputError(f"{table.path} lists no images; supply a row for each.")
    read = extract(
        table, layout, replace(reading, flux_unit=None, zero_point=None), report or ReadReport()
    )
    listed = {name: column for name, column in read.items() if not name.startswith(MARK)}
    if not np.isfinite(listed["time"]).all():
        row = np.isfinite(listed["time"]).argmin() + 1
        raise InputError(
            f"{table.path}, column '{name}', row {row} below the header: the time is missing; "
            "fill it in, or remove the row."
        )
    if (end := listed.pop("end", None)) is not None:
        listed.setdefault("exposure", np.round((end - listed["time"]) * 86400, 3))
    return listed


def unwanted_images(images: Rows) -> dict[str, Array]:
    """Mark the images that are not to be used, by reason."""
    unwanted = {}
    if "rejected" in images:
        unwanted["image rejected by the pipeline"] = images["rejected"]
    if "stokes" in images:
        unwanted["not Stokes I"] = ~np.isin(images["stokes"].text(), ("I", "i", "1", ""))
    return unwanted


def _image_layout(table: InputTable, flux_unit: str | None) -> Layout:
    for layout in known_layouts().values():
        if layout.holds == "epochs" and layout.fits(table):
            return layout
    return replace(known_layouts()["epochs"], flux_unit=flux_unit)


def find_images(images: Rows, listed: Rows, path: Path) -> Array:
    """Find a catalogue's images in a table of them: by name, or else by time, field and band."""
    if "image" in images and "image" in listed:
        found, keys = images["image"].rows_in(listed["image"]), images["image"].text()
        if len(np.unique(listed["image"].codes)) < len(listed["image"]) and "beam" not in listed:
            raise InputError(f"{path} lists an image twice; keep one row for each.")
    elif "time" in images:
        found, keys = np.full(len(images["time"]), -1), images["time"]
        order = np.argsort(listed["time"])
        spans = listed["time"][order].searchsorted(keys[:, None] + _WITHIN_A_SECOND)
        for image, (first, last) in enumerate(spans):
            rows = order[first:last]
            for name in {"field", "band"} & images.keys() & listed.keys():
                rows = rows[listed[name][rows].text() == images[name][image : image + 1].text()]
            apart = np.abs(listed["time"][rows] - keys[image])
            if "frequency" in images and "frequency" in listed:
                apart += np.abs(listed["frequency"][rows] / images["frequency"][image] - 1)
            found[image] = rows[apart.argmin()] if len(rows) else -1
    else:
        raise InputError(f"{path} has no column that names each image; add one called 'file'.")
    if (found < 0).any():
        raise InputError(f"{path} has no row for the image {keys[found.argmin()]}; add one.")
    return found


def distinct_images(table: InputTable, layout: Layout, reading: Reading) -> Table:
    """List the distinct images in one part of a survey, for `across_images`.

    The list is empty unless bands must be named from frequencies, or thresholds are stated.
    """
    found = layout.find(table)
    unnamed = "frequency" in found and "band" not in found and not layout.each_band
    if not (unnamed or "threshold" in found):
        return {}
    columns = {name: layout.columns.get(name, []) for name in _TELLING}
    rows = extract(table, replace(layout, holds="images", columns=columns), reading, ReadReport())
    if "time" in found:  # Only told apart, since a few dates may not show how to read them.
        rows["time"] = group_keys(table.values(found["time"]))
    rows = take(rows, combinations([*rows.values()])[0])
    return {name: c.text() if isinstance(c, Coded) else c for name, c in rows.items()}


def across_images(listed: Table) -> tuple[Table | None, float | None]:
    """Give a survey's band names and median threshold, from all its parts' `distinct_images`."""
    images: Rows = {n: Coded.of(c) if c.dtype.kind == "U" else c for n, c in listed.items()}
    images = take(images, combinations([*images.values()])[0]) if images else {}
    if "frequency" not in images or "band" in images or (names := band_names(images)) is None:
        return None, usual_threshold(images)
    keys, first = np.unique(_band_keys(images), return_index=True)
    return {"key": keys, "name": names[first].text()}, usual_threshold(images)


def usual_threshold(images: Rows) -> float | None:
    """Give the median of the detection thresholds that images state."""
    stored = images.get("threshold", np.zeros(0))
    return float(np.median(stored[stored > 0])) if (stored > 0).any() else None


def _band_keys(images: Rows) -> Array:
    return group_keys(images["frequency"], *(images[n].text() for n in {"band_id"} & images.keys()))


def band_names(images: Rows, survey: Table | None = None) -> Coded | None:
    """Give each image's band: the catalogue's name, the one in `survey`, or its median in MHz."""
    if "band" in images:
        return images["band"]
    if survey and np.isin(keys := _band_keys(images), survey["key"]).all():
        return Coded.of(survey["name"][survey["key"].searchsorted(keys)])
    frequency = images.get("frequency", np.zeros(0))
    if not (frequency > 0).any():
        return images.get("band_id")
    frequency = np.where(frequency > 0, frequency, 0)
    band = combinations([images.get("band_id") or _bands(images, frequency)])[1]
    centres = np.array([np.median(frequency[band == one]) for one in range(band.max() + 1)])
    centres = np.where(centres < LOWEST_FREQUENCY, centres, centres / 1e6)
    for digits in (4, 9):
        names = [f"{float(f'{centre:.{digits}g}'):.9g}" if centre else "" for centre in centres]
        if len(set(names)) == len(names):
            return Coded.of(np.array(names))[band]
    return images["band_id"]


def _bands(images: Rows, frequency: Array) -> Coded:
    """Group frequencies within 1%, or within 0.01% where a field is observed in both at once."""
    wide, narrow = (by_frequency(frequency, width) for width in (_BAND_WIDTH, _SAME_FREQUENCY))
    if len(wide.values) == len(narrow.values):
        return wide
    when = [images[name] for name in ("field", "time") if name in images]
    moment = combinations([*when, wide])[1]
    distinct = combinations([moment, narrow])[0]
    crowded = wide.codes[distinct][np.bincount(moment[distinct])[moment[distinct]] > 1]
    apart = np.isin(wide.codes, crowded)
    return Coded.of(np.where(apart, narrow.values[narrow.codes], wide.values[wide.codes]))


def by_frequency(frequency: Array, width: float) -> Coded:
    """Group frequencies from the lowest up; a group spans f to f (1 + `width`)."""
    distinct = np.unique(frequency)
    edges = [distinct[0]]
    while (start := distinct.searchsorted(edges[-1] * (1 + width), "right")) < len(distinct):
        edges.append(distinct[start])
    return Coded(np.array(edges), np.searchsorted(edges, frequency, "right") - 1)
