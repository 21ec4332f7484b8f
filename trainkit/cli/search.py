"""The command that searches a real survey."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from simgen.cli.common import Figures, Folder, changes, command, refuse_unused
from simgen.core.errors import InputError
from simgen.core.settings import Variability
from simgen.io.settings import Reading
from trainkit.searching.settings import Search
from trainkit.variability.settings import Quality

app = typer.Typer()


@dataclass(frozen=True, kw_only=True)
class _Injected(Variability):
    """The variables that are injected to test the search. --min-amplitude is not theirs."""

    min_amplitude: float = field(default=Variability.min_amplitude, init=False)


@command(app, "workers", "seed", "overwrite", main="fdr top kind columns flux_unit layout")
def search(
    context: typer.Context,
    output: Folder,
    catalogue: Annotated[
        list[str] | None,
        typer.Argument(help="Light curves; takes globs. A folder of Parquet is streamed."),
    ] = None,
    update: Annotated[
        Path | None,
        typer.Option(help="An earlier search to add the rows to. Its settings are the defaults."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(help="Vetted sources: source_id, field, label. IDs alone are variables."),
    ] = None,
    known: Annotated[
        Path | None, typer.Option(help="Table of known sources, to be marked: ra, dec, name.")
    ] = None,
    *,
    settings: Search,
    reading: Reading,
    quality: Quality,
    variability: _Injected,
    **shared: Any,
) -> Figures:
    """Find a survey's variables, at a stated false discovery rate. No labels are needed.

    It corrects each image, tests every source for each kind of change against the survey's own
    steady sources, and writes candidates.csv and report.html.

    Example: trainkit search lightcurves.parquet -o search
    """
    from trainkit.workflows.search import search

    used = {"search": settings, "variability": variability, "quality": quality, "reading": reading}
    options: dict[str, Any] = used if update is None else _over_the_stored(context, update, used)
    found = search(
        catalogue or (),
        options.pop("search"),
        output=output,
        update=update,
        labels=labels,
        known=known,
        **shared,
        **options,
    )
    files = {"ranking": output / "candidates.csv", "report": output / "report.html"}
    files |= {"changes": output / "changes.csv"} if update else {}
    return found.summary() | files


def apply_stored(
    context: typer.Context,
    folder: Path,
    catalogue: list[str],
    output: Path,
    reading: Reading,
    **shared: Any,
) -> Figures:
    """Do what `trainkit apply` does with the folder of a search."""
    from trainkit.workflows.search import apply_search

    refuse_unused(context, [reading], "with a search")
    if context.params["clean"] is not None:
        raise InputError("--clean has no effect with a search; leave it out.")
    options = _over_the_stored(context, folder, {"reading": reading})
    return apply_search(folder, catalogue, output=output, **shared, **options).attrs


def _over_the_stored(context: typer.Context, folder: Path, used: dict[str, Any]) -> dict[str, Any]:
    """Change a stored search's settings by the options that were typed; None where none were."""
    from trainkit.searching.found import SearchRecipe
    from trainkit.searching.storage.folder import read_summary

    stored, merged = SearchRecipe.of(read_summary(folder)), dict.fromkeys(used)
    for name, settings in used.items():
        if typed := changes(context, settings):
            if typed.keys() & {"fdr", "top"}:  # Either takes the place of the other.
                typed |= {"fdr": settings.fdr, "top": settings.top}
            merged[name] = replace(getattr(stored, name) or settings, **typed)
    return merged
