"""The truth table: what each simulated source really does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.photometry import frequencies, magnitude_of, named_filter
from simgen.core.results import Tabular
from simgen.core.settings import Survey
from simgen.sources.families import Family, Value, exposure_mean, modulates, supplied_to
from simgen.sources.registry import family_name, known_families, parameters_of
from simgen.sources.survey import epoch_table
from simgen.style import BLUE, panel_grid
from simgen.table import Array, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simgen.core.lightcurves import LightCurves

DAY = 86400.0
_PAPER_EXAMPLE = (6.3, 1.6)  # The peak and quiescent flux in its Figure 1, in Jy.


@dataclass(frozen=True, eq=False)
class Truth(Tabular):
    """A table of sources, with the survey that it was drawn for.

    Attributes
    ----------
    columns
        `source_id`, `group`, `family`, `peak` and `quiescent` (Jy), and the families'
        parameters, which are NaN for a family that lacks them. Times are in days since the
        first epoch. An optional `spectral_index` and `reference_frequency` (Hz) take the place
        of the survey's. A mix adds `component`, all that it drew, and if it has numbers on the
        sky `sky_weight`: the sources in a square degree that a row stands for.
    survey
        The epochs on which `inject` observes it, unless it is given others.
    families
        The light-curve functions, by name.
    meta
        The recipe and the seed, or the file that it was read from.

    Examples
    --------
    >>> truth = simgen.grid(simgen.Grid(types=["flare"], peaks=[1, 2]))
    >>> truth.to_pandas()[["family", "peak", "quiescent"]]
      family  peak  quiescent
    0  flare   1.0        0.0
    1  flare   2.0        0.0
    2  flare   2.0        1.0
    """

    columns: Table
    survey: Survey = field(default_factory=Survey)
    families: Mapping[str, Family] = field(default_factory=known_families)
    meta: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return table.length(self.columns)

    def rows(self, rows: slice) -> Table:
        """Give a range of the rows."""
        return table.take(self.columns, rows)

    def summary(self) -> dict[str, Any]:
        """Count the curves of each family, and give the range of their peaks."""
        names, codes = table.factorise(self.columns["family"])
        peak = self.columns["peak"]
        return {
            "curves": len(self),
            "families": dict(zip(names.tolist(), np.bincount(codes).tolist(), strict=True)),
            "peak_range_jy": [peak.min(), peak.max()],
            "seed": self.meta.get("seed"),
        }

    def table(self) -> Table:
        """Give a row for each source, with fluxes in Jy and times in days."""
        return self.columns

    def plot(self, observed: "LightCurves | None" = None) -> "Figure":
        """Draw one curve of each family, with its mean in each exposure.

        Given `observed`, light curves with a source for each row, their measurements are drawn.
        """
        epochs = observed.epochs if observed else epoch_table(self.survey)
        first = epochs["mjd"].min()
        time = np.linspace(-0.04, 1.04, 800) * (epochs["mjd"].max() - first or self.survey.cadence)
        bands = epochs.get("band", np.full(table.length(epochs), ""))
        names, examples = np.unique(bands, return_index=True)
        frequency, optical, several = frequencies(epochs), "depth" in epochs, len(names) > 1
        reference = reference_frequency(self.survey, epochs | {"frequency": frequency})
        shown, rows = magnitude_of if optical else np.asarray, example_rows(self.columns).tolist()
        figure, grid = panel_grid(len(rows), 4, 1.85)
        legend: dict[str, Any] = {}
        for axes, row in zip(grid, rows, strict=True):
            source, family = self.rows(slice(row, row + 1)), self.columns["family"][row]
            if observed:
                points = observed.curve(row)
            else:
                points = epochs | {"flux": true_flux(source, epochs, self.survey, self.families)[0]}
            for index, (name, image) in enumerate(zip(names.tolist(), examples, strict=True)):
                colour = f"C{index}" if several else None
                if family in self.families:
                    band = _band(source, frequency[[image]], reference, self.survey.spectral_index)
                    line = shown(_flux(source, self.families, time, 0.0, band)[0])
                    style: dict[str, Any] = {"linewidth": 0.7, "alpha": 0.6} if several else {}
                    axes.plot(time, line, color=colour or BLUE, **style)
                own = table.take(points, points["band"] == name) if several else points
                error = None if optical else own.get("flux_err")
                legend[name] = axes.errorbar(
                    own["mjd"] - first, shown(own["flux"]), error, fmt=".", color=colour or "k"
                )
            levels = shown(np.r_[source["peak"], source["quiescent"]])
            for level in filter(np.isfinite, levels):
                axes.axhline(level, color="0.6", linestyle="--", linewidth=0.8, zorder=0)
            axes.set_title(family.replace("_", " "), parse_math=False, fontsize="medium")
            low, high = axes.get_ylim()
            if optical:  # A fading transient goes on for hundreds of magnitudes.
                low = np.nanmin(np.r_[shown(points["flux"]), levels]) - 0.3
                axes.set_ylim(min(high, low + 6), low)
            else:
                axes.set_ylim(bottom=min(0, low))
        if several:
            figure.legend([*legend.values()], [*legend], title="band", loc="outside right upper")
        figure.supxlabel("Days since the first epoch", fontsize="medium")
        figure.supylabel("AB magnitude" if optical else "Flux density (Jy)", fontsize="medium")
        return figure


def example_rows(sources: Table) -> Array:
    """Give each family's row of least hypot(dpeak, 4 dquiescent) from `_PAPER_EXAMPLE`."""
    peak, quiescent = _PAPER_EXAMPLE
    distance = np.hypot(sources["peak"] - peak, 4 * (sources["quiescent"] - quiescent))
    _, code = table.factorise(sources["family"])
    nearest_first = np.argsort(distance, kind="stable")
    return np.sort(nearest_first[np.unique(code[nearest_first], return_index=True)[1]])


def truth_columns(
    columns: Mapping[str, Any], families: Mapping[str, Family], place: str = "truth table"
) -> Table:
    """Check sources given as `family`, `peak` and `quiescent`, and complete their table.

    Parameters that are absent or NaN take their family's default. Unless the table has a
    `group`, sources that are alike in all of these share one.
    """
    for name in ("family", "peak", "quiescent"):
        if name not in columns:
            raise InputError(f"{place} has no column '{name}'.")
    typed, codes = table.factorise(np.asarray(columns["family"], str))
    if len(codes) == 0:
        raise InputError(f"{place} has no rows.")
    names = np.array([family_name(name, families) for name in typed.tolist()])
    truth = {"family": names[codes]}
    truth |= {name: np.array(columns[name], float) for name in ("peak", "quiescent")}
    for code, family in enumerate(names):
        for name, default in parameters_of(families[family]).items():
            if name not in truth:
                truth[name] = np.array(columns.get(name, np.full(len(codes), np.nan)), float)
            truth[name][(codes == code) & np.isnan(truth[name])] = default
    _check_values(truth, {name: families[name] for name in names.tolist()}, place)
    group = columns["group"] if "group" in columns else _groups_of_alike(truth)
    keys = {"source_id": np.arange(len(codes)), "group": group}
    return keys | {name: np.asarray(values) for name, values in columns.items()} | truth


def _groups_of_alike(truth: Table) -> Array:
    """Give each row's group: a hash of its family, fluxes and the parameters that are not NaN."""
    parameters = np.zeros(len(truth["peak"]), np.int64)
    for name in list(truth)[3:]:
        named = table.group_keys(truth[name]) ^ table.group_keys(np.array([name]))
        parameters += np.where(np.isnan(truth[name]), 0, table.group_keys(named))
    # Fluxes may have been computed from magnitudes, so their last digits are left out.
    fluxes = (truth[name].astype(np.float32) for name in ("peak", "quiescent"))
    return table.group_keys(truth["family"], *fluxes, parameters)


def _check_values(truth: Table, used: Mapping[str, Family], place: str) -> None:
    peak, quiescent = truth["peak"], truth["quiescent"]
    faults = {
        "its peak and quiescent level must both be numbers": ~np.isfinite(peak + quiescent),
        "its quiescent level is negative": quiescent < 0,
        "its peak is below its quiescent level; swap them": peak < quiescent,
    }
    faults |= {
        f"its {n} must be above 0": truth[n] <= 0 for n in ("duration", "period") if n in truth
    }
    for name, family in used.items():
        for key, (low, high) in getattr(family, "bounds", {}).items():
            outside = (truth["family"] == name) & ((truth[key] < low) | (truth[key] > high))
            faults[f"the {key} of {name} must be from {low:g} to {high:g}"] = outside
    for fault, rows in faults.items():
        if rows.any():
            row = rows.argmax()
            raise InputError(
                f"{place}, source {row + 1} ({truth['family'][row]}, peak {peak[row]:g} Jy, "
                f"quiescent {quiescent[row]:g} Jy): {fault}."
            )


class Band(NamedTuple):
    """The `frequency` at which sources are seen, in arrays that broadcast against their times.

    `spectrum` is their steady flux at `frequency` over that at `reference` (Hz).
    """

    frequency: Array
    reference: Array
    spectrum: Array

    @classmethod
    def at(cls, frequency: float) -> "Band":
        """Give a band whose `frequency` is also the reference, so that its spectrum is 1."""
        return cls(np.full((1, 1), frequency), np.full((1, 1), frequency), np.ones((1, 1)))

    def take(self, rows: Array) -> "Band":
        """Select the sources `rows`, in those arrays that have a row for each source."""
        return Band(*(values[rows] if len(values) > 1 else values for values in self))


def shape(
    family: Family, parameters: Table, start: Array, exposure: Value, band: Band | None
) -> Array:
    """Give one family's h, averaged over each exposure and relative to the steady spectrum."""
    if not (supplied := supplied_to(family)):
        h = exposure_mean(family, start, exposure, parameters)
    elif band is None:
        raise InputError(
            f"family '{family.__name__}' depends on frequency, which can't be followed here; "
            "choose another, or simulate its light curves with `simgen inject`."
        )
    else:
        told = {name: getattr(band, name) for name in supplied}
        h = exposure_mean(family, start, exposure, parameters | told)
        h = h if modulates(family) else h / band.spectrum
    if not np.isfinite(h).all():
        blind = supplied and band and np.isnan(band.frequency).any()
        fault = "needs the images' frequencies" if blind else "gives values that are not finite"
        raise InputError(f"family '{family.__name__}' {fault} on this survey.")
    return h


def shapes(
    truth: Table,
    families: Mapping[str, Family],
    start: Array,
    exposure: Value,
    band: Band | None = None,
) -> Array:
    """Give the `shape` of every source, with axes (source, exposure). Times are in days."""
    names, codes = table.factorise(truth["family"])
    h = np.empty((len(codes), len(start)))
    for code, name in enumerate(names.tolist()):
        family, rows = families[family_name(name, families)], np.flatnonzero(codes == code)
        parameters = {key: truth[key][rows, np.newaxis] for key in parameters_of(family)}
        own = rows if len(names) > 1 else slice(None)  # A slice is copied far sooner.
        h[own] = shape(family, parameters, start, exposure, band and band.take(rows))
    return h


def true_flux(
    truth: Table,
    epochs: Table,
    survey: Survey,
    families: Mapping[str, Family] | None = None,
) -> Array:
    """Give (quiescent + (peak - quiescent) h) x spectrum in Jy, with axes (source, image)."""
    start, reference = epochs["mjd"] - epochs["mjd"].min(), reference_frequency(survey, epochs)
    band = _band(truth, epochs["frequency"], reference, survey.spectral_index)
    exposure = epochs["exposure"] if np.ptp(epochs["exposure"]) else epochs["exposure"][:1]
    return _flux(truth, families or known_families(), start, exposure / DAY, band)


def _band(truth: Table, frequency: Array, reference: float, index: float) -> Band:
    """Give the band of each image. The truth's own reference and index overrule the survey's."""
    references, indices = (
        np.nan_to_num(truth.get(name, np.array([usual])), nan=usual)[:, np.newaxis]
        for name, usual in (("reference_frequency", reference), ("spectral_index", index))
    )
    distinct, image = np.unique(frequency, return_inverse=True)
    spectrum = np.nan_to_num(distinct / references, nan=1) ** indices
    return Band(frequency[np.newaxis], references, spectrum.take(image, axis=1))


def _flux(
    truth: Table, families: Mapping[str, Family], start: Array, exposure: Value, band: Band
) -> Array:
    flux = shapes(truth, families, start, exposure, band)
    flux *= (truth["peak"] - truth["quiescent"])[:, np.newaxis]
    flux += truth["quiescent"][:, np.newaxis]
    if np.any(band.spectrum != 1):
        flux *= band.spectrum
    return flux


def reference_frequency(survey: Survey, epochs: Table) -> float:
    """Give the frequency to which truth fluxes refer.

    It is the survey's first band or filter. Where a table of epochs lacks that, it is the
    lowest band, or the filter nearest to r.
    """
    found = epochs["frequency"]
    first = named_filter(survey.filters[0])[1] if survey.filters else np.ravel(survey.bands)[0]
    if first in found:
        return float(first)
    return float(found[np.abs(found - named_filter("r")[1] * ("depth" in epochs)).argmin()])
