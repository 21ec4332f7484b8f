"""The share of sources that vary by more than some rms, against flux.

In each bin, fraction = (candidates - false discoveries) / (sources x efficiency). The efficiency is
the number of candidates expected above the limit for each source whose true rms is above it. It
depends on how the variables' rms are distributed, so that is fitted to the candidates.
"""

from typing import Any

import numpy as np
from scipy.special import ndtri

from simgen import table
from simgen.core.results import plain
from simgen.core.seeds import stream
from simgen.table import Array, Table
from trainkit.evaluation.binomial import CONFIDENCE, binomial_interval
from trainkit.recovery.results import Fraction
from trainkit.recovery.tally import EDGES
from trainkit.searching.labels import UNVETTED, VARIABLE
from trainkit.searching.ranking import status_of

_CLASSES = 2 ** (np.arange(-5, 7) / 3)  # The edges of the classes of rms, over the limit.
_LARGE = np.r_[False, _CLASSES >= 1]
_LEAST_COMPLETE = 0.5
_DRAWS, _STEPS = 50, 60
_PRIOR = 2.0  # Sources, spread evenly over the classes, that are added to the candidates.


def variable_fractions(ranked: Table, made: Table, min_rms: float, seed: int) -> dict[str, Any]:
    """Give the `fractions` by flux, and the `overall_fraction`, from a list and its injections."""
    sources, size = _each_once(ranked), len(_LARGE)
    if table.length(sources) == 0:
        return {}
    made = table.take(made, made["detected"] & np.isin(made["group"], sources["group"]))
    ours, theirs = (EDGES.searchsorted(x) for x in (sources["median_flux"], made["host_flux"]))
    bins, place = np.unique(ours, return_inverse=True)
    theirs = bins[:-1].searchsorted(theirs)
    sizes = made["true_rms"], _measured_rms(made), _measured_rms(sources)
    true, measured, own = (_CLASSES.searchsorted(rms / min_rms) for rms in sizes)
    # A variable that is flagged is still counted, if that suspect is among those that are vetted.
    flagged = sources["flagged"] & _LARGE[own]
    vetted = np.sum(flagged & sources["vetted"]) / max(flagged.sum(), 1)
    chance = np.maximum(made["selected"], made["lenient_selected"] * vetted)
    recovered, (missed, found) = np.zeros((len(bins), size, size)), np.zeros((2, len(bins), size))
    np.add.at(recovered, (theirs, true, measured), chance)
    np.add.at(missed, (theirs, true), 1 - chance)
    np.add.at(found, (place, own), (sources["status"] == "candidate") * (1 - sources["false"]))
    rng, counts = stream(seed, "fractions"), (found, recovered, missed)
    draws = [counts, *([*map(rng.gamma, counts)] for _ in range(_DRAWS))]  # A Bayesian bootstrap.
    (completeness, *_), efficiency = np.stack([_efficiency(*one) for one in draws], axis=1)

    counted = (sources["status"] == "candidate") & _LARGE[own]
    marks = {"sources": place >= 0, "suspects": sources["flagged"] & ~sources["vetted"]}
    marks |= {"candidates": counted, "false": counted * sources["false"]}
    # Without injections on both sides of the limit, nothing is known of what crosses it.
    filled = (completeness >= _LEAST_COMPLETE) & np.isin(_LARGE.argmax() - np.arange(2), true).all()
    filled &= np.bincount(place, ~marks["suspects"]) > 0

    def together(rows: Array) -> Fraction:
        inside = np.isin(place, rows)
        line = {name: column[inside].sum() for name, column in marks.items()}
        line |= {"flux_from": EDGES[bins[rows[0]] - 1], "flux_to": EDGES[bins[rows[-1]]]}
        line["completeness"] = completeness[place[inside]].mean()
        if filled[rows].all():
            weights = found[rows] @ _LARGE + 0.5  # A bin with no candidate still counts.
            each = 1 / np.average(1 / efficiency[:, rows].clip(1e-3), 1, weights)
            line |= _corrected(line, each[0], each.std())
        return Fraction(**plain(line))

    overall = together(np.flatnonzero(filled)) if filled.any() else None
    return {"fractions": [*map(together, np.c_[: len(bins)])], "overall_fraction": overall}


def _each_once(ranked: Table) -> Table:
    """Keep one row of each source with S/N > 1, and add its chance of being a `false` one."""
    label = ranked.get("label", np.full(table.length(ranked), UNVETTED))
    flagged = status_of(ranked.get("blind_score", ranked["score"])) == "suspect"
    # Of the n sources with the lowest q-values, n q are expected to be false.
    order, false = np.argsort(ranked["p_value"]), np.empty(len(label))
    false[order] = np.diff(ranked["q_value"][order] * np.arange(1, len(order) + 1), prepend=0)
    false = np.where(label == VARIABLE, 0, false.clip(0, 1))
    # Of twins take the best measured, since the highest in the list has had more chances.
    order = np.lexsort((-ranked["median_snr"], -ranked["points"], label == UNVETTED))
    once = order[np.unique(ranked["on_sky"][order], return_index=True)[1]]
    once = once[np.isfinite(ranked["score"][once]) & (ranked["median_snr"][once] > 1)]
    marks = {"false": false, "flagged": flagged, "vetted": label != UNVETTED}
    return table.take(ranked | marks, once)


def _measured_rms(judged: Table) -> Array:
    """Give the excess rms. A source that comes or goes has none, and is above any limit."""
    return np.where(np.isnan(judged["amplitude"]), np.inf, judged["excess_rms"])


def _efficiency(found: Array, recovered: Array, missed: Array) -> tuple[Array, Array]:
    """Give each flux bin's completeness and efficiency, for variables with rms above the limit.

    Completeness is the share of them that are counted; efficiency also adds those below the limit
    that noise lifts above it.

    The axes of the counts are the bin of flux, the class of true rms, and that of measured rms.
    The classes' shares are taken to be the same at all fluxes, and are fitted by
    expectation-maximisation, with each bin's number of variables left free.
    """
    injected, response = recovered.sum(axis=2) + missed, np.zeros(recovered.shape)
    for row in range(len(found)):  # Bright bins have few hosts, so each leans on the one below.
        response[row] = (recovered[row] + response[row - 1]) / (injected[row, :, np.newaxis] + 1)
    chance, tried = response.sum(axis=2), injected.any(axis=0)
    shares = prior = tried / max(tried.sum(), 1)
    for _ in range(_STEPS):
        explained = shares * np.einsum("ftm,fm->t", response, found / (shares @ response + 1e-12))
        variables = found.sum(axis=1) / (chance @ shares + 1e-12)
        shares = (explained + _PRIOR * prior) / (variables @ chance + _PRIOR)
        shares /= shares.sum() or 1
    counted = response @ _LARGE * shares / (shares @ _LARGE or 1)
    return counted @ _LARGE, counted.sum(axis=1)


def _corrected(counts: dict[str, Any], efficiency: float, error: float) -> dict[str, float]:
    """Give (candidates - false) / ((sources - suspects) x efficiency), and its 95% interval.

    The interval is binomial, widened by the efficiency's `error`. A q-value is an upper bound, so
    its top takes no discovery to be false.
    """
    found, sources = counts["candidates"], counts["sources"] - counts["suspects"]
    value = (found - counts["false"]) / sources / efficiency
    low, high = binomial_interval([round(found - counts["false"]), found], sources)
    ends = np.array([low[0], high[1]]) / efficiency
    below, above = np.hypot(ends - value, ndtri((1 + CONFIDENCE) / 2) * error / efficiency * ends)
    estimate = np.clip([value, min(value, 1) - below, value + above], 0, 1)
    return dict(zip(("fraction", "low", "high"), estimate, strict=True))
