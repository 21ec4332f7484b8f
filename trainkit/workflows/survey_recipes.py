"""A simulated survey, written as a pipeline would export it, to try a search on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

import simgen
from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.core.seeds import stream
from simgen.core.settings import Detection, Noise, Population, Stable, Survey
from simgen.core.settings_base import AnyRecipe, setting
from simgen.io.tables.writing import write_table
from simgen.runtime.parallel import Workers

FILES = ("lightcurves.parquet", "latest.parquet", "truth.csv")
_MEASURED = ("source_id", "field", "ra", "dec", "band", "mjd", "exposure", "flux", "flux_err")


@dataclass(frozen=True, kw_only=True)
class SurveyRecipe(AnyRecipe):
    """Stable sources and variables, mixed in square fields that lie side by side."""

    kind: Literal["survey"] = "survey"
    area: float = setting(4.0, "Sky that each field covers.", "deg2", gt=0, le=100)
    latest: int = setting(0, "Last epochs to write apart, for an update of the search.", ge=0)
    stable: Stable = field(default_factory=Stable)
    population: Population = field(default_factory=Population)
    survey: Survey = field(default_factory=Survey)
    noise: Noise = field(default_factory=Noise)
    detection: Detection = field(default_factory=Detection)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.survey.fields * np.sqrt(self.area) > 360:
            raise InputError("the fields don't fit along the equator; lower `fields` or `area`.")


@dataclass(frozen=True)
class MadeSurvey(Summary):
    """The sources that were detected, the `variables` among them, and the files."""

    sources: int
    variables: int
    seed: int
    catalogue: Path
    latest: Path | None
    truth: Path


def make_survey(
    recipe: SurveyRecipe, folder: Path, output: Path, seed: int, workers: Workers | None
) -> MadeSurvey:
    """Write the measurements and the variables' truth in a `folder` that will become `output`."""
    rows = _observed(recipe, seed, workers)
    times = np.unique(rows["mjd"])
    if recipe.latest >= len(times):
        raise InputError(f"`latest` must be below the number of epochs, {len(times)}.")
    late = rows["mjd"] > times[-1 - recipe.latest]
    measured = rows.filter(_MEASURED).assign(forced=rows["kind"] == "forced")
    write_table(measured[~late], folder / FILES[0])
    if recipe.latest:
        write_table(measured[late], folder / FILES[1])
    truth = rows[rows["peak"] > rows["quiescent"]].drop_duplicates("source_id")
    shown = ("source_id", "field", "family", "peak", "quiescent", "t0", "duration", "period")
    write_table(truth.filter(shown), folder / FILES[2])
    files = output / FILES[0], output / FILES[1] if recipe.latest else None, output / FILES[2]
    return MadeSurvey(rows["source_id"].nunique(), len(truth), seed, *files)


def observing(recipe: Any, seed: int, workers: Workers | None) -> dict[str, Any]:
    """Give the keywords with which `simgen.stable` and `inject` observe a recipe's survey."""
    tables = {"survey": recipe.survey, "noise": recipe.noise, "detection": recipe.detection}
    return tables | {"seed": seed, "workers": workers}


def _observed(recipe: SurveyRecipe, seed: int, workers: Workers | None) -> pd.DataFrame:
    """Observe the stable sources and the variables, and give a row for each measured flux.

    Each source gets a random ID, and a random place in its field's square on the equator.
    """
    how = observing(recipe, seed, workers)
    truth = simgen.population(recipe.population, recipe.survey, seed=seed)
    made = simgen.stable(recipe.stable, **how), simgen.inject(truth, **how)
    rows = pd.concat([one.to_pandas().assign(part=n) for n, one in enumerate(made)])
    rows = rows[np.isfinite(rows["flux"])]
    source, rng = rows.groupby(["part", "source_id"]).ngroup().to_numpy(), stream(seed, "places")
    x, y = rng.random((2, source.max() + 1))[:, source]
    number = pd.factorize(rows["field"], sort=True)[0] if "field" in rows else 0
    side = np.sqrt(recipe.area)
    placed = {"ra": side * (number + x), "dec": np.degrees(np.arcsin(np.radians(side * (y - 0.5))))}
    rows = rows.assign(source_id=rng.permutation(source.max() + 1)[source] + 1, **placed)
    return rows.sort_values(["source_id", "mjd"])
