"""Commands that build a set, train on it, and apply the result."""

from pathlib import Path
from typing import Annotated, Any

import typer

import trainkit
from simgen.cli.common import Figures, Folder, Output, command
from simgen.core.errors import InputError
from simgen.core.settings_base import refuse_changes
from simgen.io.settings import Reading
from simgen.stamps.settings import StampReading
from trainkit.settings import Splits, Training
from trainkit.variability.settings import Quality

app = typer.Typer()

SetFile = Annotated[Path, typer.Argument(help="File from `trainkit build`.")]
ModelFolder = Annotated[Path, typer.Argument(help="Folder from `trainkit train`.")]


@command(app, "workers", "overwrite", main="columns flux_unit labels")
def build(
    output: Output,
    reading: Reading,
    stamp_reading: StampReading,
    quality: Quality,
    stable: Annotated[
        list[str] | None, typer.Option(help="Catalogue of stable sources; repeats, takes globs.")
    ] = None,
    variable: Annotated[
        list[str] | None, typer.Option(help="Catalogue of variables; repeats, takes globs.")
    ] = None,
    stamps: Annotated[
        list[str] | None,
        typer.Option(help="Labelled stamps, in place of catalogues; repeats, takes globs."),
    ] = None,
    features: Annotated[str, typer.Option(help="Features to add to the paper's four.")] = "",
    clean: Annotated[
        bool, typer.Option(help="Drop bad epochs and divide out the others' gains.")
    ] = True,
    **shared: Any,
) -> Figures:
    """Label stable and variable sources, and join them into one HDF5 set.

    Your whole survey can be the stable class, with variables from `simgen inject --into` it. Each
    of the `checks` is an AUC for telling the classes apart by other than variability: 0.5 is ideal.

    Example: trainkit build --stable survey.parquet --variable variables.h5 -o set.h5
    """
    if stamps:
        refuse_changes(reading, vars(reading).keys() - {"date_order"}, "on stamps")
        refuse_changes(quality, vars(quality), "on stamps")
        if stable or variable or features:
            raise InputError("--stamps can't be joined with --stable, --variable or --features.")
        return trainkit.write_stamp_set(output, stamps, reading=stamp_reading, **shared)
    refuse_changes(stamp_reading, ["labels", "channels"], "without --stamps")
    return trainkit.write_build(
        output,
        stable or [],
        variable or [],
        features=features.replace(",", " ").split(),
        clean=clean,
        quality=quality,
        reading=reading,
        **shared,
    )


@command(app, "seed", "overwrite", main="validation_share test_share prevalence")
def export(dataset: SetFile, output: Output, splits: Splits, **shared: Any) -> Figures:
    """Write a set's light curves or stamps as arrays for another model: npz, Parquet or HDF5.

    Example: trainkit export set.h5 --seed 1 -o set.npz
    """
    return trainkit.export(dataset, output, splits, **shared)


@command(
    app,
    "workers",
    "seed",
    "overwrite",
    main="model features target prevalence precision recall false_positive_rate folds",
)
def train(dataset: SetFile, output: Folder, settings: Training, **shared: Any) -> Figures:
    """Fit a model, and write it with metrics.json and report.html.

    The default cut is where a source is more likely variable than not, which few in a real survey
    are. --false-positive-rate 0.01 lists its top 1%. Then use `trainkit apply`.

    Example: trainkit train set.h5 --false-positive-rate 0.01 -o model
    """
    trained = trainkit.train(dataset, settings, output=output, **shared)
    return trained.summary() | {"report": output / "report.html"}


@command(app, "workers", "overwrite")
def refit(model: ModelFolder, output: Folder, **shared: Any) -> Figures:
    """Train a model again from what it stored, after a change of scikit-learn.

    Example: trainkit refit model -o refitted
    """
    return trainkit.refit(model, output=output, **shared).summary()


@command(app, "workers", "overwrite", main="labels")
def calibrate(
    model: ModelFolder,
    stamps: Annotated[list[str], typer.Argument(help="Your labelled stamps; takes globs.")],
    output: Folder,
    reading: StampReading,
    false_positive_rate: Annotated[
        float | None,
        typer.Option(help="Share of bogus to let pass; by default 0.01, or more if they are few."),
    ] = None,
    **shared: Any,
) -> Figures:
    """Set a real/bogus model's cut on your own stamps, and give its rates on the sky.

    Example: trainkit calibrate model mine.npz --false-positive-rate 0.05 -o calibrated
    """
    calibrated = trainkit.calibrate(
        model, stamps, false_positive_rate, output=output, reading=reading, **shared
    )
    return {"output": output} | calibrated.summary()


@command(app, "workers", "overwrite", main="columns flux_unit layout")
def apply(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="Folder from `trainkit train` or `search`.")],
    catalogue: Annotated[
        list[str], typer.Argument(help="Curves, features or stamps; takes globs.")
    ],
    output: Output,
    reading: Reading,
    stamp_reading: StampReading,
    quality: Quality,
    all_rows: Annotated[bool, typer.Option("--all-rows", help="List stable rows too.")] = False,
    clean: Annotated[
        bool | None,
        typer.Option(
            help="Drop bad epochs and divide out the others' gains; by default as in training."
        ),
    ] = None,
    **shared: Any,
) -> Figures:
    """List a catalogue's candidates, best first, and then the rows that can't be judged.

    A search judges other curves of its survey with its own calibration, and lists them all.

    Example: trainkit apply model survey.parquet -o candidates.csv
    """
    if (model / "search.json").exists() or (model / "search.h5").exists():
        from trainkit.cli.search import apply_stored

        return apply_stored(context, model, catalogue, output, reading, **shared)
    return trainkit.write_candidates(
        output,
        model,
        catalogue,
        all_rows=all_rows,
        clean=clean,
        quality=quality,
        reading=reading,
        stamp_reading=stamp_reading,
        **shared,
    )


@command(app, "workers", "seed", "overwrite")
def run(
    recipe: Annotated[
        str, typer.Argument(help="A TOML file, or quickstart, rowlinson2019, wright2015, ...")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Folder to write into; by default the recipe's name."),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Folder of the files that it names.")] = None,
    **shared: Any,
) -> Figures:
    """Carry out a recipe, from simulation to report.

    Example: trainkit run quickstart -o quickstart
    """
    folder = output or Path(Path(recipe).stem)
    result = trainkit.run(recipe, folder, data=data, **shared)
    report = folder / "report.html"  # A simulated survey has none.
    return {**result.summary(), "report": report if report.exists() else None}
