"""The rows of a catalogue, gathered from one table or a folder of them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np
from pyarrow import ArrowException

from simgen.core.errors import InputError
from simgen.core.table_arguments import column_pairs
from simgen.io.readers.epochs import list_images
from simgen.io.readers.extraction import extract
from simgen.io.readers.layouts import Layout, known_layouts, layout_of
from simgen.io.readers.read_report import ReadReport
from simgen.io.readers.unused import may_be_ids
from simgen.io.settings import Reading
from simgen.io.tables.coded import Coded, Rows, combinations, stack
from simgen.io.tables.nested import unnest
from simgen.io.tables.parquet_parts import files_under, is_parquet_folder
from simgen.io.tables.reading import InputTable, read_table
from simgen.io.units import conversion
from simgen.runtime.inputs import note_inputs
from simgen.table import Table

_NO_DATA = re.compile(r"(?i)readme|licen[cs]e|[.~_]|data_thumbnail")
_TABLE_NAME = re.compile(
    r"(?i)(?!readme|licen[cs]e)([^.~].*?)\.(csv|tsv|tab|tbl|txt|dat|mrt|ecsv|fits?|xml|vot"
    r"|parquet|arrow|feather|avro|list|h5|hdf5|srl|gaul)(\.gz)?"
)


@dataclass(frozen=True, eq=False)
class Export:
    """Measurements in any order, and the table of their images and the margin, if stored.

    For a piece of a survey, `bands` is what `across_images` gave for the whole.
    """

    rows: Rows
    layout: Layout
    report: ReadReport
    listed: Rows | None = None
    listed_in: Path = Path()
    margin: float | None = None
    bands: Table | None = None


def flat(table: InputTable, reading: Reading) -> InputTable:
    """Give a row for each measurement, if the table holds them in lists or records."""
    if not table.stored.nested:
        return table
    asked, layouts = column_pairs(reading.columns), known_layouts()
    own = [asked["time"].rpartition(".")[2]] if "time" in asked else []
    times = [*own, *layouts["generic"].columns["time"]]

    def is_time(name: str) -> str | None:
        return InputTable(replace(table.stored, names=[name]), table.path).find(*times)

    found = layout_of(table, Reading()).find(table)
    flux = found.get("flux") or found.get("mag") if "time" in found else None
    sets = [[*dict.fromkeys(path.rpartition(".")[0] for path in asked.values() if "." in path)]]
    sets += [parts for layout in layouts.values() for parts in layout.parts]
    try:
        stored = unnest(table.stored, is_time, None if flux in table.stored.nested else flux, sets)
    except (ArrowException, InputError) as error:
        raise InputError(f"{table.path} can't be unpacked: {error}") from error
    return InputTable(stored, table.path)


def from_table(table: InputTable, reading: Reading) -> Export:
    """Read a long table, one source's light curve, or one image's detections."""
    layout, report = layout_of(table, reading), ReadReport()
    rows = measurements(table, layout, reading, report)
    listed = _users_images(reading, report)
    if "time" not in rows and "image" not in rows and listed and "image" in listed:
        _as_one_image(rows, table)
        listed["image"] = _file_names(listed)
    elif not (listed and "image" in rows):
        _require_time(table, layout)
    if not _by_position(layout, reading):
        named = layout.one_source or "field" in _name_parts(table.path, layout)
        spare = set() if named else {*table.names} & report.unused.keys() - layout.ignored
        _identify(table, layout, rows, report, spare)
    return Export(rows, layout, report, listed, Path(reading.epoch_table or ""))


def tables_in(folder: Path, reading: Reading) -> dict[Path, str]:
    """List a folder's tables but for that of epochs, each with its name less the extension."""
    paths = [path for path in sorted(folder.iterdir()) if _TABLE_NAME.fullmatch(path.name)]
    paths = [path for path in paths if path.resolve() != Path(reading.epoch_table or "").resolve()]
    found = {path: _stem(path) for path in paths if path.is_file() or is_parquet_folder(path)}
    note_inputs(*found)
    return found


def not_read(folder: Path, read: list[Path], reading: Reading) -> tuple[str, ...]:
    """Give a note that counts the data files under a folder that are not in `read`, if any."""
    others = {*files_under(folder)} - {*read, Path(reading.epoch_table or "")}
    if not (others := {p for p in others if not (_NO_DATA.match(p.name) or p.parent in read)}):
        return ()
    return (f"Files that were not read: {len(others)}, such as {min(others).relative_to(folder)}.",)


def stands_alone(part: InputTable, reading: Reading) -> bool:
    """Say whether a file's rows name their sources and times, with no help from its name."""
    layout = layout_of(part, reading)
    found = layout.for_band(next(iter(layout.each_band), "")).find(part)
    if layout.holds != "measurements" or _by_position(layout, reading):
        return layout.holds == "features"
    if "source_id" not in found or _name_parts(part.path, layout).keys() - found.keys():
        return False
    if part.find("id") == found["source_id"]:
        rows = measurements(part, layout, reading, ReadReport())
        if _numbers_one_curve(part, layout, rows):
            return False
    return "time" in found or ("image" in found and reading.epoch_table is not None)


def from_files(folder: Path, paths: list[Path], reading: Reading) -> Export:
    """Stack the measurements of many files, each of which holds a source or an image.

    If `epoch_table` names any of the files, each is that image, and the others are left out.
    """
    report, one_for_each_image = ReadReport(), False
    if not paths:
        raise InputError(f"{folder} holds no tables; supply a catalogue or a folder of them.")
    if reading.epoch_table:
        named = list_images(read_table(reading.epoch_table), reading, "Jy", reading.epoch_columns)
        wanted = _file_names(named).text().tolist() if "image" in named else []
        by_name = {path.name: path for path in paths}
        if one_for_each_image := bool(by_name.keys() & wanted):
            for name in sorted(set(wanted) - by_name.keys()):
                raise InputError(f"{reading.epoch_table} lists '{name}', which is not in {folder}.")
            paths = [path for path in paths if path.name in wanted]
    report.notes |= dict.fromkeys(not_read(folder, paths, reading))
    parts = []
    layouts: dict[tuple[str, ...], Layout] = {}
    for table in (flat(read_table(path), reading) for path in paths):
        header = tuple(table.names)
        layout = layouts[header] = layouts.get(header) or layout_of(table, reading)
        rows = measurements(table, layout, reading, report)
        if one_for_each_image:
            _as_one_image(rows, table)
        elif not (reading.epoch_table and "image" in rows):
            _require_time(table, layout)
        if not _by_position(layout, reading):
            _identify(table, layout, rows, report, set())
        parts.append(rows)
    if listed := _users_images(reading, report):
        listed |= {"image": _file_names(listed)} if one_for_each_image else {}
    return Export(stack(parts), layout, report, listed, Path(reading.epoch_table or ""))


def measurements(table: InputTable, layout: Layout, reading: Reading, report: ReadReport) -> Rows:
    """Give a table's measurements in our columns and units; refuse any other kind of table."""
    if layout.holds not in ("measurements", "detections"):
        raise InputError(
            f"{table.path} holds {layout.holds} (layout '{layout.name}'), not light curves; "
            "supply the table of measurements, or the whole run or database."
        )
    if _by_position(layout, reading):
        layout.require(table, "ra", "the right ascension")
        layout.require(table, "dec", "the declination")
        layout = replace(layout, columns=layout.columns | {"source_id": [], "pointing": []})
    for ours in layout.needs:
        layout.require(table, ours, f"the {ours}, without which '{layout.name}' can't be read")
    bands = [layout.for_band(band) for band in layout.each_band]
    bands = [one for one in bands if one.find(table).keys() & {"flux", "mag"}] or [layout]
    rows = stack([extract(table, one, reading, report) for one in bands])
    for name in (name for one in bands if one.band for name in one.find(table).values()):
        report.unused.pop(name, None)
    return rows


def _times_repeat(rows: Rows) -> bool:
    """Say whether the distinct images number under 60% of the rows, too few for one source."""
    seen = [rows[n] for n in ("time", "frequency", "band", "image", "stokes") if n in rows]
    return len(combinations(seen)[0]) < 0.6 * len(rows["flux"])


def _numbers_one_curve(table: InputTable, layout: Layout, rows: Rows) -> bool:
    """Say whether the IDs come from a column called 'id' that merely numbers one source's rows."""
    if "source_id" not in rows or table.find("id") != layout.find(table)["source_id"]:
        return False
    return len(rows["source_id"].values) == len(table) and not _times_repeat(rows)


def _identify(
    table: InputTable, layout: Layout, rows: Rows, report: ReadReport, spare: set[str]
) -> None:
    """Take a missing source ID or field from the file's name; refuse rows of several sources."""
    if _numbers_one_curve(table, layout, rows):
        del rows["source_id"], report.columns["source_id"]
    if "source_id" not in rows and (
        _times_repeat(rows) or any(may_be_ids(table, n) for n in spare)
    ):
        raise InputError(
            f"{table.path} has no column for the source's ID among {', '.join(table.names[:40])}; "
            "name the right one with `columns=source_id=NAME`, or associate by position with "
            "`match_radius`. One source's light curve can be given in a folder of its own."
        )
    for ours, part in _name_parts(table.path, layout).items():
        if ours not in rows:
            report.took(ours, "the file's name")
            rows[ours] = Coded.repeated(part, len(rows["flux"]))


def _by_position(layout: Layout, reading: Reading) -> bool:
    """Say whether rows are to be gathered into sources by position, and not by an ID."""
    return layout.holds == "detections" or reading.match_radius is not None


def _require_time(table: InputTable, layout: Layout) -> None:
    if layout.holds == "detections" and "time" not in layout.find(table):
        raise InputError(
            f"{table.path} lists one image's detections (layout '{layout.name}') and no time, so "
            "it holds no light curves. Supply the folder of all epochs' catalogues, and "
            "`epoch_table`: a table with the columns file and mjd (or date)."
        )
    layout.for_band(next(iter(layout.each_band), "")).require(table, "time", "the time")


def _users_images(reading: Reading, report: ReadReport) -> Rows | None:
    """Read the user's epoch table, whose noise needs a unit unless the fluxes are in Jy too."""
    if reading.epoch_table is None:
        return None
    assumed = "Jy" if conversion(report.flux_unit or "", "Jy") == 1 else reading.flux_unit
    table, own = read_table(reading.epoch_table), ReadReport()
    listed = list_images(table, reading, assumed, reading.epoch_columns, own)
    report.columns |= {f"{ours} of epochs": theirs for ours, theirs in own.columns.items()}
    report.unused |= {f"{name} of epochs": None for name in own.unused}
    return listed


def _as_one_image(rows: Rows, table: InputTable) -> None:
    """Give all the detections in one image's file its name and its frequency."""
    rows["image"] = Coded.repeated(table.path.name, len(table))
    if "frequency" in rows and len(rows["frequency"]):
        rows["frequency"] = np.full_like(rows["frequency"], np.median(rows["frequency"]))


def _file_names(listed: Rows) -> Coded:
    return Coded.of(np.array([PureWindowsPath(path).name for path in listed["image"].text()]))


def _stem(path: Path) -> str:
    match = _TABLE_NAME.fullmatch(path.name)
    return match[1] if match else path.stem


def _name_parts(path: Path, layout: Layout) -> dict[str, str]:
    if match := re.fullmatch(layout.file_name, _stem(path)):
        return {ours: part for ours, part in match.groupdict().items() if part}
    return {"source_id": _stem(path)}
