"""Several surveys or cadences, compared on one population."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import NOT_NEW, LightCurves
from simgen.core.results import Rows
from simgen.core.seeds import resolve_seed
from simgen.core.settings import Component, Mix, Population
from simgen.io.recipe import built_in
from simgen.observe.injection import plan_injection
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, check_folder, staged_folder
from simgen.runtime.parallel import Workers
from simgen.sources.families import Family
from simgen.sources.mixes import Mixture
from simgen.sources.populations import population
from simgen.sources.registry import known_families
from simgen.sources.survey import Observing, epoch_table, read_survey
from simgen.sources.truth import reference_frequency
from simgen.table import Table
from trainkit.evaluation.binomial import binomial_interval
from trainkit.recovery.detectors import above
from trainkit.recovery.engine import Judge, Trial
from trainkit.settings import Planning

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("plan.csv", "plan.png", "report.html")


@dataclass(frozen=True, eq=False)
class Plan(Rows):
    """What each survey would find of each component of a population.

    Attributes
    ----------
    rows
        For each `survey` and `component`: `images`, `span` (days), `footprint` (deg^2) and the
        number `injected`; the share `detected`; the share also seen to vary, `completeness`,
        with its 95% interval from `low` to `high`; and given numbers on the sky, the sources
        `in_footprint` and the `expected` yield, from `expected_low` to `expected_high`.
    meta
        The settings, the mix, each survey's recipe and the seed.
    """

    rows: Table
    meta: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        """Give each survey's completeness, and its yield if that is known."""
        found: dict[str, Any] = {}
        columns = (self.rows[n] for n in ("survey", "component", "completeness", "expected"))
        for survey, component, share, expected in zip(*columns, strict=True):
            entry = {"completeness": share, "expected": None if np.isnan(expected) else expected}
            found.setdefault(str(survey), {})[str(component)] = entry
        return {"surveys": found, "seed": self.meta["seed"]}

    def plot(self) -> "Figure":
        """Draw the completeness and the yield of each survey, by component."""
        from trainkit.report.planning import plan_figure

        return plan_figure(self.rows)


@spares_inputs
def plan(
    surveys: Sequence[PathLike] | Mapping[str, Any],
    mix: Mix | PathLike,
    settings: Planning | None = None,
    *,
    output: PathLike | None = None,
    seed: int | None = None,
    families: Iterable[Family] = (),
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Plan:
    """Compare the completeness and the expected yield of surveys, on one population.

    Every survey sees the same sources, with their events spread over its own span. A source
    counts as found if it is detected often enough, and is new or varies significantly in a band.

    Parameters
    ----------
    surveys
        Recipes, as files or built-in names; or by the names to show, recipes, `simgen.Survey`s
        or what `simgen.read_survey` gives.
    mix
        `simgen.Component`s, or the recipe that holds them. Those that state no `reference` take
        the first survey's. A yield needs their `sky_rate` or `sky_density`, and the survey's
        `footprint`.
    settings
        The number of sources, further cadences to try, and what counts as found.
    output
        A folder for `plan.csv`, `plan.png` and `report.html`.
    seed
        By default one is drawn, and stored in the result.
    families
        Your own light-curve functions, which the mix may then name.
    workers
        Where the work runs. It never changes the result.
    overwrite
        Replace an earlier result in `output`.

    Returns
    -------
    Plan

    Examples
    --------
    >>> bursts = simgen.Component(family="flare", parameters={"peak": 5, "duration": 1})
    >>> sparse = simgen.Survey(epochs=10, cadence=4)
    >>> found = trainkit.plan({"sparse": sparse}, [bursts], trainkit.Planning(detections=1), seed=1)
    >>> round(1 / found.rows["detected"][0])  # It sees a day in every four.
    4
    """
    settings, seed = settings or Planning(), resolve_seed(seed)
    if output is not None:
        check_folder(Path(output), FILES, overwrite)
    tried = _at_cadences(_named(surveys), settings)
    if not (mix := Population(mix=mix).mix):  # type: ignore[arg-type]
        raise InputError("give a `mix` of sources to look for.")
    mixture = Mixture.of(mix, (), known_families(families))
    if len(set(mixture.labels)) < len(mixture.labels):
        raise InputError("two components have one name; give each its own `name`.")
    first = next(iter(tried.values())).survey
    common = reference_frequency(first, epoch_table(first))
    parts = [replace(part, reference=part.reference or common) for part in mixture.parts]
    lines = [
        {"survey": name, "component": label}
        | _trial(observing, part, mixture.families, settings, seed, workers)
        for name, observing in tried.items()
        for part, label in zip(parts, mixture.labels, strict=True)
    ]
    rows = {name: np.array([line[name] for line in lines]) for name in lines[0]}
    result = Plan(rows, {"settings": settings, "mix": parts, "surveys": tried, "seed": seed})
    if output is not None:
        from simgen.io.tables.writing import write_table
        from trainkit.report.planning import write_report

        with staged_folder(output, FILES, overwrite) as folder:
            write_table(rows, folder / FILES[0])
            write_report(folder, rows, settings, result.meta)
    return result


def _named(surveys: Sequence[PathLike] | Mapping[str, Any]) -> dict[str, Observing]:
    surveys = [surveys] if isinstance(surveys, str | Path) else surveys
    if not isinstance(surveys, Mapping):
        names = [Path(recipe).stem for recipe in surveys]
        if len(set(names)) < len(names):
            names = list(map(str, surveys))
        surveys = dict(zip(names, surveys, strict=True))
    if not surveys:
        raise InputError(f"give a survey's recipe: a file, or one of {', '.join(built_in())}.")
    read = {n: read_survey(s) if isinstance(s, str | Path) else s for n, s in surveys.items()}
    return {name: s if isinstance(s, Observing) else Observing(s) for name, s in read.items()}


def _at_cadences(surveys: dict[str, Observing], settings: Planning) -> dict[str, Observing]:
    """Follow each survey with its copies at other cadences, over the same span."""
    tried = {}
    for name, observing in surveys.items():
        tried[name], survey = observing, observing.survey
        for cadence in np.atleast_1d(settings.cadences).tolist():
            if survey.epoch_table is not None or survey.times != ():
                raise InputError(f"`cadences` needs regular epochs, and {name} lists its own.")
            factor = survey.cadence / cadence
            other = replace(
                survey,
                cadence=cadence,
                epochs=int((survey.epochs - 1) * factor + 1e-9) + 1,
                jitter=min(survey.jitter, cadence),
            )
            if survey.visits != ():  # Each filter keeps its share of the epochs.
                in_season = (epoch_table(replace(one, visits=())) for one in (survey, other))
                before, after = (len(np.unique(images["mjd"])) for images in in_season)
                visits = np.maximum(np.rint(np.multiply(survey.visits, after / before)), 1)
                other = replace(other, visits=visits)  # type: ignore[arg-type]
            tried[f"{name} every {cadence:g} d"] = replace(observing, survey=other)
    return tried


def _trial(
    observing: Observing,
    part: Component,
    families: Mapping[str, Family],
    settings: Planning,
    seed: int,
    workers: Workers | None,
) -> dict[str, Any]:
    """Inject one component into one survey; give the shares detected and found, and the yield."""
    survey, drawn = observing.survey, Population(sources=settings.injections, mix=(part,))
    truth = population(drawn, survey, seed=seed, families=families.values())
    injection = plan_injection(truth, 1, survey, observing.noise, observing.detection, seed)
    injection = replace(injection, shared_gains=False)
    judge = Judge(partial(_new_or_varying, settings.min_sigma), settings.detections)
    reached = (own for _, own in Trial(injection, judge).blocks(workers))
    detected, found = np.sum([[own["detected"].sum(), own["selected"].sum()] for own in reached], 0)
    share = found / len(truth)
    low, high = map(float, binomial_interval(found, len(truth)))
    footprint = survey.footprint or np.nan
    present = np.sum(truth.columns.get("sky_weight", np.nan)) * footprint
    return {
        "images": table.length(injection.images),
        "span": np.ptp(injection.images["mjd"]),
        "footprint": footprint,
        "injected": len(truth),
        "detected": detected / len(truth),
        "completeness": share,
        "low": low,
        "high": high,
        "in_footprint": present,
        "expected": present * share,
        "expected_low": present * low,
        "expected_high": present * high,
    }


def _new_or_varying(min_sigma: float, curves: LightCurves) -> Table:
    varies = above({"eta_sigma": min_sigma}, curves)["selected"]
    return {"selected": varies | (curves.sources["new_source"] != NOT_NEW)}
