"""The tables of a TraP database or a VAST run, joined."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from simgen.core.errors import InputError
from simgen.io.readers.epochs import list_images
from simgen.io.readers.gathering import Export, measurements
from simgen.io.readers.layouts import layout_of
from simgen.io.readers.read_report import ReadReport
from simgen.io.settings import Reading
from simgen.io.tables.coded import Coded, Rows, stack
from simgen.io.tables.formats import from_query
from simgen.io.tables.reading import InputTable, read_table
from simgen.table import take

Database = Mapping[str, Callable[[], InputTable]]


def from_tables(folder: Path, paths: Mapping[str, Path], reading: Reading) -> Export | None:
    """Read a folder's tables, given by their lower-case names, if they are a pipeline's."""
    database = {name: partial(read_table, path) for name, path in paths.items()}
    if "associations" in database and "images" in database:
        return _vast_run(folder, database, reading)
    if {"extractedsource", "extracted_sources"} & database.keys():
        return _trap(folder, database, reading)
    return None


def from_sqlite(path: Path, reading: Reading) -> Export:
    """Read a TraP database."""

    def read(name: str) -> InputTable:  # Only ever one of our names.
        return InputTable(from_query(path, f"SELECT * FROM {name}"), f"{path} ({name})")

    names = from_query(path, "SELECT lower(name) FROM sqlite_master").load(0).to_pylist()
    return _trap(path, {name: partial(read, name) for name in names}, reading)


def _trap(path: Path, database: Database, reading: Reading) -> Export:
    """Join the tables of TraP 1.x, or those of TraP 4-6."""
    old = "extracted_sources" not in database
    needed = (
        ("extractedsource", "image", "assocxtrsource") if old else ("extracted_sources", "images")
    )
    if missing := [name for name in needed if name not in database]:
        raise InputError(
            f"{path} lacks TraP's table '{missing[0]}'; export {', '.join(needed)} together."
        )
    measured, images = database[needed[0]](), database[needed[1]]()
    if not len(measured):
        raise InputError(
            f"{path} is an empty export: TraP extracted no sources, so it holds no light curves; "
            "supply a run that has detections."
        )
    layout = layout_of(measured, reading, "trap" if old else "trap1")
    layout.require(measured, "image", "the image")
    report = ReadReport()
    rows = measurements(measured, layout, reading, report)
    listed = list_images(images, reading, "Jy")
    config = database["config"]() if "config" in database else None
    if old:
        rows["measurement"] = _ids(measured, "id")
        rows = _linked(rows, database["assocxtrsource"](), "runcat", "xtrsrc", report)
        if "rejection" in database and len(rejection := database["rejection"]()):
            listed["rejected"] = listed["image"].rows_in(_ids(rejection, "image")) >= 0
        if "skyregion" in database:
            regions = database["skyregion"]()
            region = _ids(images, "skyrgn").rows_in(_ids(regions, "id"))
            for ours, theirs in (("centre_ra", "centre_ra"), ("centre_dec", "centre_decl")):
                listed[ours] = regions.numbers(regions.require("the centre", theirs))[region]
    else:
        rows = _with_inherited(rows, measured, listed, report)
        if (threshold := _option(config, "detection_threshold")) is not None:
            listed["threshold"] = np.full(len(images), threshold)
    margin = _option(config, "new_source_sigma_margin")
    return Export(rows, layout, report, listed, images.path, margin)


def _option(config: InputTable | None, name: str) -> float | None:
    """Give a stored option of the run: a column in TraP 1.x, and in TraP 4-6 a row."""
    if config is None:
        return None
    key, value, values = config.find("key"), config.find("value"), np.zeros(0)
    if column := config.find(name):
        values = config.numbers(column)
    elif key and value:
        words = config.text(value)[config.text(key) == name]
        values = read_table({name: words}).numbers(name) if len(words) else values
    if len(values := np.unique(values[np.isfinite(values)])) > 1:
        raise InputError(f"{config.path} has several values of {name}; export one dataset.")
    return float(values[0]) if len(values) else None


def _with_inherited(rows: Rows, measured: InputTable, listed: Rows, report: ReadReport) -> Rows:
    """Copy a parent's earlier measurements to each source that split off from it, as TraP does."""
    flag, parent = measured.find("is_duplicate"), measured.find("parent")
    if not (flag and parent):
        return rows
    parents = measured.coded_ids(parent).rows_in(_ids(measured, "id"))
    report.unused = {name: None for name in report.unused if name not in (flag, parent, "id")}
    time, ids = listed["time"][rows["image"].rows_in(listed["image"])], rows["source_id"]
    splits = np.flatnonzero(measured.flags(flag) & (parents >= 0))
    order = np.argsort(ids.codes, kind="stable")
    bounds = ids.codes[order].searchsorted(np.arange(len(ids.values) + 1))
    inherited: dict[int, np.ndarray] = {}
    for row in splits[np.argsort(time[splits], kind="stable")]:  # A branch can split again.
        heir, elder = ids.codes[row], ids.codes[parents[row]]
        if heir != elder and heir not in inherited and min(heir, elder) >= 0:
            own = order[bounds[elder] : bounds[elder + 1]]
            history = np.r_[inherited.get(elder, order[:0]), own]
            inherited[heir] = history[time[history] <= time[parents[row]]]
    if not inherited:
        return rows
    heirs = np.repeat(list(inherited), [len(history) for history in inherited.values()])
    copies = take(rows, np.concatenate(list(inherited.values())))
    _count_copies(len(heirs), report)
    return stack([rows, copies | {"source_id": replace(ids, codes=heirs)}])


def _count_copies(count: int, report: ReadReport) -> None:
    if count:
        report.rows_read += count
        report.note(f"Rows that are counted again, as they belong to another source too: {count}.")


def _vast_run(folder: Path, database: Database, reading: Reading) -> Export:
    images = database["images"]()
    if "measurements" in database:
        parts = [database["measurements"]()]
    else:
        stored = images.text(images.require("the measurements", "measurements_path"))
        parts = [read_table(_vast_measurements(folder, PureWindowsPath(p))) for p in stored]
        parts += [read() for name, read in database.items() if name.startswith("forced_meas")]
    listed = list_images(images, reading, "mJy")
    layout = layout_of(parts[0], reading, "vast")
    report = ReadReport()
    rows = stack(
        [measurements(p, layout, reading, report) | {"measurement": _ids(p, "id")} for p in parts]
    )
    if "source_id" not in rows:
        rows = _linked(rows, database["associations"](), "source_id", "meas_id", report)
    if "bands" in database:
        bands = database["bands"]()
        frequency = bands.numbers(bands.require("the frequency", "frequency"), "Hz", assume="MHz")
        listed["frequency"] = frequency[listed["band_id"].rows_in(_ids(bands, "id"))]
    return Export(rows, layout, report, listed, images.path)


def _vast_measurements(folder: Path, stored: PureWindowsPath) -> Path:
    """Find an image's measurements, which the pipeline keeps outside the run's folder."""
    tail = Path("images", *stored.parts[-2:])
    for path in (folder / tail, folder.resolve().parent / tail, Path(stored.as_posix())):
        if path.exists():
            return path
    raise InputError(
        f"{folder} is a VAST run without its blind measurements, such as {tail}. Copy the "
        "pipeline's 'images' folder beside or into the run's, or supply the run's combined "
        "measurements.arrow."
    )


def _linked(
    rows: Rows, links: InputTable, source: str, measurement: str, report: ReadReport
) -> Rows:
    """Give a row for each link from a source to a measurement, then those that have no link."""
    wanted = _ids(links, measurement)
    found = wanted.rows_in(rows["measurement"])
    if (found < 0).any():
        raise InputError(
            f"{links.path} refers to {(found < 0).sum()} measurements that are not in the export, "
            f"such as {wanted.text()[found.argmin()]}; supply all of the run's measurements."
        )
    unlinked = np.flatnonzero(rows["measurement"].rows_in(wanted) < 0)
    _count_copies(len(found) + len(unlinked) - len(rows["measurement"]), report)
    report.unused.pop("id", None)
    report.took("source_id", f"{source} of {links.path.name}")
    linked = take(rows, found) | {"source_id": _ids(links, source)}
    return stack([linked, take(rows, unlinked)])


def _ids(table: InputTable, name: str) -> Coded:
    return table.coded_ids(table.require(f"'{name}'", name))
