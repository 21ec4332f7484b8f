"""Reading what another pipeline was given, and what it found."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import KINDS, MEASURED, LightCurves
from simgen.io import hdf5
from simgen.io.curves import FORMAT, read_curves
from simgen.io.readers.layouts import layout_of
from simgen.io.settings import Reading
from simgen.io.tables.reading import InputTable, read_table
from simgen.io.units import conversion
from simgen.sources.truth import Truth
from simgen.table import Array, Table
from trainkit.recovery.results import STABLE

IMAGE = ("image", "image_name", "image_id", "file", "filename")
RA = ("ra", "ra_deg", "wavg_ra", "wm_ra", "ra_deg_cont", "raj2000")
DEC = ("dec", "decl", "dec_deg", "wavg_dec", "wm_dec", "wm_decl", "dec_deg_cont", "dej2000")

_MOST_FAMILIES = 200
_FLAGS = {
    "forced": ("forced", "is_force_fit", "is_forced"),
    "new": ("new", "is_new"),
    "selected": ("selected", "candidate", "is_candidate"),
}
_ENDINGS = re.compile(r"(\.(fits?|fts|gz|fz))+$")
_NO_CATALOGUES = (".log", ".reg", ".png", ".ann", ".crtf", ".sav")


def open_table(given: Any, as_truth: bool = False) -> InputTable:
    """Open a table, or our own light curves or truth table, in a file or in memory."""
    if (kind := hdf5.format_of(given)) == "truth":
        # Only the fluxes matter here, so a user's own families need not be loaded.
        with hdf5.open_file(given, "truth") as file:
            given = hdf5.read_table(file["sources"])
    elif kind == FORMAT:
        given = read_curves(given)
    if isinstance(given, LightCurves):
        # Injections that came of no truth table have their truth only here.
        own = as_truth and "peak" in given.sources and "truth_id" not in given.sources
        given = given.sources if own else given.long_table()
    return read_table(given.columns if isinstance(given, Truth) else given)


def true_sources(known: InputTable, by_image: bool) -> Table:
    """Give `family`, `peak` and `quiescent`. `by_image`, the peak is the flux in that image."""
    if len(known) == 0:
        raise InputError(f"{known.path} has no rows; list every source that was injected.")
    fluxes = ("true_flux", "flux") * by_image + ("peak", "peak_flux", "flux")
    peak = known.numbers(known.require("the true flux", *fluxes), "Jy")
    quiescent, family = np.zeros(len(known)), np.full(len(known), "transient")
    if not by_image and (name := known.find("quiescent", "quiescent_flux")):
        quiescent = np.nan_to_num(known.numbers(name, "Jy"))
    if name := known.find("family", "type", "class"):
        typed, code = table.factorise(known.text(name))
        if len(typed) > _MOST_FAMILIES:
            raise InputError(
                f"{known.path}, column '{name}' names {len(typed):,} families, and the most is "
                f"{_MOST_FAMILIES}; group them, or rename the column."
            )
        spelled = [unicodedata.normalize("NFKC", text).lower() for text in typed.tolist()]
        names = ["_".join(text.rstrip(".").split()) for text in spelled]
        if any(names):
            family = np.array(names)[code]
        for row in np.flatnonzero((family == "") & (peak > 0))[:1]:
            raise InputError(f"{known.path}, row {row + 1} below the header: it needs a {name}.")
    constant = (family == "stable") | (peak == quiescent)
    return {"family": np.where(constant, STABLE, family), "peak": peak, "quiescent": quiescent}


def detected(found: InputTable) -> Table:
    """Give whichever of the flags, `flux`, `flux_err`, `ra` and `dec` the detections have."""
    rows = {ours: found.flags(n) for ours, names in _FLAGS.items() if (n := found.find(*names))}
    if name := found.find("kind"):  # As in our own light curves, which hold more than detections.
        rows["forced"] = rows.get("forced", False) | np.isin(found.text(name), KINDS[1:])
    layout = layout_of(found, Reading())
    columns = layout.find(found)
    kind = "flux" if "flux" in columns else "peak_flux"
    unit = (kind in columns and found.unit(columns[kind])) or layout.flux_unit or "Jy"
    if kind in columns and conversion(unit, "Jy"):
        for ours, theirs in (("flux", kind), ("flux_err", f"{kind}_err")):
            if theirs in columns:
                rows[ours] = found.numbers(columns[theirs], "Jy", assume=unit)
    return rows | (positions(found) if found.find(*RA) and found.find(*DEC) else {})


def positions(given: InputTable) -> Table:
    """Give `ra` and `dec` in degrees: each measurement's own, if its source's are there too."""
    ra = given.degrees(given.require("the right ascension", MEASURED + "ra", *RA), hours=True)
    dec = given.degrees(name := given.require("the declination", MEASURED + "dec", *DEC))
    for row in np.flatnonzero((np.abs(dec) > 90) | np.isinf(ra))[:1]:
        raise InputError(
            f"{given.path}, column '{name}', row {row + 1} below the header: ({ra[row]:g}, "
            f"{dec[row]:g}) is not on the sky; give positions in degrees."
        )
    return {"ra": ra, "dec": dec}


class Images:
    """The images that a truth table names, numbered; `of_truth` is that of each of its rows."""

    def __init__(self, known: InputTable) -> None:
        column = known.require("the image", *IMAGE, "field")
        self.names, self.of_truth = table.factorise(known.text(column))
        keys = [_ENDINGS.sub("", _file_name(name)) for name in self.names.tolist()]
        self._numbers = {key: number for number, key in enumerate(keys)}
        if "" in self._numbers or len(self._numbers) < len(keys):
            raise InputError(
                f"{known.path}, column '{column}': every row needs the name of its image, and "
                "those must differ by more than their folders."
            )

    def number(self, name: str) -> int:
        """Give the image whose name is the longest prefix of a file's name, or -1."""
        name = _file_name(name)
        ends = [match.start() for match in re.finditer(r"[\W_]|$", name)]
        return next((self._numbers[name[:e]] for e in ends[::-1] if name[:e] in self._numbers), -1)

    def numbers(self, found: InputTable) -> Array:
        """Give the image of each detection."""
        names, code = table.factorise(found.text(found.require("the image", *IMAGE)))
        return np.array([self.number(name) for name in names.tolist()], int)[code]

    def catalogues(self, folder: Path) -> list[tuple[InputTable, int]]:
        """Open a folder's catalogue of each image. An empty file stands for no detections."""
        files: dict[int, Path] = {}
        for path in sorted(folder.iterdir()):
            number = self.number(path.name)
            if number < 0 or path.is_dir() or path.suffix in _NO_CATALOGUES:
                continue
            # A finder may write its catalogue beside the image, whose own name then gives way.
            itself = _file_name(self.names[number])
            if number not in files or files[number].name.lower() == itself:
                files[number] = path
            elif path.name.lower() != itself:
                raise InputError(
                    f"{files[number]} and {path.name} are both named for the image "
                    f"{self.names[number]}; keep one catalogue of each image in the folder."
                )
        for number in sorted(set(range(len(self.names))) - files.keys())[:1]:
            raise InputError(
                f"{folder} has no catalogue named for the image {self.names[number]}; add one, "
                "or an empty file if nothing was found there."
            )
        return [(read_table(path), number) for number, path in files.items() if path.stat().st_size]


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].lower()
