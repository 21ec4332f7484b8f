"""A whole run from a recipe: simulate, build, train, apply and report."""

import glob
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import simgen
from simgen.core.errors import InputError, unknown
from simgen.core.results import Summary
from simgen.core.seeds import resolve_seed, stream
from simgen.core.settings import Detection, Grid, Noise, Population, Stable, Survey
from simgen.core.settings_base import AnyRecipe, setting
from simgen.core.table_arguments import located
from simgen.io.recipe import find_recipe, read_toml, validate
from simgen.io.settings import Reading
from simgen.runtime.inputs import expand, spares_inputs
from simgen.runtime.output import PathLike, staged_folder, write_json
from simgen.runtime.parallel import Workers
from simgen.sources.mixes import read_mix
from simgen.sources.survey import epoch_table
from simgen.stamps.settings import Imaging, StampCounts, StampReading
from trainkit.hybrid.building import write_build
from trainkit.hybrid.dataset import read_dataset
from trainkit.learning.candidates import write_candidates
from trainkit.learning.results import Trained
from trainkit.learning.storage import RESULTS
from trainkit.learning.training import fit_model
from trainkit.models.kinds import ENSEMBLES, STAMP_MODELS
from trainkit.settings import Training
from trainkit.workflows.survey_recipes import (
    FILES,
    MadeSurvey,
    SurveyRecipe,
    make_survey,
    observing,
)
from trainkit.workflows.training import write_report

if TYPE_CHECKING:
    from trainkit.recovery.results import Completeness

_COUNTS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True, kw_only=True)
class Recipe(AnyRecipe):
    """A run on light curves. Each class comes from files where they are named, or is simulated.

    Examples
    --------
    >>> models = [trainkit.Training(model=name) for name in ("thresholds", "logistic")]
    >>> trainkit.Recipe(train=models, realisations=5).train[0].model
    'thresholds'
    """

    kind: Literal["curves"] = "curves"
    stable_files: tuple[str, ...] = setting((), "Catalogues of stable sources; globs allowed.")
    variable_files: tuple[str, ...] = setting((), "Catalogues of variables; globs allowed.")
    realisations: int = setting(1, "Noisy copies of each simulated variable.", ge=1)
    reading: Reading = field(default_factory=Reading)
    stable: Stable = field(default_factory=Stable)
    grid: Grid | None = None
    population: Population | None = None
    survey: Survey = field(default_factory=Survey)
    noise: Noise = field(default_factory=Noise)
    detection: Detection = field(default_factory=Detection)
    train: tuple[Training, ...] = (Training(model="logistic"),)

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.variable_files, self.grid, self.population))) > 1:
            raise InputError("give only one of variable_files, [grid] and [population].")
        if self.stable_files and self.stable != Stable():
            raise InputError("give either stable_files or [stable], not both.")
        if not self.train:
            raise InputError("give at least one [[train]] table.")


@dataclass(frozen=True)
class CurveRun(Summary):
    """Each model's held-out figures, the rows of each class, and the files to open first."""

    held_out: dict[str, dict[str, Any]]
    stable: dict[str, int]
    variable: dict[str, int]
    seed: int
    candidates: Path
    report: Path


@dataclass(frozen=True, kw_only=True)
class StampRecipe(AnyRecipe):
    """A run on stamps, from files where they are named, or else simulated."""

    kind: Literal["stamps"] = "stamps"
    stamp_files: tuple[str, ...] = setting((), "Labelled stamps; globs allowed.")
    models: tuple[str, ...] = setting(STAMP_MODELS[:1], "Models to compare, all on the same split.")
    reading: StampReading = field(default_factory=StampReading)
    stamps: StampCounts = field(default_factory=StampCounts)
    imaging: Imaging = field(default_factory=Imaging)
    train: Training = field(default_factory=Training)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in set(self.models) - set(STAMP_MODELS):
            raise unknown("model for stamps", name, STAMP_MODELS)
        if not self.models or self.train.model:
            raise InputError("name the models in the list `models`, and not under [train].")


@dataclass(frozen=True)
class StampRun(Summary):
    """The stamps of each class, those left out, each model's held-out figures, and the report.

    `measured_on` says where the stamps of each class came from. Only real ones speak for the sky.
    """

    real: int
    bogus: int
    skipped: dict[str, str]
    measured_on: dict[str, str]
    held_out: dict[str, dict[str, Any]]
    seed: int
    report: Path


@spares_inputs
def run(
    recipe: Recipe | PathLike,
    output: PathLike,
    *,
    data: PathLike | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> "CurveRun | StampRun | Completeness | MadeSurvey":
    """Carry out a recipe, from simulation to report.

    The folder gets the hybrid set, a folder for each model, one report, and the first model's
    candidates. Those come from the stable catalogues, or where there are none, from a fresh
    simulation of the survey.

    Parameters
    ----------
    recipe : Recipe, path or str
        Settings, a TOML file, or a built-in name such as `quickstart`.
    output : path
        The folder to write into.
    data : path, optional
        The folder of the files that the recipe names; by default its own.
    seed : int, optional
        In place of the recipe's.
    workers : Workers, optional
        Where the work runs.
    overwrite : bool
        Whether to replace results in `output`.

    Returns
    -------
    CurveRun, StampRun, Completeness or MadeSurvey
        The leading figures, by the recipe's kind.

    Examples
    --------
    >>> recipe = trainkit.Recipe(stable=simgen.Stable(sources=300), seed=1)
    >>> trainkit.run(recipe, "out").held_out["logistic"]["recall"] > 0.7
    True
    """
    loaded: Any = recipe
    if not isinstance(recipe, Recipe):
        path = find_recipe(recipe)
        content, data = read_toml(path), data or path.parent
        if "campaign" in content:
            raise InputError(f"{recipe} makes images; run it with `simgen campaign`.")
        if content.get("kind") == "completeness":
            from trainkit.workflows.completeness import completeness

            return completeness(
                path, output=output, seed=seed, workers=workers, overwrite=overwrite
            )
        kinds = {"stamps": StampRecipe, "survey": SurveyRecipe}
        loaded = validate(content, kinds.get(str(content.get("kind")), Recipe), path)
    seed = resolve_seed(loaded.seed if seed is None else seed)
    loaded = replace(_located(loaded, Path(data or ".")), seed=seed)
    runner: Any = {"curves": _run_curves, "stamps": _run_stamps, "survey": make_survey}[loaded.kind]
    with staged_folder(output, [*_results(loaded), "recipe.json"], overwrite) as folder:
        write_json(folder / "recipe.json", loaded)
        return runner(loaded, folder, Path(output), seed, workers)


def _results(recipe: Recipe | StampRecipe | SurveyRecipe) -> list[str]:
    """List the files that a recipe replaces. A `stable.h5` or `variables.h5` may be its input."""
    if isinstance(recipe, SurveyRecipe):
        return list(FILES)
    results, models, each = ["hybrid.h5", "report.html"], [*STAMP_MODELS], [*RESULTS]
    if isinstance(recipe, Recipe):
        models, each = [*_by_folder(recipe.train)], [*each, "candidates.csv"]
        results += ["candidates.csv"] + ["stable.h5"] * (not recipe.stable_files)
        results += ["variables.h5"] * (not recipe.variable_files)
    return results + [f"{model}/{file}" for model in models for file in each]


def _run_curves(
    recipe: Recipe, folder: Path, output: Path, seed: int, workers: Workers | None
) -> CurveRun:
    stable: list[Any] = list(recipe.stable_files) or [folder / "stable.h5"]
    variable: list[Any] = list(recipe.variable_files) or [folder / "variables.h5"]
    how = observing(recipe, seed, workers)
    if not recipe.stable_files:
        simgen.write_stable(stable[0], recipe.stable, **how)
    if not recipe.variable_files:
        simgen.write_injection(variable[0], _truth(recipe, seed), recipe.realisations, **how)
    options: dict[str, Any] = {"reading": recipe.reading, "workers": workers}
    features = [name for settings in recipe.train for name in settings.features]
    built = write_build(folder / "hybrid.h5", stable, variable, features=features, **options)
    models, held_out = _train(folder, _by_folder(recipe.train), seed, workers), {}
    searched = stable if recipe.stable_files else _fresh_survey(recipe, seed, workers)
    for name, trained in models.items():
        write_candidates(folder / name / "candidates.csv", trained.model, searched, **options)
        held_out[name] = {
            key: trained.main.held_out[key] for key in (*_COUNTS, "precision", "recall")
        }
    shutil.copyfile(folder / next(iter(models)) / "candidates.csv", folder / "candidates.csv")
    files = output / "candidates.csv", output / "report.html"
    return CurveRun(held_out, built.stable, built.variable, seed, *files)


def _run_stamps(
    recipe: StampRecipe, folder: Path, output: Path, seed: int, workers: Workers | None
) -> StampRun:
    from simgen.stamps.simulation.simulate import write_stamps
    from trainkit.stamps.building import write_stamp_set

    simulated = folder / "stamps.h5"
    if not recipe.stamp_files:
        write_stamps(simulated, recipe.stamps, recipe.imaging, seed=seed, workers=workers)
    inputs = recipe.stamp_files or simulated
    built = write_stamp_set(folder / "hybrid.h5", inputs, reading=recipe.reading, workers=workers)
    simulated.unlink(missing_ok=True)  # The set holds the same pixels.
    settings, held_out = {name: replace(recipe.train, model=name) for name in recipe.models}, {}
    for name, trained in _train(folder, settings, seed, workers).items():
        rate = trained.model.settings.false_positive_rate
        merit = next(entry for entry in trained.missed if entry["false_positive_rate"] == rate)
        held_out[name] = {"missed": merit["missed"], "missed_interval": merit["interval"]}
        held_out[name] |= {key: trained.main.held_out[key] for key in ("auc", *_COUNTS)}
    counts = built.real, built.bogus, built.skipped
    return StampRun(*counts, trained.measured_on, held_out, seed, output / "report.html")


def _train(
    folder: Path, models: dict[str, Training], seed: int, workers: Workers | None
) -> dict[str, Trained]:
    """Train on the folder's set, ensembles last; write a folder for each model, and one report."""
    dataset, done = read_dataset(folder / "hybrid.h5"), dict[str, Trained]()
    for name in sorted(models, key=ENSEMBLES.__contains__):
        done[name] = fit_model(dataset, models[name], seed, workers, done.values())
        (folder / name).mkdir()
        done[name].save(folder / name)
    done = {name: done[name] for name in models}
    write_report(folder / "report.html", done, workers)
    return done


def _located(recipe: Any, data: Path) -> Any:
    """Give a recipe with its files found in `data`, and optical noise if its survey has depths."""
    recipe = located(recipe, data)
    files: dict[str, Any] = {key: [] for key in vars(recipe) if key.endswith("_files")}
    for key, found in files.items():
        for name in getattr(recipe, key):
            try:
                found += expand(Path(glob.escape(str(data))) / name)
            except InputError as error:
                raise InputError(
                    f"the recipe needs {name}, which is not in {data}; give its folder as `data`."
                ) from error
    if isinstance(recipe, StampRecipe):
        return replace(recipe, **files)
    if recipe.population:
        files["population"] = replace(recipe.population, mix=read_mix(recipe.population.mix, data))
    if "depth" in epoch_table(recipe.survey):
        files["noise"] = recipe.noise.optical()
    return replace(recipe, **files)


def _by_folder(models: tuple[Training, ...]) -> dict[str, Training]:
    names = [f"margin-{m.region}" if m.model == "margin" else m.model or "logistic" for m in models]
    names = [f"{name}-{n + 1}" if names.count(name) > 1 else name for n, name in enumerate(names)]
    return dict(zip(names, models, strict=True))


def _truth(recipe: Recipe, seed: int) -> simgen.Truth:
    if recipe.population:
        return simgen.population(recipe.population, recipe.survey, seed=seed)
    return simgen.grid(recipe.grid, recipe.survey)


def _fresh_survey(recipe: Recipe, seed: int, workers: Workers | None) -> list[simgen.LightCurves]:
    """Simulate sources that no model has seen: the stable ones, and one copy of each variable."""
    seed = int(stream(seed, "fresh survey").integers(2**62))
    how = observing(recipe, seed, workers)
    sources = [simgen.stable(recipe.stable, **how)]
    if not recipe.variable_files:
        sources.append(simgen.inject(_truth(recipe, seed), **how))
    return sources
