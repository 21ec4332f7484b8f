"""Verdicts on some sources, turned into a better order for the rest.

The log odds that a source would be called variable are a Gaussian process. Its mean falls with
the search's own rank, so a few verdicts bend that order and many can overturn it.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, special
from scipy.spatial import KDTree

from simgen import table
from simgen.pipeline.association import unit_vectors
from simgen.table import Array, Table
from trainkit.searching.labels import ARTEFACT, STABLE, VARIABLE
from trainkit.searching.ranking import STATUS_GAP, status_of
from trainkit.searching.settings import KINDS

MOST_VERDICTS = 2000
"""How many are learnt from: those on the sources that the search ranked highest."""

_SIGNED = (*(f"{kind}_sigma" for kind in KINDS), "eta_sigma", "max_sigma", "min_sigma")
_POSITIVE = (
    *("amplitude", "timescale", "v", "eta", "robust_eta", "von_neumann", "median_snr", "points"),
)
_FEWEST_LEADERS = 200
_SLOPE = 2.2  # In log odds for each e-fold in rank.
# How far each kind of likeness may move the log odds, as a variance.
_VARIANCES = {
    "any": 9.0,
    "lean": 4.0,
    "tests": 0.25,
    "kind": 1.0,
    "field": 1.0,
    "trend": 2.0,
    "trend of kind": 3.0,
    "shape": 3.0,
    "twin": 4.0,
}
_PENALTY = 2.0  # In log odds, for sharing an epoch or a period with one artefact.
_NEIGHBOURHOOD, _REACH = 4, 0.5  # Half way to the fourth nearest source.
_SAME_IMAGE, _SAME_PERIOD = 0.02, 0.01  # In days, and as a share.
_BLOCK = 2**21


def with_feedback(sources: Table) -> Table:
    """Re-rank the sources by the verdicts in `label`, by permuting their values of `score`.

    A suspect that is called variable becomes a candidate, and a candidate that is called stable or
    an artefact becomes a suspect. Within each status the variables lead, and those others come
    last. The search's own score is kept as `blind_score`.
    """
    blind, label = sources.get("blind_score", sources["score"]), sources["label"]
    tier = np.select([label == VARIABLE, np.isin(label, (STABLE, ARTEFACT))], [0, 2], 1)
    by_score = np.lexsort((sources["curve"], sources["input"], -blind))
    rank, status = np.argsort(by_score) + 1, status_of(blind)
    odds = -_SLOPE * np.log(rank)
    if len(taught := by_score[tier[by_score] != 1][:MOST_VERDICTS]):
        leaders = rank <= max(int(np.sum(blind > 0)), _FEWEST_LEADERS)
        odds = _learnt(sources, shapes(sources, leaders), odds, taught)
    promoted, rejected = (status == "suspect") & (tier == 0), (status == "candidate") & (tier == 2)
    moved = blind + STATUS_GAP * (promoted.astype(int) - rejected)
    status = status_of(moved)
    part = np.select(
        [status == name for name in ("candidate", "suspect", "not_selected")], [0, 1, 2], 3
    )
    score = np.empty(len(blind))
    score[np.lexsort((np.where(tier == 1, -odds, rank), tier, part))] = -np.sort(-moved)
    return sources | {"score": score, "blind_score": blind, "status": status}


def shapes(sources: Table, leaders: Array) -> Array:
    """Give each source's statistics, in standard deviations of the `leaders`, clipped to 3."""
    columns = [np.arcsinh(sources[name]) for name in _SIGNED if name in sources]
    columns += [np.log(np.where(sources[n] > 0, sources[n], np.nan)) for n in _POSITIVE]
    values = np.ma.masked_invalid(np.column_stack(columns))
    centre, spread = values[leaders].mean(axis=0), values[leaders].std(axis=0)
    return ((values - centre) / spread).filled(0).clip(-3, 3)


def _learnt(sources: Table, shape: Array, prior: Array, taught: Array) -> Array:
    """Give each source's log odds: `prior` + the process fitted to `taught` - any `_penalty`."""
    field = table.group_keys(*(sources[n] for n in ("input", "field") if n in sources))
    kind = table.factorise(sources["kind"])[1]
    classes = {"kind": kind, "field": field, "twin": sources["group"]}
    shape = shape / np.sqrt(shape.shape[1])
    size = np.sum(shape**2, axis=1)

    # The search favours large changes; this lets verdicts favour the most certain instead.
    lean = prior / _SLOPE + np.log(np.argsort(np.argsort(sources["p_value"], kind="stable")) + 1)
    tests = [sources.get(f"{kind}_sigma", 0 * prior) for kind in KINDS]
    tests = np.nan_to_num(np.column_stack(tests)).clip(0, 10)
    tests -= tests[taught].mean(axis=0)

    def covariance(rows: Array) -> Array:
        product = shape[rows] @ shape[taught].T
        distance = size[rows, None] + size[taught] - 2 * product
        likeness = {name: of[rows, None] == of[taught] for name, of in classes.items()}
        likeness |= {"trend": product, "shape": np.exp(-distance)}
        likeness["trend of kind"] = product * likeness["kind"]
        likeness["tests"] = tests[rows] @ tests[taught].T
        likeness["lean"] = np.outer(lean[rows], lean[taught])
        level = np.full(product.shape, _VARIANCES["any"])
        return sum((_VARIANCES[name] * one for name, one in likeness.items()), level)

    prior, label = prior - prior[taught].mean(), sources["label"][taught]
    weights = _weights(covariance(taught), prior[taught], label == VARIABLE)
    penalty = _penalty(sources, field, taught[label == ARTEFACT])
    blocks = np.array_split(np.arange(len(prior)), len(prior) * len(taught) // _BLOCK + 1)
    return prior + np.concatenate([covariance(b) @ weights - penalty(b) for b in blocks])


def _weights(covariance: Array, prior: Array, variable: Array) -> Array:
    """Find the w for which log odds of prior + covariance @ w best explain the verdicts.

    That is the mode of the Gaussian process under a logistic likelihood, by Newton's method.
    """
    weights = np.zeros(len(prior))
    for _ in range(50):
        shift = covariance @ weights
        chance = special.expit(prior + shift)
        # The floor damps the step where a verdict is a great surprise.
        noise = 1 / np.maximum(chance * (1 - chance), 0.02)
        target = shift + noise * (variable - chance)
        weights = linalg.solve(covariance + np.diag(noise), target, assume_a="pos")
        if np.abs(covariance @ weights - shift).max() < 0.01:
            break
    return weights


def _penalty(sources: Table, field: Array, artefacts: Array) -> Callable[[Array], Array]:
    """Give a function of rows: the log odds, 2 log2(1 + n), that each loses to the `artefacts`.

    n counts those with its event's image or its period, and half of those nearby. A bad image, a
    sidelobe or an alias makes many artefacts, whereas a real variable says nothing of its
    neighbours. So this only ever lowers a source.
    """
    blank, reach = np.full(len(field), np.nan), np.full(len(artefacts), np.nan)
    where = unit_vectors(sources.get("ra", blank), sources.get("dec", blank))
    placed, time, period = np.isfinite(where[:, 0]), sources["event_mjd"], sources["period"]
    if (own := placed[artefacts]).any():
        nearest = KDTree(where[placed]).query(where[artefacts[own]], [_NEIGHBOURHOOD + 1])
        reach[own] = _REACH * nearest[0][:, 0].clip(1e-6)
    # A survey that lasts an hour has images far closer than most do.
    moment = min(_SAME_IMAGE, (np.fmax.reduce(time) - np.fmin.reduce(time)) / 1000)

    def penalty(rows: Array) -> Array:
        epoch = np.abs(time[rows, None] - time[artefacts]) <= moment
        epoch &= field[rows, None] == field[artefacts]
        alias = np.abs(period[rows, None] - period[artefacts]) <= _SAME_PERIOD * period[artefacts]
        # A neighbour counts half, since most sources have one so near by chance.
        near = np.exp(-2 * (1 - where[rows] @ where[artefacts].T) / reach**2)
        return _PENALTY * np.log2(1 + np.sum(np.nan_to_num(near) / 2 + epoch + alias, axis=1))

    return penalty
