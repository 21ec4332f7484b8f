"""The command that compares surveys."""

from typing import Annotated, Any

import typer

import trainkit
from simgen.cli.common import Figures, Folder, command
from trainkit.settings import Planning

app = typer.Typer()


@command(app, "workers", "seed", "families", "overwrite")
def plan(
    surveys: Annotated[
        list[str],
        typer.Argument(help="Recipes with a [survey]: ztf, rubin, vast, meerkat or files."),
    ],
    mix: Annotated[str, typer.Option(metavar="RECIPE", help="Its [[mix]] is the population.")],
    output: Folder,
    settings: Planning,
    **shared: Any,
) -> Figures:
    """Compare surveys or cadences on one population: completeness and expected yield.

    Example: trainkit plan ztf rubin --mix sky.toml --cadences 1,7 -o plan
    """
    found = trainkit.plan(surveys, mix, settings, output=output, **shared)
    return found.summary() | {"report": output / "report.html"}
