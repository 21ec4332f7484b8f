"""Commands that simulate at the catalogue level."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import simgen
from simgen.cli.common import Figures, changes, command, refuse_unused
from simgen.core.errors import InputError
from simgen.core.settings import Detection, Grid, Noise, Population, Stable, Survey, Variability
from simgen.io.settings import Reading
from simgen.runtime.output import check_output, staged

if TYPE_CHECKING:
    from simgen.sources.survey import Observing
    from simgen.sources.truth import Truth

app = typer.Typer()

_NOT_CADENCE = (
    "rms",
    "rms_spread",
    "bands",
    "spectral_index",
    "fields",
    "coverage",
    "coverage_spread",
    "footprint",
)

TruthOutput = Annotated[
    Path | None, typer.Option("--output", "-o", help="File to write; without it, only a summary.")
]
CurvesOutput = Annotated[
    Path, typer.Option("--output", "-o", help="File to write: .h5, or a table such as .csv.")
]
Figure = Annotated[Path | None, typer.Option(help="Also draw the shapes, as PNG, PDF or SVG.")]
Named = Annotated[
    str | None,
    typer.Option(
        "--survey",
        metavar="RECIPE",
        help="ztf, rubin, vast, meerkat or your own recipe: its epochs, noise and range of flux.",
    ),
]


def _fluxes_of_survey(kind: Any, typed: dict[str, Any]) -> dict[str, Any]:
    """Give the defaults of flux that suit the survey that --survey names, if it names one."""
    from simgen.sources.survey import fluxes_for

    return fluxes_for(typed["named"], kind) if "named" in typed and "peaks" not in typed else {}


@command(
    app,
    "families",
    "overwrite",
    omit=_NOT_CADENCE,
    defaults=partial(_fluxes_of_survey, Grid),
    main="types min_flux max_flux levels epochs cadence epoch_table",
)
def grid(
    context: typer.Context,
    settings: Grid,
    survey: Survey,
    output: TruthOutput = None,
    figure: Figure = None,
    named: Named = None,
    **shared: Any,
) -> Figures:
    """Make the truth table of a peak and quiescent flux grid.

    The families are flare, turn_on, turn_off, slow_rise, slow_fall, fred, gaussian and periodic.

    Example: simgen grid --types all -o grid.h5
    """
    survey = _observing(context, named, survey).survey
    truth = simgen.grid(settings, survey, families=shared["families"])
    return _deliver(truth, output, figure, shared["overwrite"])


@command(
    app,
    "seed",
    "families",
    "overwrite",
    omit=_NOT_CADENCE,
    defaults=partial(_fluxes_of_survey, Population),
    main="sources types mix min_flux max_flux epochs cadence",
)
def population(
    context: typer.Context,
    settings: Population,
    survey: Survey,
    output: TruthOutput = None,
    figure: Figure = None,
    named: Named = None,
    **shared: Any,
) -> Figures:
    """Draw a truth table of variables at random.

    Example: simgen population --sources 10000 --seed 1 -o population.h5
    Example: simgen population --survey ztf --mix sky.toml -o population.h5
    """
    survey = _observing(context, named, survey).survey
    truth = simgen.population(settings, survey, seed=shared["seed"], families=shared["families"])
    return _deliver(truth, output, figure, shared["overwrite"])


def _observing(
    context: typer.Context, named: str | None, *given: Any, usual: Survey | None = None
) -> "Observing":
    """Give the survey of the recipe `named`, or else `usual`, with typed options laid over it."""
    from simgen.sources.survey import Observing

    base = simgen.read_survey(named) if named else Observing(usual or Survey())
    if named and context.params.get("epoch_table"):  # A log displaces the recipe's depths too.
        base = replace(base, survey=Survey())
    survey, *others = (changes(context, settings) for settings in given)
    noise, detection = others or ({}, {})
    return Observing(
        base.survey.changed(**survey),
        replace(base.noise, **noise),
        replace(base.detection, **detection),
    )


def _deliver(truth: "Truth", output: Path | None, figure: Path | None, overwrite: bool) -> Figures:
    if output:
        check_output(output, overwrite)
    if figure:
        if figure.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"{figure}: a figure's name must end in .png, .pdf or .svg.")
        with staged(figure, overwrite) as path:
            truth.plot().savefig(path, dpi=130)
    if output:
        simgen.write_truth(truth, output, overwrite=overwrite)
    return truth.summary() | {"output": output, "figure": figure}


@command(
    app,
    "workers",
    "seed",
    "families",
    "overwrite",
    main="types mix min_amplitude max_amplitude rms threshold flux_unit",
)
def inject(
    context: typer.Context,
    output: CurvesOutput,
    truth: Annotated[
        Path | None, typer.Argument(help="From `simgen grid` or `population`, or your own table.")
    ] = None,
    into: Annotated[
        Path | None, typer.Option(metavar="CATALOGUE", help="Inject into these real light curves.")
    ] = None,
    realisations: Annotated[int, typer.Option(help="Copies of each curve, or of each host.")] = 1,
    *,
    named: Named = None,
    survey: Survey,
    noise: Noise,
    detection: Detection,
    variability: Variability,
    reading: Reading,
    **shared: Any,
) -> Figures:
    """Observe a truth table as a pipeline would, or add variability to real light curves.

    A truth table is observed on the epochs that it was made for, unless options change them.
    With --into, the catalogue sets the epochs, noise and rules, and no truth table is needed:
    variability is drawn for each source, by --mix or by --types.

    Example: simgen inject grid.h5 --realisations 100 --seed 1 -o curves.h5
    Example: simgen inject --into survey.parquet --realisations 5 -o curves.h5
    """
    families = shared.pop("families")
    table = simgen.read_truth(truth, families) if truth else None
    if into:
        refuse_unused(context, [reading] if truth else [reading, variability], "with --into")
        if named:
            raise InputError("--survey has no effect with --into; leave it out.")
        given = table or variability
        return simgen.write_injection_into(
            output, into, given, realisations, reading=reading, families=families, **shared
        )
    if not table:
        raise InputError("give a truth table, such as grid.h5, or --into CATALOGUE.")
    refuse_unused(context, [survey, noise, detection], "without --into")
    observing = _observing(context, named, survey, noise, detection, usual=table.survey)
    return simgen.write_injection(output, table, realisations, **vars(observing), **shared)


@command(
    app,
    "workers",
    "seed",
    "overwrite",
    defaults=partial(_fluxes_of_survey, Stable),
    main="sources min_flux max_flux epochs cadence rms threshold",
)
def stable(
    context: typer.Context,
    output: CurvesOutput,
    like: Annotated[
        Path | None, typer.Option(metavar="CATALOGUE", help="Fit the population to this catalogue.")
    ] = None,
    *,
    named: Named = None,
    settings: Stable,
    survey: Survey,
    noise: Noise,
    detection: Detection,
    reading: Reading,
    **shared: Any,
) -> Figures:
    """Observe a population of constant sources, for use where you have no catalogue.

    With --like, the fluxes, depth and noise are fitted to light curves or a table of features;
    `simgen info` then shows the fitted settings.

    Example: simgen stable --sources 25000 --seed 1 -o stable.h5
    Example: simgen stable --like features.csv -o stable.h5
    """
    if like:
        refuse_unused(context, [reading], "with --like", also=["sources"])
        if named:
            raise InputError("--survey has no effect with --like; leave it out.")
    else:
        refuse_unused(context, [settings, survey, noise, detection], "without --like")
    observing = _observing(context, named, survey, noise, detection)
    return simgen.write_stable(
        output, settings, like=like, reading=reading, **vars(observing), **shared
    )


@command(app)
def info(
    file: Annotated[Path, typer.Argument(help="Any HDF5 or JSON file of ours, or a model folder.")],
) -> Figures:
    """Say what a file holds and how it was made.

    Example: simgen info curves.h5
    """
    return simgen.info(file)
