"""A search that is calibrated on one survey, and judges any curves on that survey's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from simgen.core.errors import InputError, unknown
from simgen.core.lightcurves import LightCurves
from simgen.table import Array, Table
from trainkit.searching.changes import shapes
from trainkit.searching.changes.absence import absences
from trainkit.searching.changes.tests import (
    BEYOND_SIGMA,
    DESCRIPTION,
    TESTS,
    ChangeTest,
    beyond_the_instrument,
    run_tests,
)
from trainkit.searching.flags.flag import FLAGS, Flag
from trainkit.searching.instrument.noise import Noise
from trainkit.searching.instrument.nulls import DESCRIBED_BY, Null, gaussian
from trainkit.searching.instrument.series import Series
from trainkit.searching.ranking import Ranking, merit
from trainkit.searching.settings import Search
from trainkit.variability.settings import Quality

Rule = ChangeTest | Flag

_USED_UP = ("flux", "free", "field", "best_band", "steady", "curved", "lasting", "smoothness")
_WIDTHS = (0.85, 2.5)  # The least and the most that a learnt null may have, in sigma.


@dataclass(frozen=True, eq=False)
class Searcher:
    """All that a search has learnt of a survey.

    Attributes
    ----------
    noise, learnt
        From a fair sample of its curves: their noise, and what each test needs besides.
    weights, nulls
        The tests in use, with their shares of a false alarm; and the nulls of those that have one.
    reasons, about, limits
        The flags in use, the tests that each doubts, and the limits of those that the survey shows.
    own
        The user's tests and flags. They are code, so they are never stored.
    """

    settings: Search
    quality: Quality | None
    noise: Noise
    learnt: dict[str, Table]
    weights: dict[str, float]
    reasons: dict[str, str]
    about: dict[str, tuple[str, ...]]
    nulls: dict[str, Null] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    ranking: Ranking = field(default_factory=lambda: Ranking.fit(np.zeros(0)))
    own: Sequence[Rule] = field(default=(), metadata={"stored": False})

    @classmethod
    def begin(
        cls,
        samples: Sequence[LightCurves],
        settings: Search,
        quality: Quality | None,
        own: Sequence[Rule],
    ) -> "Searcher":
        """Learn enough from some corrected batches to `measure` any other."""
        tests, flags = rules_in_use(settings, own)
        noise = Noise.fit(samples, settings)
        series = [noise.series(curves, settings) for curves in samples]
        learnt = {test.name: test.learn(series) for test in {*TESTS, *tests} if test.learn}
        asked = [test for test in tests if settings.kind in ("any", test.name)]
        weights = {test.name: test.weight * (test in asked) for test in tests}
        reasons = {flag.name: flag.reason for flag in flags}
        about, learnt = {flag.name: flag.about for flag in flags}, dict(sorted(learnt.items()))
        return cls(settings, quality, noise, learnt, weights, reasons, about, own=own)

    def series(self, curves: LightCurves, survey: Series | None = None) -> Series:
        """Prepare a corrected batch, or with its `survey`, other curves on the same images."""
        return replace(self.noise.series(curves, self.settings), learnt=self.learnt, real=survey)

    def measure(self, series: Series) -> Table:
        """Run the tests and the flags on each source."""
        self.require(self.own)
        tests, flags = rules_in_use(self.settings, self.own)
        sources, found = series.sources, run_tests(series, tests)
        sources.update(found)
        found |= {name: sources[name] for name in (*DESCRIBED_BY, "steady")}
        found |= {
            f"flag_{flag.name}": series.checked(flag.measure(series), flag.name) for flag in flags
        }
        size, found["beyond"] = series.once(shapes.excess_rms), series.once(beyond_the_instrument)
        rms = np.where(
            sources["steady"] & ~found["beyond"], sources["scatter"] * size["noise"], np.nan
        )
        found |= {"excess_rms": size["amplitude"], "rms": rms}
        found["lasting"] = series.once(shapes.lasting_share)
        found["smoothness"] = series.once(shapes.smoothness)
        absent = series.once(absences)
        found["judged"] = (sources["points"] > 1) | np.any(absent["sigma"] > -3, axis=0)
        return found | {"detected": np.isfinite(absent["mjd"][0]), "curved": sources["points"] > 1}

    def require(self, own: Sequence[Rule], without: Sequence[str] = ()) -> None:
        """Refuse to carry on without the user's tests and flags."""
        known = {rule.name for rule in (*own, *TESTS, *FLAGS)} | {*without}
        for name in sorted({*self.weights, *self.reasons} - known):
            raise InputError(
                f"the search has a test or flag of your own, '{name}', and code is never stored; "
                "in Python, give it to `read_search` among the `rules`."
            )

    def with_nulls(self, measured: Table) -> "Searcher":
        """Learn each test's null from the sources whose scatter an instrument could give."""
        usable = measured["steady"]
        described = {name: measured[name] for name in DESCRIBED_BY}
        nulls = {
            test.name: Null.fit(np.where(usable, measured[f"{test.name}_sigma"], np.nan), described)
            for test in rules_in_use(self.settings, self.own)[0]
            if test.calibrate
        }
        return replace(self, nulls=nulls)

    def test(self, measured: Table) -> Table:
        """Put each `NAME_sigma` on the scale of its null, and add the `p_value` of them all."""
        found, judged = {}, measured["judged"]
        for name in self.weights:
            sigma = measured[f"{name}_sigma"]
            if name in self.nulls:
                mean, width, freedom = self.nulls[name].expect(measured)
                sigma = (sigma - mean) / width.clip(*_WIDTHS)
                sigma = np.where(measured["curved"], gaussian(sigma.clip(-9), freedom), -np.inf)
            own = np.where((measured["kind"] == name) & measured["beyond"], BEYOND_SIGMA, -np.inf)
            found[f"{name}_sigma"] = np.maximum(sigma, own).clip(-3)
        found["p_value"] = _combined([*found.values()], [*self.weights.values()])
        found |= {name: measured[name] for name in (*DESCRIPTION, "excess_rms")}
        found = {name: np.where(judged, column, np.nan) for name, column in found.items()}
        # Two far points show that a source changed, but not that it repeats.
        unbounded = {name: c for name, c in measured.items() if name == "periodic_sigma"}
        found["kind"] = np.where(judged, measured["kind"], "")
        found["merit"] = merit(measured | found | unbounded, self.settings)
        return {name: column for name, column in measured.items() if name not in _USED_UP} | found

    def with_limits(self, tested: Table, changed: Array) -> "Searcher":
        """Learn the limits of the flags, from which of the survey's sources `changed`."""
        judged, limits = tested["judged"], {}
        sources = {name: tested[name][judged] for name in ("snr", "rms")}
        for flag in rules_in_use(self.settings, self.own)[1]:
            values = tested[f"flag_{flag.name}"][judged]
            told = sources | {"changed": changed[judged]}
            limits[flag.name] = 0.0 if values.dtype == bool else flag.limit(values, told)
        return replace(self, limits={name: x for name, x in limits.items() if x < np.inf})

    def flags(self, tested: Table) -> Array:
        """Name each source's flags that are above their limits, joined by semicolons.

        Only sources with a p-value of at most `fdr` get any. A flag that is `about` some tests is
        dropped where the other tests alone give a q-value of at most `fdr`.
        """
        code = np.zeros(len(tested["judged"]), np.int64)
        for bit, (name, limit) in enumerate(self.limits.items()):
            raised = (tested[f"flag_{name}"] > limit) & (tested["p_value"] <= self.settings.fdr)
            others = {n: w for n, w in self.weights.items() if n not in self.about[name] and w}
            if self.about[name] and others:
                rows = np.flatnonzero(raised)
                p_value = _combined(
                    [tested[f"{n}_sigma"][rows] for n in others], [*others.values()]
                )
                raised[rows] = ~(self.ranking.q_values(p_value) <= self.settings.fdr)
            code |= raised.astype(np.int64) << bit
        codes, code = np.unique(code, return_inverse=True)
        names = [[n for bit, n in enumerate(self.limits) if one >> bit & 1] for one in codes]
        return np.array([*map(";".join, names)], str)[code]

    def verdicts(self, tested: Table) -> Table:
        """Give each source its `q_value`, `flags`, `status` and `score`."""
        flags = self.flags(tested)
        return {"flags": flags} | self.ranking.place(tested, flags != "", self.settings)


def rules_in_use(settings: Search, own: Sequence[Rule]) -> tuple[list[ChangeTest], list[Flag]]:
    """List the user's tests and flags and the built-in ones, but for those switched off."""
    rules: dict[str, Rule] = {}
    for rule in (*own, *TESTS, *FLAGS):
        if not isinstance(rule, Rule) or not rule.name.isidentifier() or rule.name in rules:
            raise InputError(
                "each of `rules` must be a ChangeTest or a Flag, with a name of one word that no "
                f"other has; {getattr(rule, 'name', rule)!r} is not."
            )
        rules[rule.name] = rule
    for name in sorted({*settings.without} - rules.keys()):
        raise InputError(unknown("test or flag", name, rules))
    used = [rule for name, rule in rules.items() if name not in settings.without]
    tests = [rule for rule in used if isinstance(rule, ChangeTest)]
    if not any(settings.kind in ("any", test.name) for test in tests):
        raise InputError("`without` leaves no test to make; keep one.")
    return tests, [rule for rule in used if isinstance(rule, Flag)]


def _combined(sigmas: list[Array], weights: list[float]) -> Array:
    """Combine p-values by a weighted harmonic mean, so that tests which agree add their evidence.

    It is the mean of -ln(1 - p), which keeps large values near uniform too. That is no strict
    bound for every dependence between tests; docs/search.md gives the false rates that it has.
    """
    hazards = -special.log_ndtr(np.clip(sigmas, None, 37))  # Beyond that, p underflows.
    return -np.expm1(-1 / np.average(1 / hazards, axis=0, weights=weights))
