"""The command that names a survey's variables."""

from pathlib import Path
from typing import Annotated, Any

import typer

from simgen.cli.common import Figures, Folder, command
from simgen.io.settings import Reading
from trainkit.settings import Classifying

app = typer.Typer()


@command(
    app,
    "workers",
    "seed",
    "families",
    "overwrite",
    main="classes mix prior columns flux_unit layout",
)
def classify(
    catalogue: Annotated[Path, typer.Argument(help="Light curves, or the folder of a search.")],
    output: Folder,
    settings: Classifying,
    labels: Annotated[
        Path | None, typer.Option(help="Sources of known class: source_id, field, class.")
    ] = None,
    *,
    reading: Reading,
    **shared: Any,
) -> Figures:
    """Give every source a probability for each class. No labels are needed.

    It simulates each class as this survey would see it, trains on those, and writes classes.csv,
    report.html, the set and the model. Of a search it classifies the candidates and suspects, and
    the duplicates of those.

    Example: trainkit classify lightcurves.parquet -o classes
    """
    from trainkit.workflows.classify import classify

    named = classify(catalogue, settings, output=output, labels=labels, reading=reading, **shared)
    files = {"table": "classes.csv", "report": "report.html", "vetting": "vetting.html"}
    return named.summary() | {k: output / n for k, n in files.items() if (output / n).exists()}
