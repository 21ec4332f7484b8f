"""Commands that measure what a search misses, and how far a model can be trusted."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer

import trainkit
from simgen.cli.common import Command, Figures, Folder, changes, command
from simgen.core.errors import InputError
from simgen.core.settings import Detection, Noise, Survey, Variability
from trainkit.cli.learning import SetFile
from trainkit.recovery import settings as parts
from trainkit.recovery.settings import NOT_DRAWN, RENAMED, USED
from trainkit.settings import Training, Validating

app = typer.Typer()

_CURVES = (".h5", ".hdf5")
_MODES = {"--search": "search", "--truth": "detections", "--detections": "detections"}


class _ByMode(Command):
    """Shows, in its help and its suggestions, only the options that suit the other arguments."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for clearer, name in RENAMED.items():
            option = next(one for one in self.params if one.name == name)
            option.opts.insert(0, "--" + clearer.replace("_", "-"))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Hide the options of the other modes, and then parse."""
        typed = {arg.partition("=")[0] for arg in args}
        mode = "light curves" if any(a.lower().endswith(_CURVES) for a in args) else "injections"
        mode = next((_MODES[flag] for flag in _MODES if flag in typed), mode)
        others = set().union(*USED.values()) - USED[mode]
        for option in self.params:
            option.hidden = option.name in others  # type: ignore[attr-defined]
        try:  # --search would take a following --help for its folder.
            return super().parse_args(ctx, ["--help"] if typed & {"--help", "-h"} else args)
        except Exception as error:
            if hasattr(error, "option_name") and hasattr(error, "possibilities"):
                shown = [flag for one in self.params if one.name not in others for flag in one.opts]
                error.possibilities = get_close_matches(error.option_name, shown)
            raise


@command(app, "workers", "seed", "families", "overwrite", omit=("fields", *NOT_DRAWN), cls=_ByMode)
def completeness(
    context: typer.Context,
    output: Folder,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RECIPE] [CURVES.h5]...",
            help="A recipe (by default the paper's survey), or light curves with their truth.",
        ),
    ] = None,
    search: Annotated[
        Path | None,
        typer.Option(help="Folder from `trainkit search`: try that search on its own survey."),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="Select by a model: its folder.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier completeness.json; exit 1 if this run is worse.")
    ] = None,
    truth: Annotated[Path | None, typer.Option(help="What another pipeline was given.")] = None,
    detections: Annotated[
        Path | None, typer.Option(help="What it found: a table, or a folder of one per image.")
    ] = None,
    *,
    matching: parts.Matching,
    check: parts.Check,
    binning: parts.Binning,
    sampling: parts.Sampling,
    selecting: parts.Selecting,
    mapped: parts.Mapped,
    survey: Survey,
    noise: Noise,
    detection: Detection,
    variability: Variability,
    **shared: Any,
) -> Figures:
    """Measure the recovered fraction against SNR, and test it against a baseline.

    By default the survey is simulated, and options override its recipe. With --search, --truth or
    CURVES.h5, this lists that mode's options. A search's defaults are 20,000 variables, 2 steps,
    and maps of 7 levels with 100 injections a cell.

    Example: trainkit completeness -o now --baseline before/completeness.json

    Example: trainkit completeness --search search -o limits
    """
    curves = [name for name in inputs or () if name.lower().endswith(_CURVES)]
    recipes = [name for name in inputs or () if name not in curves]
    if len(recipes) > 1:
        raise InputError(f"give one recipe, not {' and '.join(recipes)}; light curves end in .h5.")
    tables = [matching, check, binning, sampling, selecting, mapped]
    tables += [survey, noise, detection, variability]
    result = trainkit.completeness(
        recipes[0] if recipes else None,
        search=search,
        curves=curves,
        truth=truth,
        detections=detections,
        model=model,
        baseline=baseline,
        output=output,
        **shared,
        **{key: value for part in tables for key, value in changes(context, part).items()},
    )
    return {"report": output / "report.html"} | result.summary()


@command(
    app,
    "workers",
    "seed",
    "overwrite",
    omit=("target", "folds", "test_share", "bogus_ratio"),
    main="model features prevalence repeats",
)
def validate(
    dataset: SetFile, output: Folder, settings: Training, suite: Validating, **shared: Any
) -> Figures:
    """Test a model on grouped 60/30/10 splits: learning curve, lambda curve and repeats.

    Example: trainkit validate hybrid.h5 --model logistic -o validation
    """
    result = trainkit.validate(dataset, settings, suite, output=output, **shared)
    return result.summary() | {"report": output / "report.html"}
