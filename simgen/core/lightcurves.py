"""The container that every producer of light curves returns and every consumer reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from simgen import table
from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.photometry import (
    MAGNITUDES_PER_E_FOLD,
    SMALL_UNITS,
    in_given_unit,
    in_magnitudes,
    magnitude_of,
    unit_of_copy,
)
from simgen.core.results import Result
from simgen.core.settings import Policy
from simgen.style import colour, panel_grid
from simgen.table import UNITS, Array, Table

if TYPE_CHECKING:
    import astropy.table
    import pandas as pd
    from matplotlib.figure import Figure

# Kinds of measurement. An epoch with no measurement has no row.
BLIND, FORCED, UPPER_LIMIT = 0, 1, 2
KINDS = ("blind", "forced", "upper limit", "none")
"""Their names in a long table, where the last marks a row that holds no measurement."""

MEASURED = "measured_"
"""In a long table, begins the name of a measurement's column if a source's has that name too."""

SAME_TIME = 1e-3 / 86400
"""Times that differ by less are one time, rounded differently."""

# Verdicts of TraP's new-source rule, numbered as TraP numbers them.
NOT_NEW, POSSIBLY_NEW, LIKELY_NEW = -1, 0, 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LightCurves:
    """Ragged light curves as flat arrays.

    The measurements of source `i` are rows `offsets[i]:offsets[i + 1]`, in order of `epoch`.
    Epochs are sorted by field, band and time, so each band of a source is one run of rows in
    time order. A source may have several measurements in one epoch, or none at all.

    Attributes
    ----------
    sources
        `source_id` (integers or text) and `group` (sources that must stay on one side of a
        split). Where known: `field`, `ra`, `dec`; the new-source rule's `new_source`,
        `sigma_best`, `sigma_worst`; and for simulated sources the columns of the truth table.
    epochs
        One row for each image: `mjd` (start of the exposure). Where known: `field` and `band`
        (text), `frequency`, `exposure`, `rms`, `rms_min`, `rms_max`, `beam_major`, `beam_minor`.
    measurements
        `epoch` (int32, a row of `epochs`), `flux` and `flux_err` (integrated, float64) and
        `kind` (uint8: `BLIND`, `FORCED` or `UPPER_LIMIT`). An upper limit has NaN flux and the
        rms as its error. Where known: `peak_flux`, `peak_flux_err`, `local_rms`, `ra`, `dec`.
    offsets
        int64, one longer than `sources`.
    policy
        The forced-fit policy under which the curves were measured, where known.
    threshold
        The blind detection threshold in sigma, where known.
    meta
        Provenance: `recipe` and `seed`, or `source` and `layout`, with the entries of the
        `account` and the `flux_unit` that the fluxes came in.

    Examples
    --------
    >>> rows = {"name": ["A", "B", "A"], "mjd": [59000, 59000, 59001], "flux (mJy)": [2, 7, 3]}
    >>> curves = simgen.read_catalogue(rows | {"flux_err": [0.1] * 3})
    >>> curves
    <LightCurves: 2 sources, 2 epochs, 3 measurements>
    >>> curves.source("A").to_pandas()[["mjd", "flux"]]
           mjd   flux
    0  59000.0  0.002
    1  59001.0  0.003
    """

    STATED: ClassVar = ("policy", "threshold", "margin", "origin")
    """The columns of a long table that have one value throughout."""

    sources: Table
    epochs: Table
    measurements: Table
    offsets: Array
    policy: Policy | None = None
    threshold: float | None = None
    meta: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows = table.length(self.measurements)
        if len(self.offsets) != table.length(self.sources) + 1 or self.offsets[-1] != rows:
            raise InputError("the offsets of the light curves don't match their tables.")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return (
            f"<LightCurves: {len(self)} sources, {table.length(self.epochs)} epochs, "
            f"{self.offsets[-1]} measurements>"
        )

    def _repr_html_(self) -> str:
        return Result._repr_html_(self)  # type: ignore[arg-type]

    def summary(self) -> dict[str, Any]:
        """Count the sources, epochs and measurements; give the span, bands and `account`."""
        mjd = self.epochs["mjd"]
        return {
            "sources": len(self),
            "epochs": len(mjd),
            "measurements": int(self.offsets[-1]),
            "mjd": f"{mjd.min():.2f} to {mjd.max():.2f}" if len(mjd) else None,
            "bands": table.factorise(self.epochs.get("band", mjd[:0]))[0][:20],
            "policy": self.policy,
            "threshold": self.threshold,
            **self.account,
        }

    @property
    def account(self) -> Account:
        """What became of the rows and columns of the table that these were read from."""
        return Account.of(self.meta)

    @property
    def margin(self) -> float:
        """The margin, in rms, by which a new source had to exceed the detection threshold."""
        made = self.meta.get("reading") or self.meta.get("recipe", {}).get("detection", {})
        return made.get("margin") or 0.0

    @property
    def counts(self) -> Array:
        """The number of measurements of each source."""
        return np.diff(self.offsets)

    @property
    def owner(self) -> Array:
        """For each measurement, the row of its source."""
        return np.repeat(np.arange(len(self)), self.counts)

    def curve(self, index: int) -> Table:
        """Give one source's measurements, each with the columns of its epoch."""
        rows = table.take(self.measurements, slice(self.offsets[index], self.offsets[index + 1]))
        return table.take(self.epochs, rows["epoch"]) | rows

    def source(self, source_id: int | str, field: int | str | None = None) -> "LightCurves":
        """Keep the one source that has an ID. Give its `field` too if IDs repeat between fields."""
        found = self.sources["source_id"].astype(str) == str(source_id)
        if field is not None:
            found &= self.sources.get("field", np.array("")).astype(str) == str(field)
        if (count := int(found.sum())) > 1:
            raise InputError(f"{count} sources have the ID {source_id}; give the `field` too.")
        if not count:
            where = "" if field is None else f" in field {field}"
            raise InputError(f"no source has the ID {source_id}{where}.")
        return self.select(found)

    def long_table(self) -> Table:
        """Give the columns of `to_pandas`, as arrays."""
        owner, epoch = self.owner, self.measurements["epoch"]
        in_fields = "field" in self.sources and "field" in self.epochs
        of_source, of_epoch = (
            part["field"] if in_fields else np.zeros(table.length(part))
            for part in (self.sources, self.epochs)
        )
        idle, unseen = (
            np.flatnonzero(np.bincount(rows, minlength=len(part)) == 0)
            for rows, part in ((owner, of_source), (epoch, of_epoch))
        )
        owner = np.r_[owner, idle, table.rows_with(of_source, of_epoch[unseen])]
        epoch = np.r_[epoch, table.rows_with(of_epoch, of_source[idle]), unseen]
        order = np.lexsort((epoch, owner))
        order = order[(owner[order] >= 0) & (epoch[order] >= 0)]
        gap = order >= self.offsets[-1]

        rows = table.take(self.sources, owner[order]) | table.take(self.epochs, epoch[order])
        for name, column in ({"kind": np.zeros(self.offsets[-1], int)} | self.measurements).items():
            blank = np.nan if column.dtype.kind == "f" else KINDS.index("none") * (name == "kind")
            values = np.append(column, np.array(blank, column.dtype))[np.where(gap, -1, order)]
            rows[MEASURED * (name in rows) + name] = values
        rows |= {"epoch": epoch[order], "kind": np.array(KINDS)[rows["kind"]]}
        origin = self.meta.get("origin")
        stated = (self.policy or "", self.threshold, self.margin or None, origin)
        for name, value in zip(self.STATED, stated, strict=True):
            if value is not None:
                rows[name] = np.full(len(order), value)
        leading = ("source_id", "field", "band", "mjd", "flux", "flux_err", "kind")
        copies = in_given_unit(rows, self.meta.get("flux_unit"))
        return {name: rows[name] for name in leading if name in rows} | rows | copies

    def to_pandas(self) -> "pd.DataFrame":
        """Give a row for each measurement, with the columns of its source and its epoch.

        A source or an epoch with no measurement at all keeps one row, of `kind` "none", so that
        `read_catalogue` gives the same light curves back, from the table or from a file of it.
        Fluxes that came in another unit than Jy are given in that too, as `mag` or `flux_nJy`.
        """
        import pandas as pd

        return pd.DataFrame(self.long_table())

    def to_astropy(self) -> "astropy.table.QTable":
        """Give the rows of `to_pandas`, with units."""
        from astropy.table import QTable

        rows = self.long_table()
        units = {name: UNITS.get(name.removeprefix(MEASURED), unit_of_copy(name)) for name in rows}
        return QTable(rows, units={name: unit for name, unit in units.items() if unit})

    def plot(self, most: int = 12) -> "Figure":
        """Draw the first `most` sources that have measurements; choose with `source` or `select`.

        Forced fits are open circles, and upper limits are triangles at three times the noise.
        Curves that came in magnitudes are drawn so, with limits for what is under three sigma.
        """
        shown = np.flatnonzero(self.counts)[:most]
        figure, grid = panel_grid(len(shown), 3, 2.2)
        bands = table.factorise(self.epochs.get("band", np.array([""])))[0].tolist()
        typical = np.nanmedian(np.append(self.select(shown).measurements["flux_err"], 1e-9))
        given = self.meta.get("flux_unit")
        unit = given if given in SMALL_UNITS else "Jy" if typical >= 0.01 else "mJy"
        scale, in_mag = 1 / SMALL_UNITS.get(unit, 1), in_magnitudes(given)
        legend: dict[str, Any] = {}
        for axes, index in zip(grid, shown, strict=True):
            curve = self.curve(index)
            time, kind = curve["mjd"], curve.get("kind", 0 * curve["epoch"])
            flux, error = curve["flux"] * scale, curve["flux_err"] * scale
            limit = 3 * error
            if in_mag:
                kind = np.where(flux > limit, kind, UPPER_LIMIT)
                error = MAGNITUDES_PER_E_FOLD * error / np.fmax(flux, limit)
                flux, limit = magnitude_of(flux / scale), magnitude_of(limit / scale)
                axes.invert_yaxis()
            band = curve.get("band", np.full(len(time), ""))
            for name in np.unique(band).tolist():
                style: dict[str, Any] = {"color": colour(bands.index(name)), "markersize": 4}
                for code, face in ((FORCED, "white"), (BLIND, style["color"])):
                    at = (band == name) & (kind == code)
                    legend[name] = axes.errorbar(
                        time[at], flux[at], error[at], fmt="o", mfc=face, **style
                    )
                at = (band == name) & (kind == UPPER_LIMIT)
                axes.plot(time[at], limit[at], "v", **style)
            names = (self.sources[n][index] for n in ("field", "source_id") if n in self.sources)
            axes.set_title(" ".join(map(str, names)), fontsize="medium", parse_math=False)
            axes.ticklabel_format(useOffset=False)
            axes.locator_params(axis="x", nbins=4)
        if len(bands) > 1:
            figure.legend([*legend.values()], [*legend], title="band", loc="outside right upper")
        figure.supxlabel("MJD")
        figure.supylabel("AB magnitude" if in_mag else f"Flux density ({unit})")
        return figure

    def select(self, sources: Array | slice) -> "LightCurves":
        """Keep the sources given by index, mask or slice, in that order."""
        return replace(
            self,
            sources=table.take(self.sources, sources),
            measurements=table.take(self.measurements, rows_of(self.offsets, sources)),
            offsets=offsets_of(self.offsets[1:][sources] - self.offsets[:-1][sources]),
        )

    def where(self, keep: Array) -> "LightCurves":
        """Keep the measurements marked in a mask. Every source stays."""
        rows = np.flatnonzero(keep)
        return replace(
            self,
            measurements=table.take(self.measurements, rows),
            offsets=np.searchsorted(rows, self.offsets),
        )

    def by_band(self) -> tuple[Array, Array]:
        """Split each source by band: give each run's source row, and the runs' offsets.

        A source with no measurements keeps one empty run.
        """
        names, band = table.factorise(self.epochs.get("band", np.zeros(1)))
        if len(names) <= 1:
            return np.arange(len(self)), self.offsets
        band = band.astype(np.min_scalar_type(len(names))).take(self.measurements["epoch"])
        changes = np.flatnonzero(band[1:] != band[:-1]) + 1
        owner = np.searchsorted(self.offsets, changes, side="right") - 1
        inside = self.offsets[owner] != changes
        source = np.insert(np.arange(len(self)), owner[inside] + 1, owner[inside])
        return source, np.insert(self.offsets, owner[inside] + 1, changes[inside])

    def pointings(self) -> Array:
        """Give the offsets of the runs of epochs that share a field and a band."""
        keys = [self.epochs[name] for name in ("field", "band") if name in self.epochs]
        changes = np.any([key[1:] != key[:-1] for key in keys], axis=0)
        return np.r_[0, np.flatnonzero(changes) + 1, table.length(self.epochs)]

    @staticmethod
    def concatenate(blocks: Sequence["LightCurves"]) -> "LightCurves":
        """Join blocks of sources that share one table of epochs."""
        return replace(
            blocks[0],
            sources=table.concatenate([block.sources for block in blocks]),
            measurements=table.concatenate([block.measurements for block in blocks]),
            offsets=offsets_of(np.concatenate([block.counts for block in blocks])),
        )

    @staticmethod
    def collect(blocks: Iterable["LightCurves"], sources: int, most: int) -> "LightCurves":
        """Join blocks of sources one by one, into room for `sources` and `most` measurements.

        Unlike `concatenate`, this never holds the result twice.
        """
        source_rows, rows, counts = table.Stack(sources), table.Stack(most), []
        for block in blocks:
            source_rows.append(block.sources)
            rows.append(block.measurements)
            counts.append(block.counts)
        offsets = offsets_of(np.concatenate(counts))
        return replace(block, sources=source_rows.table, measurements=rows.table, offsets=offsets)


def offsets_of(counts: Array) -> Array:
    """Give the running total of `counts` from 0, so that run i is offsets[i]:offsets[i + 1]."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def rows_of(offsets: Array, runs: Array | slice) -> Array:
    """List the rows offsets[i]:offsets[i + 1] of each run i chosen by index, mask or slice."""
    starts = offsets[:-1][runs]
    counts = offsets[1:][runs] - starts
    return np.repeat(starts - offsets_of(counts)[:-1], counts) + np.arange(counts.sum())
