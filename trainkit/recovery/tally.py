"""How far each injected source got, counted in bins of SNR or of what else it was given."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import medians
from simgen.io.curves import read_curves
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers
from simgen.table import Array, Table
from trainkit.catalogues import name_of
from trainkit.evaluation.binomial import binomial_interval, crossing
from trainkit.feature_table import assessed, cleaned, map_curves, outline
from trainkit.quality.epochs import EpochQuality
from trainkit.recovery.engine import Judge
from trainkit.recovery.results import (
    POOLED,
    STABLE,
    STAGES,
    Axis,
    Curve,
    Definitions,
    Estimate,
    Profile,
    Stage,
)
from trainkit.recovery.settings import LEAST_SNR, MOST_SNR
from trainkit.variability.settings import Cleaning

EDGES = np.array([float(f"{lead}e{power}") for power in range(-15, 10) for lead in (1, 2, 5)])
"""Bin edges at 1, 2 and 5 times each power of ten, for every quantity but SNR."""

_PROFILED: dict[Axis, str] = {
    "flux": "host_flux",
    "amplitude": "true_amplitude",
    "excess_rms": "true_rms",
    "timescale": "true_timescale",
}
Recorded = LightCurves | PathLike

_SAMPLE = 10_000
_TRUTH = {"family", "peak", "quiescent"}


def bin_of(snr: Array, steps: int) -> Array:
    """Give the number k of the bin that holds each SNR; it is centred on 2^(k / steps)."""
    return np.rint(steps * np.log2(np.clip(snr, LEAST_SNR, MOST_SNR))).astype(int)


def bins_between(low: float, high: float, steps: int) -> Array:
    """Give the numbers of the bins from that of one SNR to that of another."""
    first, last = bin_of(np.array([low, high]), steps).tolist()
    return np.arange(first, last + 1)


@dataclass
class Tally:
    """Counts of the sources injected and recovered, by family and bin of SNR."""

    steps: int
    families: dict[str, Table] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)

    def add(self, family: Array, snr: Array, counts: Table, each: int = 1) -> None:
        """Add the counts at each stage, for rows that stand for `each` sources at one SNR."""
        counts = {"injected": np.full(len(snr), each)} | counts
        usable = (snr > 0) & (snr < np.inf)
        if not usable.all():
            self.skipped["no true flux above zero"] += int(counts["injected"][~usable].sum())
            family, snr, counts = family[usable], snr[usable], table.take(counts, usable)
        names, code = table.factorise(family)
        bins = bins_between(LEAST_SNR, MOST_SNR, self.steps)
        cell = code * len(bins) + bin_of(snr, self.steps) - bins[0]
        totals = {
            name: np.bincount(cell, values, len(names) * len(bins)).reshape(-1, len(bins))
            for name, values in (counts | {"log_snr": counts["injected"] * np.log(snr)}).items()
        }
        for row in np.argsort(np.unique(code, return_index=True)[1]):
            self._add_totals(str(names[row]), table.take(totals, row))

    def curves(self) -> tuple[list[Curve], list[Curve]]:
        """Give the curves of completeness, and those of false positives."""
        variable = {name: totals for name, totals in self.families.items() if name != STABLE}
        pooled = Tally(self.steps)
        for totals in variable.values() if len(variable) > 1 else ():
            pooled._add_totals(POOLED, totals)
        made = [
            self._curve(family, stage, totals)
            for stage in STAGES
            for family, totals in (pooled.families | self.families).items()
            if stage in totals
        ]
        false = [curve for curve in made if curve.family == STABLE and curve.stage != "detected"]
        return [curve for curve in made if curve not in false], false

    def _add_totals(self, family: str, totals: Table) -> None:
        # A stage that some of the input lacks can't be counted against all that was injected.
        earlier = self.families.get(family, dict.fromkeys(totals, np.zeros(1)))
        self.families[family] = {k: earlier[k] + v for k, v in totals.items() if k in earlier}

    def _curve(self, family: str, stage: Stage, totals: Table) -> Curve:
        filled = totals["injected"] > 0
        snr = np.exp(totals["log_snr"][filled] / totals["injected"][filled])
        counts = {name: values[filled].astype(int) for name, values in totals.items()}
        recovered, injected = counts[stage], counts["injected"]
        k, n = recovered.sum(), injected.sum()
        return Curve(
            family=family,
            stage=stage,
            bins=bins_between(LEAST_SNR, MOST_SNR, self.steps)[filled].tolist(),
            snr=_rounded(snr),
            **_shares(recovered, injected),
            known=counts["known"].tolist() if stage == "new" and "known" in counts else None,
            lenient=counts[lenient].tolist() if (lenient := f"lenient_{stage}") in counts else None,
            overall=_estimate(k / n, *map(float, binomial_interval(k, n))),
            snr50=_estimate(*crossing(snr, recovered, injected, 0.5)),
            snr90=_estimate(*crossing(snr, recovered, injected, 0.9)),
        )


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


def profiles(made: Table) -> Iterator[Profile]:
    """Give each family's selected share, in bins of flux, amplitude, rms and time scale."""
    names = np.unique(made["family"]).tolist()
    for family in [POOLED] * (len(names) > 1) + names:
        own = made if family == POOLED else table.take(made, made["family"] == family)
        for axis, column in _PROFILED.items():
            value = own[column] * (1 + 1e-9)  # One that is meant to lie on an edge lies above it.
            if (inside := (value > EDGES[0]) & (value < EDGES[-1])).any():
                bins, code = np.unique(EDGES.searchsorted(value[inside]), return_inverse=True)
                recovered = np.bincount(code, own["selected"][inside]).astype(int)
                start, stop = EDGES[bins - 1].tolist(), EDGES[bins].tolist()
                shares = _shares(recovered, np.bincount(code))
                yield Profile(family=family, axis=axis, start=start, stop=stop, **shares)


def _shares(recovered: Array, injected: Array) -> dict[str, Any]:
    low, high = map(_rounded, binomial_interval(recovered, injected))
    counts = {"injected": injected.tolist(), "recovered": recovered.tolist()}
    return counts | {"fraction": _rounded(recovered / injected), "low": low, "high": high}


def _rounded(values: Array) -> list[float]:
    """Keep the digits that can matter, so that a baseline is small enough to commit."""
    return [float(f"{value:.6g}") for value in values]


def _estimate(*values: float | None) -> Estimate:
    value, low, high = (None if v is None else float(f"{v:.6g}") for v in values)
    return Estimate(value=value, low=low, high=high)
