"""Train or validate a model, and write the result with its report."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import resolve_seed
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, check_folder, staged_folder, write_json
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import resumable
from trainkit.hybrid.dataset import Dataset, read_dataset
from trainkit.learning import storage
from trainkit.learning.families import train_classes
from trainkit.learning.results import Trained
from trainkit.learning.storage import RESULTS
from trainkit.learning.training import fit_model, provenance
from trainkit.learning.validation import Validation, run_suite
from trainkit.models.trained import CLASSES
from trainkit.settings import Training, Validating

_VALIDATION_FILES = ("validation.json", "report.html")


@spares_inputs
def train(
    dataset: Dataset | PathLike,
    settings: Training | None = None,
    *,
    output: PathLike | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Trained:
    """Fit a model to a labelled set of light curves or stamps, and judge it in grouped folds.

    A model for the variable search also gets a new-source margin, where the set has enough new
    sources of both classes, so that its candidates cover both channels.

    Parameters
    ----------
    dataset : Dataset or path
        From `build` or `build_stamp_set`, or the file of either.
    settings : Training, optional
        The model, and what to ask of it. By default logistic, or morphology for stamps.
    output : path, optional
        A folder for the model, `metrics.json` and `report.html`.
    seed : int, optional
        Fixes the folds and the model. By default one is drawn, and stored.
    workers : Workers, optional
        Where the folds are fitted.
    overwrite : bool
        Whether to replace a model in `output`.

    Returns
    -------
    Trained
        The model, with its held-out and in-sample figures. For the model 'classes' it has
        `model`, `held_out` and `confusion`, and `to_pandas` gives each source's held-out class.

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=300), seed=1)
    >>> dataset = trainkit.build(stable, simgen.inject(simgen.grid(), seed=1))
    >>> held_out = trainkit.train(dataset, seed=1).main.held_out
    >>> held_out.recall > 0.7, held_out.fp < 3
    (True, True)
    """
    settings, seed = settings or Training(), resolve_seed(seed)
    with nullcontext() if output is None else staged_folder(output, RESULTS, overwrite) as folder:
        dataset = dataset if isinstance(dataset, Dataset) else read_dataset(dataset)
        if settings.model == CLASSES and dataset.kind == "curves":
            trained: Any = train_classes(dataset, settings, seed, provenance(dataset), workers)
        else:
            trained = fit_model(dataset, settings, seed, workers)
        if folder:
            trained.save(folder)
            write_report(folder / "report.html", {trained.model.name: trained}, workers)
    return trained


def write_report(path: Path, models: Mapping[str, Any], workers: Workers | None) -> None:
    """Write the page that suits some models of one set, by their names. It leads with the first."""
    first = next(iter(models.values()))
    if first.model.kind == CLASSES:
        from trainkit.report.classes import write_training_report

        write_training_report(path, first)
    elif first.model.kind == "stamps":
        from trainkit.report.stamps import write_stamp_report

        write_stamp_report(path, models, workers)
    else:
        from trainkit.report.training import write_curve_report

        write_curve_report(path, models)


@spares_inputs
def refit(
    model: PathLike,
    *,
    output: PathLike | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Trained:
    """Train a flexible model again, from the rows, settings and seed that it stored.

    Parameters
    ----------
    model : path
        The folder of a model, which need no longer open with this scikit-learn.
    output : path, optional
        Another folder, for the new model.
    workers, overwrite
        As for `train`.

    Returns
    -------
    Trained
        As from `train`.

    Examples
    --------
    >>> from pathlib import Path
    >>> variables = simgen.inject(simgen.population(simgen.Population(sources=60), seed=1), seed=1)
    >>> dataset = trainkit.build(simgen.stable(simgen.Stable(sources=60), seed=1), variables)
    >>> trained = trainkit.train(dataset, trainkit.Training(model="svm", folds=2), seed=1)
    >>> trained.save(Path("."))
    >>> trainkit.refit(".").main.held_out == trained.main.held_out
    True
    """
    model = storage.model_folder(model)
    stored, rows = storage.read_description(model), Path(model) / "training.h5"
    if not rows.exists():
        raise InputError(f"{model} stores no training rows: its model needs no refitting.")
    settings, seed = stored.settings, stored.seed
    trained = train(rows, settings, output=output, seed=seed, workers=workers, overwrite=overwrite)
    if "calibration" in stored.meta:
        trained.warnings.append("The new model has the cut from training; calibrate it again.")
    return trained


@spares_inputs
def validate(
    dataset: Dataset | PathLike,
    settings: Training | None = None,
    suite: Validating | None = None,
    *,
    output: PathLike | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Validation:
    """Test a model on random 60/30/10 splits that keep each source on one side.

    The repeated splits show whether a result hangs on one training set (the paper's Figure 16),
    the learning curve whether more rows would help (Figure 15), and the lambda curve whether the
    penalty matters (Figure 14). Precisions and recalls from 0.7 to 0.95 are also asked for, and
    compared with those attained, and some labels are flipped to see what wrong ones cost.

    Parameters
    ----------
    dataset, settings
        As for `train`.
    suite : Validating, optional
        How many fits to make.
    output : path, optional
        A folder for `validation.json` and `report.html`. With it, an interrupted run carries on.
    seed : int, optional
        Fixes the splits. By default one is drawn, and stored.
    workers : Workers, optional
        Where the fits are made.
    overwrite : bool
        Whether to replace a result in `output`.

    Returns
    -------
    Validation
        The scores of the splits, and the curves.

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=300), seed=1)
    >>> dataset = trainkit.build(stable, simgen.inject(simgen.grid(), seed=1))
    >>> suite = trainkit.Validating(repeats=5, curve_repeats=1, sizes=2)
    >>> result = trainkit.validate(dataset, trainkit.Training(prevalence=0.5), suite, seed=1)
    >>> len(result.to_pandas()), result.scores["validation"].error.mean < 0.1
    (15, True)
    """
    if output is not None:
        check_folder(output, _VALIDATION_FILES, overwrite)
    dataset = dataset if isinstance(dataset, Dataset) else read_dataset(dataset)
    settings, suite = settings or Training(), suite or Validating()
    content = table.digest({n: c for n, c in dataset.rows.items() if c.dtype.kind in "fiub"})
    with resumable(output, [settings, suite, content], seed) as run:
        result = run_suite(dataset, settings, suite, run, workers)
        if output is not None:
            from trainkit.report.validation import write_validation_report

            with staged_folder(output, _VALIDATION_FILES, overwrite) as folder:
                write_json(folder / "validation.json", result)
                write_validation_report(folder / "report.html", result)
    return result
