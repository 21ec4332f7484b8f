"""Commands that measure what a search misses, and how far a model can be trusted."""

import os
from collections.abc import Iterable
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
_SEARCH_DEFAULTS = parts.FOR_A_SEARCH | {
    "injections": "20000, or half the sources if that is more",
    "stable": "a tenth of the injections",
    "maps": True,
}


def _files_of(names: Iterable[str]) -> list[str]:
    """Put the files of light curves in place of each name that is a campaign's folder."""
    files = []
    for name in names:
        # Path.is_file raises on an argument that is too long to be a name.
        is_campaign = os.path.isfile(f"{name}/campaign.json")  # noqa: PTH113
        files += [f"{name}/variables.h5", f"{name}/stable.h5"] if is_campaign else [name]
    return files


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
        recorded = any(name.lower().endswith(_CURVES) for name in _files_of(args))
        mode = "light curves" if recorded else "injections"
        mode = next((_MODES[flag] for flag in _MODES if flag in typed), mode)
        others = set().union(*USED.values()) - USED[mode]
        for option in self.params:
            option.hidden = option.name in others  # type: ignore[attr-defined]
            if mode == "search" and option.name in _SEARCH_DEFAULTS:
                usual = option.help.partition("[default")[0]  # type: ignore[attr-defined]
                option.help = f"{usual}[default: {_SEARCH_DEFAULTS[option.name]}]"  # type: ignore[attr-defined]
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
            help="A recipe (by default the paper's survey), light curves with their truth, or a "
            "folder from `simgen campaign`.",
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
    truth: Annotated[
        Path | None,
        typer.Option(
            help="What another pipeline was given: peak (Jy), and source_id or ra and dec; "
            "optionally family, rms and image."
        ),
    ] = None,
    detections: Annotated[
        Path | None,
        typer.Option(
            help="What it found: a table, or a folder of one named for each image. It is matched "
            "by source_id; if both tables have positions, give --radius or --id-column."
        ),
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
    CURVES.h5, this lists that mode's options. For a search it also gives the share of sources that
    vary (fractions.csv) and the rate of transients (maps.csv).

    Example: trainkit completeness -o now --baseline before/completeness.json
    Example: trainkit completeness --truth in.csv --detections out.csv --reference-rms 0.02 -o now
    Example: trainkit completeness --search search --found 0 -o limits
    """
    names = _files_of(inputs or ())
    curves = [name for name in names if name.lower().endswith(_CURVES)]
    recipes = [name for name in names if name not in curves]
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
    rates = output / "maps.csv" if any(one.rate for one in result.maps) else None
    fractions = output / "fractions.csv" if result.fractions else None
    files = {"fractions_by_flux": fractions, "rates": rates, "report": output / "report.html"}
    return result.summary() | files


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
