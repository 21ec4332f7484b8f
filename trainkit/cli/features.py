"""The command that computes a catalogue's features."""

from pathlib import Path
from typing import Annotated, Any

import typer

import trainkit
from simgen.cli.common import Figures, Output, command
from simgen.io.settings import Reading
from trainkit.variability.settings import Quality

app = typer.Typer()


@command(app, "workers", "overwrite", main="columns flux_unit layout")
def features(
    catalogue: Annotated[
        Path,
        typer.Argument(
            help="Light curves: a table, a folder of tables, a TraP database or a VAST run."
        ),
    ],
    output: Output = Path("features.csv"),
    names: Annotated[
        str,
        typer.Option(
            "--features",
            metavar="A,B,...",
            help="Features beyond the paper's four, such as vs,m,robust_v,eta_peak; or all.",
        ),
    ] = "",
    clean: Annotated[
        bool, typer.Option("--clean", help="Drop bad epochs and divide out the others' gains.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(help="HTML page to write on the quality of the epochs.")
    ] = None,
    running: Annotated[
        Path | None, typer.Option(help="Table to write of eta and V after each measurement.")
    ] = None,
    *,
    reading: Reading,
    quality: Quality,
    **shared: Any,
) -> Figures:
    """Compute eta, V and other variability features for each source and band.

    The statistics are the raw ones unless --clean is given. Fluxes are written in Jy, in the format
    of the output's extension: .csv, .ecsv, .fits, .parquet, .h5, .vot, .mrt or .tex.

    Example: trainkit features survey.csv --clean --report epochs.html -o features.csv
    """
    written = trainkit.write_features(
        catalogue,
        output,
        names.lower().replace(",", " ").split(),
        clean=clean,
        report=report,
        running=running,
        quality=quality,
        reading=reading,
        **shared,
    )
    return {"rows": written.rows, **written}
