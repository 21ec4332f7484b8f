"""A completeness run: read what is named, measure, compare, and write the folder."""

import os
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen.core.errors import InputError, unknown
from simgen.core.lightcurves import LightCurves
from simgen.core.settings_base import refuse_changes
from simgen.core.table_arguments import located
from simgen.io.formats import header, read_json
from simgen.io.recipe import find_recipe, read_toml, validate
from simgen.runtime.inputs import expand, spares_inputs
from simgen.runtime.output import PathLike, check_folder, staged_folder
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import resumable
from simgen.sources.families import Family
from simgen.sources.mixes import read_mix
from trainkit.catalogues import name_of
from trainkit.recovery import results
from trainkit.recovery.baseline import check_definitions, compare, visible_loss
from trainkit.recovery.detectors import judge_of, of_the_class
from trainkit.recovery.settings import RENAMED, USED, Check, CompletenessRecipe
from trainkit.recovery.simulated import Simulation
from trainkit.recovery.tally import Recorded, Tally, recorded_rms, tally_curves, typical_rms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trainkit.models.trained import Model
    from trainkit.searching.found import Found

FILES = (
    *("completeness.json", "completeness.csv", "completeness.png", "maps.csv", "variables.csv"),
    *("fractions.csv", "fractions.png", "report.html"),
)

_ORIGINS = {
    "": ("injections", "on a simulated survey"),
    "search": ("search", "with a `search`"),
    "curves": ("light curves", "on light curves that were made earlier"),
    "truth": ("detections", "with `truth` and `detections`"),
}


@dataclass(frozen=True, kw_only=True)
class Completeness(results.Completeness):
    """The result of `completeness`.

    Attributes
    ----------
    definitions
        What SNR and its bins mean.
    curves
        The recovered fraction against SNR, for each family and stage; see `curve`.
    false_positives
        The constant sources' curves at the stages after detection.
    variables
        For a search: the recovered fraction against flux, amplitude, rms and time scale.
    fractions, overall_fraction
        For a search: the share of its sources that vary, by flux and over the complete bins.
    maps, fields
        Completeness over flux and duration, with any rates; and the fields, if there are several.
    spurious, accuracy
        For another pipeline: its detections of nothing, and how well it measured the others.
    comparison
        The test against a baseline, if there is one.
    skipped
        Rows of the input that could not be used, counted by reason.
    notes, inputs, recipe, seed
        What was assumed, and how the run was made.
    """

    def plot(self, baseline: "Completeness | None" = None) -> "Figure":
        """Draw the recovered fraction against SNR at each stage, over any baseline's.

        For a search with no baseline, it is drawn against flux, amplitude and time scale.
        """
        from trainkit.report.completeness import completeness_figure

        return completeness_figure(self, baseline)

    def plot_fractions(self) -> "Figure":
        """For a search, draw the share of sources that vary against flux, over its completeness."""
        from trainkit.report.maps import fraction_figure

        return fraction_figure(self)


def read_completeness(path: PathLike) -> Completeness:
    """Read a stored result.

    Parameters
    ----------
    path
        A `completeness.json`, or its folder.

    Returns
    -------
    Completeness

    Examples
    --------
    >>> import pandas as pd
    >>> truth = pd.DataFrame({"id": [1, 2, 3], "peak": [0.1, 0.2, 0.4]})
    >>> _ = completeness(truth=truth, detections=truth[1:], reference_rms=0.02, output="run")
    >>> read_completeness("run").curve("transient").recovered
    [0, 1, 1]
    """
    path = Path(path) / "completeness.json" if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file; `trainkit completeness -o DIR` writes one.")
    stored = validate(read_json(path, results.FORMAT), Completeness, path)
    if not (stored.curves and 0 < stored.definitions.reference_rms < np.inf):
        raise InputError(f"{path} lacks its curves or its reference rms; write it again.")
    if not all(map(_is_sound, stored.curves + stored.false_positives)) or not _is_whole(stored):
        raise InputError(f"{path}: its counts are damaged; write it again.")
    return stored


def _is_whole(stored: Completeness) -> bool:
    """Say whether the counts of spurious detections and of the accuracy's bins are possible."""
    spurious = stored.spurious or results.Spurious(found=0, searched=1)
    return min(spurious.found, spurious.searched - 1) >= 0 and all(
        len(one.bins) == len(one.sources) == len(one.mean) == len(one.error)
        and min(one.sources, default=1) > 0
        for one in stored.accuracy
    )


def _is_sound(curve: results.Curve) -> bool:
    """Say whether a curve's lists agree in length, its bins rise and its counts are possible."""
    n, k, known = curve.injected, curve.recovered, curve.known or [0] * len(curve.bins)
    if {len(n), len(k), len(known), len(curve.snr), len(curve.fraction)} != {len(curve.bins)}:
        return False
    counts = np.r_[np.subtract(n, 1), k, known, np.subtract(n, k) - known, np.diff(curve.bins) - 1]
    return bool(n) and counts.min() >= 0


@spares_inputs
def completeness(
    recipe: CompletenessRecipe | PathLike | None = None,
    *,
    search: "Found | PathLike | None" = None,
    curves: Recorded | Sequence[Recorded] = (),
    truth: Any = None,
    detections: Any = None,
    model: "Model | PathLike | None" = None,
    detector: Callable[[LightCurves], Any] | None = None,
    baseline: Completeness | PathLike | None = None,
    output: PathLike | None = None,
    seed: int | None = None,
    families: Iterable[Family] = (),
    workers: Workers | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Completeness:
    """Measure the recovered fraction of all that was injected, by family, stage and SNR.

    The stages are `detected` and so catalogued, flagged as `new` by TraP's rule, and `selected` by
    a detector. SNR is a true flux over a fixed rms, so a noisier survey has a lower curve.

    Parameters
    ----------
    recipe
        The survey to inject into: settings, a TOML file or a built-in name.
    search
        In place of a recipe: a search, or its folder. Variables go into its steady sources and
        transients anywhere on its sky, and `selected` are those that it makes candidates.
        `settings` may then include those of `simgen.Variability`.
    curves
        In place of injections: light curves whose sources carry their truth, or files of them.
    truth, detections
        In place of injections: what another pipeline was given and what it found, as files or
        tables. The detections may be a folder with a catalogue of each image.
    model, detector
        For the stage `selected`: a model or its folder; or a function that takes `LightCurves`
        and gives True for each source that it selects. The setting `above` selects by thresholds.
    baseline
        An earlier result to test this one against; see `Completeness.passed`. A run that is too
        small to show a loss raises `InputError`, after its output is written.
    output
        A folder for `completeness.json`, tables, a figure and a report. A run that has one
        carries on from where it was interrupted.
    seed
        By default the recipe's, or else one is drawn and stored.
    families
        Further light-curve families, as functions of time.
    workers
        How to share out the work.
    overwrite
        Replace an earlier result in `output`.
    settings
        Changes to the recipe, by the names of its keys, such as `noise_scale=1.05`.

    Returns
    -------
    Completeness
        Fluxes are in Jy, times in days and areas in deg^2.

    Examples
    --------
    >>> result = completeness(types=["flare"], injections=20_000, stable=0, seed=1)
    >>> round(result.curve("flare", "detected").snr50.value)
    8
    """
    recorded, settings = expand(curves), {RENAMED.get(k, k): v for k, v in settings.items()}
    given = {"curves": recorded or None, "search": search, "truth": truth, "detections": detections}
    given |= {"model": model, "detector": detector}
    given = {key: one for key, one in given.items() if one is not None}
    origin, plan = _plan(recipe, settings, given.keys(), baseline is not None)
    inputs = {key: getattr(one, "__name__", name_of(one)) for key, one in given.items()}
    inputs |= {"curves": [*map(name_of, recorded)]} if recorded else {}
    name = os.fspath(baseline) if isinstance(baseline, str | os.PathLike) else "the baseline"
    stored = read_completeness(baseline) if isinstance(baseline, str | os.PathLike) else baseline
    if output is not None:
        check_folder(output, FILES, overwrite)
    judge = judge_of(plan.selecting, model, detector)

    def define(rms: float | None, **more: Any) -> results.Definitions:
        """Give the run's `Definitions`. The reference rms is by default the baseline's."""
        rms = plan.binning.reference_rms or (stored.definitions.reference_rms if stored else rms)
        if rms is None:
            raise InputError("SNR needs a noise level, and there is none; give `reference_rms`.")
        more |= vars(plan.binning) | {"reference_rms": rms}
        definitions = results.Definitions(origin=origin, **more)
        if stored is not None:
            check_definitions(definitions, stored.definitions, name)
        return definitions

    def finish(tally: Tally, curves: Sequence[results.Curve] = (), **more: Any) -> Completeness:
        found, false = tally.curves()
        if not found:
            raise InputError("no injected source has a true flux above zero; check the truth.")
        more |= {"definitions": definitions, "inputs": inputs, "recipe": plan.in_use(origin)}
        more |= header(results.FORMAT) | {"skipped": dict(+tally.skipped)}
        result = Completeness(curves=[*found, *curves], false_positives=false, **more)
        if stored is not None:
            result = replace(result, comparison=compare(result, stored, plan.check, name))
        if output is not None:
            from trainkit.report.completeness import write_results

            with staged_folder(output, FILES, overwrite) as folder:
                write_results(folder, result, stored)
        return result

    if origin == "light curves":
        definitions = define(recorded_rms(recorded[0]))
        result = finish(tally_curves(recorded, definitions, judge, workers))
    elif origin == "detections":
        from trainkit.recovery.matching import tally_detections
        from trainkit.recovery.pipeline_tables import open_table

        known = open_table(truth, as_truth=True)
        rms = known.find("rms")
        definitions = define(typical_rms(known.numbers(rms, "Jy")) if rms else None)
        tally, spurious, accuracy = tally_detections(known, detections, plan.matching, definitions)
        result = finish(tally, spurious=spurious, accuracy=accuracy)
    else:
        if search is None:
            survey: Any = Simulation(plan, families, judge, workers)
        else:
            from trainkit.searching.sensitivity.study import Study

            survey = Study(search, settings, families, judge, workers)
        plan = survey.plan
        definitions = define(survey.rms, **survey.definitions)
        if plan.maps.found and np.isnan(survey.sky.area):
            raise InputError("a rate needs the area, which isn't known here; give `area`.")
        identity = [replace(plan, check=Check()), definitions, survey.identity, judge.identity]
        with resumable(output, identity, plan.seed if seed is None else seed) as run:
            tally, more = survey.carry_out(definitions.reference_rms, run)
            result = finish(tally, seed=run.seed, **more)
    if stored and result.comparison and (needed := result.comparison.injections_needed):
        raise InputError(
            f"this test could not have seen a loss of {visible_loss(plan.check):.0%}, so it "
            f"doesn't pass: it needs about {needed:,} injections both in this run, which has "
            f"{result.injected:,}, and in {name}, which has {stored.injected:,}. Inject more, or "
            "raise `visible_loss`."
        )
    return result


def _plan(
    recipe: Any, settings: dict[str, Any], given: Set[str], tested: bool
) -> tuple[Any, CompletenessRecipe]:
    """Say where the sources come from, apply the settings, and refuse any that has no effect."""
    if ("truth" in given) != ("detections" in given):
        raise InputError("give both `truth` and `detections`.")
    if len(chosen := given & _ORIGINS.keys()) > 1 or ("search" in given and recipe is not None):
        raise InputError("give one of a recipe, light curves, a `search`, and a `truth`.")
    origin, when = _ORIGINS[next(iter(chosen), "")]
    plan, usual = _recipe(recipe), CompletenessRecipe().settings
    stated = {*settings, *given & {"model", "detector"}}
    stated |= {key for key, value in plan.settings.items() if value != usual[key]}
    for key in sorted(stated - USED[origin]):
        if not any(key in others for others in USED.values()):
            raise unknown("setting", key, USED[origin])
        raise InputError(f"`{key}` has no effect {when}; leave it out.")
    if not tested and (idle := sorted(settings.keys() & vars(plan.check).keys())):
        raise InputError(f"`{idle[0]}` has no effect without a `baseline`; leave it out.")
    if origin == "search":  # It has defaults of its own for the rest.
        settings = {key: settings[key] for key in settings.keys() & vars(plan.selecting)}
    plan = plan.changed(**({"mix": ()} if "types" in settings else {}) | settings)
    if not plan.maps.wanted:
        refuse_changes(plan.maps, vars(plan.maps), "without `maps`")
    return origin, plan.changed(mix=of_the_class(plan.sampling.mix, plan.selecting.named))


def _recipe(recipe: CompletenessRecipe | PathLike | None) -> CompletenessRecipe:
    if recipe is None or isinstance(recipe, CompletenessRecipe):
        return recipe or CompletenessRecipe()
    path = find_recipe(recipe)
    if "population" in (content := read_toml(path)):  # A survey's recipe, such as ztf.
        drawn = {n: value for n, value in content["population"].items() if n in ("mix", "types")}
        content = {n: content[n] for n in content.keys() & {"survey", "noise", "detection"}}
        content["sampling"] = drawn
    loaded = located(validate(content, CompletenessRecipe, path), path.parent)
    return loaded.changed(mix=read_mix(loaded.sampling.mix, path.parent))
