"""The content of `completeness.json`. Fluxes are in Jy, times in days and areas in deg^2."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from simgen import table
from simgen.core.results import Result, Tabular
from simgen.table import Table
from trainkit.learning.json_files import Document
from trainkit.recovery.settings import Snr

FORMAT = "completeness"

Stage = Literal["detected", "new", "selected"]
STAGES: tuple[Stage, ...] = ("detected", "new", "selected")
STABLE, POOLED = "constant", "all families"
HOSTLESS = ", no host"
STRANGERS = "detections of nothing injected"

Measured = Literal[
    "flux bias", "flux scatter", "error size", "position offset", "east offset", "north offset"
]

Axis = Literal["flux", "amplitude", "excess_rms", "timescale"]
Cells = list[list[float | None]]


@dataclass(frozen=True, kw_only=True)
class Definitions:
    """What SNR, its bins and the injections mean. Runs that are compared must share them.

    The bin numbered k is centred on an SNR of 2^(k / `steps`). `quiescent`, `event_times` and
    `snr_range` are known only for a run that made its own injections, and the `population` of
    variables only for a search.
    """

    origin: Literal["injections", "light curves", "detections", "search"]
    snr: Snr
    reference_rms: float
    steps: int
    quiescent: float | None = None
    event_times: str | None = None
    snr_range: tuple[float, float] | None = None
    population: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value with its 95% interval. What the data don't determine is None."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Curve:
    """The recovered fraction of one family at one stage, in each bin of SNR with injections.

    Attributes
    ----------
    bins, snr
        The bins' numbers, and the geometric mean SNR of the injections in each.
    known
        At the stage `new`: those that could not be new, as they were seen in the first epoch.
    lenient
        For a search: those recovered if suspects count, and one detection enters the catalogue.
    overall
        The fraction over all bins.
    """

    family: str
    stage: Stage
    bins: list[int]
    snr: list[float]
    injected: list[int]
    recovered: list[int]
    known: list[int] | None
    lenient: list[int] | None = None
    fraction: list[float]
    low: list[float]
    high: list[float]
    overall: Estimate
    snr50: Estimate
    snr90: Estimate


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The share of one family's variables that a search selects, in bins from `start` to `stop`.

    The `axis` is the median flux; the amplitude, (peak - quiescent) / quiescent; the true
    excess rms; or the duration or period. Each is over the whole population in the others.
    """

    family: str
    axis: Axis
    start: list[float]
    stop: list[float]
    injected: list[int]
    recovered: list[int]
    fraction: list[float]
    low: list[float]
    high: list[float]


@dataclass(frozen=True, kw_only=True)
class Fraction:
    """The share of a search's sources that vary by over `min_rms`, in a range of median flux.

    Attributes
    ----------
    sources, suspects
        All that were judged, and those of them that are left out because they are flagged.
    candidates, false
        The candidates measured to vary by that much, and how many are expected to be false.
    completeness
        The share of such variables that would be among those candidates.
    fraction, low, high
        The corrected share and its 95% interval; None where the completeness is too low.
    """

    flux_from: float
    flux_to: float
    sources: int
    suspects: int
    candidates: int
    false: float
    completeness: float
    fraction: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Implied:
    """A density or rate in each cell of a map. With nothing found, `high` is an upper limit."""

    value: Cells
    low: Cells
    high: Cells


@dataclass(frozen=True, kw_only=True)
class Map:
    """Completeness for events at random times, with axes (`peak`, `levels` of `axis`).

    Attributes
    ----------
    injected
        The number in each cell. A cell whose peak is not above its quiescent flux is None.
    control_time
        On a duration map: the span of event times that the survey is, in effect, complete for.
        Like `fraction`, it is the mean over the fields by their areas.
    density, rate
        Sources per deg^2 with an event in the survey's span, and events per deg^2 per day.
    """

    family: str
    stage: Stage
    axis: Literal["quiescent", "duration"]
    peak: list[float]
    levels: list[float]
    injected: int
    fraction: Cells
    control_time: Cells | None
    density: Implied | None
    rate: Implied | None


@dataclass(frozen=True, kw_only=True)
class Watched:
    """One of a survey's several fields: its `images`, their `span` and their median `rms`."""

    name: str
    images: int
    span: float
    rms: float
    area: float | None


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """Another pipeline's bias or scatter in one quantity, in the bins of SNR that it fills.

    Attributes
    ----------
    quantity
        The flux's bias and scatter are fractions of the true flux; the size of the errors is the
        true scatter over the quoted one; and offsets are in arcseconds.
    bins, sources, mean, error
        For each bin, centred on an SNR of 2^(k / 2): k, its number of sources, their trimmed mean,
        and its standard error.
    shared_error
        The error that all the bins share, because the sources of an image do.
    """

    quantity: Measured
    bins: list[int]
    sources: list[int]
    mean: list[float]
    error: list[float]
    shared_error: float

    @property
    def value(self) -> float | None:
        """The mean over all the bins."""
        return float(np.average(self.mean, weights=self.sources)) if self.bins else None


@dataclass(frozen=True, kw_only=True)
class Spurious:
    """The detections that match nothing in the truth, in so many images or fields."""

    found: int
    searched: int


@dataclass(frozen=True, kw_only=True)
class Change:
    """How a run differs from the baseline; for a curve, where it does so most significantly.

    `with_known` says that the fractions include the sources that were seen in the first epoch.
    """

    quantity: Literal["completeness", "false positives", "spurious detections"] | Measured
    family: str
    stage: Stage
    snr_range: tuple[float, float]
    before: float
    after: float
    sigma: float
    with_known: bool

    @property
    def of_curve(self) -> bool:
        """Whether it is a change in one of the curves."""
        return self.quantity in ("completeness", "false positives")

    def __str__(self) -> str:
        stage, (low, high) = self.stage + " or already known" * self.with_known, self.snr_range
        where = f"{self.family}, {stage}, SNR {low:.3g} to {high:.3g}: " * self.of_curve
        return (
            f"{where}{self.quantity} {'rose' if self.after > self.before else 'fell'} "
            f"from {self.before:.3g} to {self.after:.3g} ({self.sigma:.1f} sigma)"
        )


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """A run against a baseline.

    Attributes
    ----------
    passed
        Whether there is no regression, and the run was large enough to tell.
    regressions, improvements, not_compared
        What is significantly worse or better, and what the baseline lacks.
    tests, critical_sigma
        How many tests of the curves were made, and the significance that each therefore needed.
    detectable_loss
        The loss over a factor of two in SNR that would fail 95% of runs of this size, at the
        turn-over of a typical family.
    injections_needed
        If the run or its baseline is too small to tell: how many sources each must inject.
    """

    baseline: str
    passed: bool
    regressions: list[Change]
    improvements: list[Change]
    not_compared: list[str]
    tests: int
    critical_sigma: float
    detectable_loss: float
    injections_needed: int | None = None

    def summary(self) -> dict[str, Any]:
        """Give the changes, and last, the verdict."""
        return {
            "detectable_loss": self.detectable_loss,
            "injections_needed": self.injections_needed,
            "not_compared": self.not_compared,
            "improvements": list(map(str, self.improvements)),
            "regressions": list(map(str, self.regressions)),
            "passed": self.passed,
        }


@dataclass(frozen=True, kw_only=True)
class Completeness(Document, Tabular):
    """What a run measured. `trainkit.Completeness`, which can also draw it, lists the parts."""

    format: Literal["completeness"]
    definitions: Definitions
    curves: list[Curve]
    false_positives: list[Curve]
    maps: list[Map] = field(default_factory=list)
    variables: list[Profile] = field(default_factory=list)
    fractions: list[Fraction] = field(default_factory=list)
    overall_fraction: Fraction | None = None
    fields: list[Watched] = field(default_factory=list)
    spurious: Spurious | None = None
    accuracy: list[Accuracy] = field(default_factory=list)
    comparison: Comparison | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    inputs: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None

    @property
    def passed(self) -> bool:
        """Whether the comparison passed, which holds too where there is no baseline."""
        return self.comparison is None or self.comparison.passed

    @property
    def stages(self) -> list[Stage]:
        """The stages that were measured."""
        return list(dict.fromkeys(curve.stage for curve in self.curves))

    @property
    def injected(self) -> int:
        """The number of sources, the constant ones included."""
        each = (c for c in self.curves if c.stage == "detected" and c.family != POOLED)
        return sum(sum(curve.injected) for curve in each)

    def curve(self, family: str, stage: Stage = "detected") -> Curve:
        """Pick one curve. Those of the family `constant` after detection are false positives."""
        return {(c.family, c.stage): c for c in self.curves + self.false_positives}[family, stage]

    def table(self) -> Table:
        """Give a row for each family, stage and bin."""
        names = ("family", "stage", "snr", "injected", "recovered", "fraction", "low", "high")
        return _stacked(self.curves + self.false_positives, names)

    def variables_table(self) -> Table:
        """For a search, give a row for each family of variables, axis and bin."""
        return _stacked(self.variables, [*Profile.__annotations__])

    def fractions_table(self) -> Table:
        """For a search, give a row for each bin of flux. A fraction that isn't known is NaN."""
        return _stacked(self.fractions, [*Fraction.__annotations__])

    def summary(self) -> dict[str, Any]:
        """Give the leading figures, and last, the verdict."""
        flux = "peak flux" if self.definitions.snr == "peak" else "(peak - quiescent flux)"
        each = [curve for curve in self.curves if curve.family != POOLED]
        summary: dict[str, Any] = {
            "injected": self.injected,
            # A short repr ends before the verdict.
            "failed_tests": self.comparison and len(self.comparison.regressions),
            "recovered": {
                stage: sum(sum(c.recovered) for c in each if c.stage == stage)
                for stage in self.stages
            },
            "snr": f"true {flux} / {self.definitions.reference_rms:.4g} Jy",
            "snr_at_50_and_90_percent": {
                stage: {
                    c.family: [c.snr50.value, c.snr90.value]
                    for c in self.curves
                    if c.stage == stage and (c.snr50.value or c.snr90.value)
                }
                for stage in self.stages
            },
            "false_positive_rate": {c.stage: c.overall.value for c in self.false_positives},
            "fields": len(self.fields) or None,
            "total_area_deg2": sum(one.area or 0 for one in self.fields) or None,
            "spurious": self.spurious and self.spurious.found,
            "accuracy": {one.quantity: one.value for one in self.accuracy},
            "skipped": self.skipped,
            "notes": self.notes,
            "seed": self.seed,
        }
        if self.definitions.origin == "search":  # A variable's recovery is not set by its SNR.
            selected = (c for c in self.curves if c.stage == "selected")
            summary["snr_at_50_and_90_percent"] = None
            summary["selected"] = {c.family: c.overall.value for c in selected}
            summary["variable_fraction"] = self.overall_fraction
        return summary | (self.comparison.summary() if self.comparison else {})


def _stacked(records: Sequence[Any], names: Sequence[str]) -> Table:
    """Join records whose named fields are lists, or values that hold for all their rows."""
    values = ([np.nan if (v := getattr(one, n)) is None else v for n in names] for one in records)
    columns = (np.broadcast_arrays(*np.atleast_1d(*own)) for own in values)
    return table.concatenate([dict(zip(names, own, strict=True)) for own in columns] or [{}])
