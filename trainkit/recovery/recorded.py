"""Recovery in light curves that were made earlier, and whose sources carry their truth."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import medians
from simgen.io.curves import read_curves
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers
from simgen.table import Array, Table
from trainkit.catalogues import name_of
from trainkit.feature_table import assessed, cleaned, map_curves, outline
from trainkit.quality.epochs import EpochQuality
from trainkit.recovery.engine import Judge
from trainkit.recovery.results import STABLE, Definitions
from trainkit.recovery.tally import Tally
from trainkit.variability.settings import Cleaning

Recorded = LightCurves | PathLike

_SAMPLE = 10_000
_TRUTH = {"family", "peak", "quiescent"}


def typical_rms(rms: Array) -> float | None:
    """Give the median of the values that are above zero, if there are any."""
    return float(np.median(rms[rms > 0])) if np.any(rms > 0) else None


def recorded_rms(curves: Recorded) -> float | None:
    """Give the median rms of the curves' images, or else that at their sources, or their error."""
    if rms := typical_rms(outline(curves).epochs.get("rms", np.empty(0))):
        return rms
    if not isinstance(curves, LightCurves):
        curves = read_curves(curves, slice(_SAMPLE))
    measured = curves.select(slice(_SAMPLE)).measurements
    return typical_rms(measured.get("local_rms", measured["flux_err"]))


def true_snr(truth: Table, definitions: Definitions) -> Array:
    """Give peak / rms, or (peak - quiescent) / rms for a variable if SNR means amplitude."""
    flux = truth["peak"]
    if definitions.snr == "amplitude":
        flux = np.where(truth["family"] == STABLE, flux, flux - truth["quiescent"])
    return flux / definitions.reference_rms


def tally_curves(
    inputs: Sequence[LightCurves | Path],
    definitions: Definitions,
    judge: Judge,
    workers: Workers | None,
) -> Tally:
    """Count the sources of some light curves that reach each stage, by family and SNR.

    Curves without truth, such as the real sources of a campaign into images, are taken to be
    constant at their median flux, and count towards the false positives.
    """
    if not any(outline(curves).sources.keys() >= _TRUTH for curves in inputs):
        raise InputError(
            f"{name_of(inputs[0])} holds no truth; add the light curves of what was injected, as "
            "`simgen inject` or `simgen campaign` writes them, or give `truth` and `detections`."
        )

    def outcomes(epochs: EpochQuality | None, curves: LightCurves) -> tuple[Array, Array, Table]:
        truth, reached = curves.sources, judge.outcomes(curves, cleaned(curves, epochs))
        if _TRUTH - truth.keys():
            flux = medians(curves.measurements["flux"], curves.offsets)
            truth = {"family": np.full(len(flux), STABLE), "peak": flux, "quiescent": flux}
            del reached["detected"]  # Those that were missed are unknown.
        return truth["family"], true_snr(truth, definitions), reached

    tally, epochs = Tally(definitions.steps), None
    for given in inputs:
        if model := judge.model:
            model.check_policy(outline(given).policy, name_of(given))
            epochs = assessed(given, Cleaning.recorded(model.meta), workers)
        for part in map_curves(partial(outcomes, epochs), given, workers, "counting"):
            tally.add(*part)
    return tally
