"""Name a survey's variables, and write their classes with the set, the model and a report."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.seeds import resolve_seed
from simgen.core.settings_base import refuse_changes
from simgen.io.settings import Reading
from simgen.io.tables.writing import write_table
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, check_folder, staged_folder
from simgen.runtime.parallel import Workers
from simgen.sources.families import Family
from simgen.sources.mixes import read_mix
from trainkit.catalogues import name_of
from trainkit.classifying.examples import Examples, examples_of
from trainkit.classifying.labels import Labels
from trainkit.classifying.library import LIBRARY
from trainkit.classifying.naming import Naming, name_sources
from trainkit.classifying.survey import Choice, Targets, whole_catalogue
from trainkit.feature_table import Catalogue
from trainkit.learning import storage
from trainkit.settings import Classifying

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simgen.io.tables.reading import TableLike

FILES = ("classes.csv", "report.html", "vetting.html", "set.h5")
MODEL_FILES = tuple(f"model/{name}" for name in storage.RESULTS)


@dataclass(frozen=True, kw_only=True, eq=False)
class Classified(Naming):
    """The classes of a survey's sources. `to_pandas` gives the rows of classes.csv.

    Attributes
    ----------
    model : Model
        What `apply` takes, to name other sources of the same survey.
    prior : dict
        Each class's share of the sources, before their light curves are looked at.
    on_labels : dict or None
        The balanced accuracy, calibration error and recall on your labelled sources, each named by
        a model that never saw it.
    trained
        Its `held_out` and `confusion` say how well simulated sources are told apart.
    hosts : int
        The real steady sources that the classes were added to; 0 if there were too few.
    warnings : list of str
        What a reader of the classes should know.
    """

    examples: Examples

    def plot(self) -> "Figure":
        """Draw the likeliest real sources of each class beside simulated ones."""
        from trainkit.report.classes import side_by_side

        return side_by_side(self.examples)


@spares_inputs
def classify(
    catalogue: Catalogue,
    settings: Classifying | None = None,
    *,
    output: PathLike | None = None,
    labels: "TableLike | None" = None,
    reading: Reading | None = None,
    families: Iterable[Family] = (),
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Classified:
    """Give every source a probability for each class, from simulations of this survey alone.

    Parameters
    ----------
    catalogue
        Light curves, or anything that `read_catalogue` takes; or the folder of a search, whose
        candidates and suspects are then classified.
    settings
        The classes and their prior; by default the library's that suit the bands, and `auto`.
    output
        A folder for `classes.csv`, `report.html`, `set.h5` and `model`; and for a search,
        `vetting.html`.
    labels
        A table of `source_id`, any `field`, and `class`, such as the vetting page saves. Each
        labelled curve becomes a template for its class, and a new name makes a new class.
    reading
        How to read the catalogue, where that can't be told from it.
    families
        Your own light-curve functions, which a `mix` may then name.
    seed
        By default one is drawn, and stored in the result.
    workers
        Where the work runs; by default on all local cores. It never changes the result.
    overwrite
        Replace an earlier result in `output`.

    Returns
    -------
    Classified

    Examples
    --------
    >>> survey = simgen.Survey(epochs=60, cadence=3.1, jitter=0.4, filters=["r"], depth=22)
    >>> drawn = {"peak_mag": 17, "eclipse_width": 0.3, "period": {"uniform": [0.4, 2]}}
    >>> binary = simgen.Component(family="eclipsing", parameters=drawn)
    >>> stars = simgen.population(simgen.Population(sources=9, mix=[binary]), survey, seed=1)
    >>> asked = trainkit.Classifying(classes=["eclipsing", "agn"], examples=100)
    >>> trainkit.classify(simgen.inject(stars, seed=1), asked, seed=1).summary()["classes"]
    {'eclipsing': 9}
    """
    settings, seed = settings or Classifying(), resolve_seed(seed)
    if output is not None:
        check_folder(output, FILES + MODEL_FILES, overwrite)
    known = [part.name or part.family for part in read_mix(settings.mix or LIBRARY)]
    vetted = None if labels is None else Labels.read(labels, known)
    with ExitStack() as stack:
        search = _search_in(catalogue, reading)
        if search:
            targets = _candidates_of(search, name_of(catalogue))
        else:
            targets = stack.enter_context(whole_catalogue(catalogue, reading, workers, output))
        if output is None:
            folder = Path(stack.enter_context(TemporaryDirectory()))
        else:
            folder = stack.enter_context(staged_folder(output, FILES + MODEL_FILES, overwrite))
        named = name_sources(targets, settings, vetted, families, folder / "set.h5", seed, workers)
        result = Classified(**vars(named), examples=examples_of(named, targets))
        if output is not None:
            _write(folder, result, search)
    path = None if output is None else Path(output, "set.h5")
    dataset = replace(result.trained.dataset, path=path)
    return replace(result, trained=replace(result.trained, dataset=dataset))


def _search_in(catalogue: Any, reading: Reading | None) -> Any:
    """Give the search that a folder holds, or None for any other input."""
    if not (isinstance(catalogue, str | os.PathLike) and Path(catalogue, "search.json").exists()):
        return None
    from trainkit.searching.storage.folder import read_search

    refuse_changes(reading or Reading(), vars(Reading()), "on a search")
    return read_search(catalogue)


def _candidates_of(search: Any, name: str) -> Targets:
    listed = np.flatnonzero(np.isin(search.ranked["status"], ("candidate", "suspect")))
    if not len(listed):
        raise InputError(f"the search in {name} has no candidates; classify its catalogue instead.")

    def select(choice: Choice) -> LightCurves:
        rows = choice(search.ranked)
        return search.light_curves(rows) if len(rows) else curves.select(rows)

    curves = search.light_curves(listed)
    return Targets(name, curves, None, select)


def _write(folder: Path, result: Classified, search: Any) -> None:
    from trainkit.report.classes import write_report

    write_table(result.rows, folder / "classes.csv")
    (folder / "model").mkdir()
    result.trained.save(folder / "model")
    write_report(folder / "report.html", result, result.examples, vetting=bool(search))
    if search:
        from trainkit.report.search import write_report as write_vetting

        judged = table.take(result.rows, result.rows["note"] == "")
        write_vetting(folder / "vetting.html", search, judged)
