"""A searched batch as a survey to inject into: variables in its sources, and transients between.

Whatever was put into a source that changes would seem to be recovered, so only steady ones are
hosts. A transient borrows the images, gaps and residuals of one nearby, whose flux is taken away.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from simgen import table
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import group_medians, medians
from simgen.core.seeds import stream
from simgen.core.settings import Variability
from simgen.observe.implantation import Implantation
from simgen.observe.remeasure import Hosts, fewest_detections, remeasure, study_hosts
from simgen.pipeline.association import unit_vectors
from simgen.runtime.parallel import Workers, one_thread
from simgen.sources.families import Family
from simgen.sources.registry import known_families
from simgen.table import Array, Table
from trainkit.recovery.engine import COUNTED, Detector, Judge, Trial
from trainkit.recovery.settings import Selecting
from trainkit.recovery.sky import Rows, shared_out
from trainkit.searching.found import Found
from trainkit.searching.instrument.correcting import correct
from trainkit.searching.instrument.series import Series
from trainkit.searching.listing import listed
from trainkit.searching.ranking import status_of
from trainkit.searching.searcher import Searcher

_FIRST_BATCHES = 2
_LATE = 0.01
_CLEAR = 3.0  # So far above the threshold, a source's residuals are not cut off by it.
_BRIGHT, _EXTENDED = 8.0, 1.2  # Times the threshold, and times the patch's usual flux over peak.
_FEWEST_LENDERS = 5
_GOLDEN_ANGLE = 137.50776


@dataclass(frozen=True, eq=False)
class SearchedBatch:
    """The corrected curves of a batch, its steady sources as `hosts`, and what judges them."""

    curves: LightCurves
    hosts: Hosts
    judge: Judge
    families: Mapping[str, Family]

    @classmethod
    def of(
        cls,
        found: Found,
        number: int,
        stated: Selecting,
        families: Mapping[str, Family],
        detector: Detector | None = None,
    ) -> "SearchedBatch | None":
        """Prepare a batch for injections, or give None if it has no steady source.

        Its threshold and fewest detections are measured, unless `stated`. By default the search
        detects.
        """
        searcher, ranked, raw = found.calibrated()[1], found.ranked, found.batches[number].raw
        curves = correct(raw, searcher.quality)[0]
        source, offsets = curves.by_band()
        rows = ranked["row"][(ranked["batch"] == number) & is_steady(ranked)]
        if len(rows := np.intersect1d(rows, source[np.diff(offsets) > 1])) == 0:
            return None
        hosts = study_hosts(curves)
        threshold = stated.min_significance or hosts.threshold
        hosts = replace(hosts, curves=hosts.curves.select(rows), threshold=threshold)
        detector = detector or partial(_by_search, searcher, searcher.series(curves))
        judge = Judge(detector, stated.min_detections or fewest_detections(raw))
        return cls(curves, hosts, judge, families)

    def variables(
        self, drawn: Variability, count: int, seed: int, workers: Workers | None
    ) -> Table:
        """Inject into the hosts; give each injection's truth, and what became of it."""
        hosts, made = self.hosts, []
        # If next to no real curve starts late, a host that dims must not seem to be new.
        first = self.curves.measurements["epoch"][np.unique(self.curves.by_band()[1])[:-1]]
        pointing = self.curves.pointings().searchsorted(first, "right")
        if np.mean(first > group_medians(first.astype(float), pointing)[pointing]) < _LATE:
            hosts = replace(hosts, looks_back=True)
        sizes = {"realisations": count, "most": count, "seed": seed}
        plan = Implantation(hosts=hosts, variability=drawn, families=self.families, **sizes)
        fluxes = medians(hosts.curves.measurements["level"], hosts.curves.offsets)
        for truth, reached in Trial(plan, self.judge).blocks(workers):
            times = (truth.get(name, truth["peak"] * np.nan) for name in ("duration", "period"))
            reached |= {n: truth[n] for n in ("family", "peak", "quiescent", "group", "true_rms")}
            reached |= {"true_amplitude": truth["amplitude"], "true_timescale": np.fmax(*times)}
            made.append(reached | {"host_flux": fluxes[truth["host"]]})
        return table.concatenate(made)

    def transients(self, places: Table, seed: int, truth: Rows, size: int, name: str) -> Trial:
        """Make a trial of hostless events at `places`, each with a `start` and a source's `row`."""
        events = partial(_with_lenders, self._lenders, places, truth)
        sizes: dict[str, Any] = {"realisations": size, "most": size, "seed": seed}
        plan = _Hostless(events, name, hosts=self.hosts, families=self.families, **sizes)
        return Trial(plan, self.judge)

    @cached_property
    def _lenders(self) -> Array:
        """Give each source the nearest host in its patch to lend a transient its noise, or -1.

        That is a compact one, well above the threshold but not so bright that its own flux sets
        its errors; or where those are too few, any host.
        """
        hosts, sources = self.hosts.curves, self.curves.sources
        measured, patch = hosts.measurements, hosts.sources["field"]
        snr = medians(measured["level"] / measured["noise"], hosts.offsets)
        threshold = max(self.hosts.threshold, _CLEAR)
        clear = snr >= threshold + _CLEAR
        best = clear & (snr <= _BRIGHT * threshold)
        if "peak_flux" in measured:
            extent = medians(measured["flux"] / measured["peak_flux"], hosts.offsets)
            best &= ~(extent > _EXTENDED * group_medians(extent, patch)[patch])
        ra = sources.get("ra", _GOLDEN_ANGLE * sources["curve"])  # With none, any that are spread.
        where = np.nan_to_num(unit_vectors(ra, sources.get("dec", 0 * ra)))
        rows = table.rows_with(sources["curve"], hosts.sources["curve"])
        found = np.full(len(ra), -1)
        for one in np.unique(patch):
            pools = [np.flatnonzero((patch == one) & fit) for fit in (best, clear, True)]
            pool = next((fit for fit in pools if len(fit) >= _FEWEST_LENDERS), pools[-1])
            own = sources["field"] == one
            found[own] = pool[KDTree(where[rows[pool]]).query(where[own])[1]]
        return found


@dataclass(frozen=True, eq=False)
class _Hostless(Implantation):
    """Events added to hosts' curves, less the hosts' flux. Those never measured are left out."""

    events: Rows
    purpose: str
    variability: Variability = field(default=Variability(), kw_only=True)

    def block(self, start: int) -> LightCurves:
        truth = self.events(slice(start, min(start + self.blocks.step, self.sources)))
        copies = self.hosts.curves.select(truth["host"])
        measured, rng = copies.measurements, stream(self.seed, self.purpose, start)
        h = self._shapes(truth, copies, truth["start"], np.ones(copies.offsets[-1]))
        true = truth["peak"][copies.owner] * h
        # A host's own significance may be that of an extended source; a transient is a point.
        measured["sigma"] = measured["flux"] / measured["noise"]
        made = remeasure(self.hosts, copies, true - measured["level"], rng)
        made.sources.update(source_id=start + np.arange(len(made)), truth_id=truth["source_id"])
        # One that shone in no image could only be found by the noise, which is no recovery.
        shone = np.maximum.reduceat(true / measured["noise"], copies.offsets[:-1]) >= 1
        return made.select(shone & (made.counts > 0) & (truth["host"] >= 0))


def _with_lenders(lenders: Array, places: Table, truth: Rows, rows: slice) -> Table:
    own = truth(rows)
    own |= table.take(places, own["place"])
    return own | {"host": lenders[own["row"]]}


@one_thread()
def first_injections(found: Found, seed: int, workers: Workers | None) -> Table:
    """Inject variables into the first two batches, for the completeness that a search reports."""
    sizes, made = np.bincount(found.ranked["batch"])[:_FIRST_BATCHES], []
    for number, count in enumerate(shared_out(found.settings.injections, sizes)):
        if count and (batch := SearchedBatch.of(found, number, Selecting(), known_families())):
            own = int(stream(seed, "batch", number).integers(2**62))
            rows = batch.variables(found.recipe.variability, count, own, workers)
            # What the catalogue would not have kept, the search would not have judged.
            score = np.where(rows["detected"], rows["score"], np.nan)
            made.append(rows | {"score": score, "status": status_of(score)})
    return {n: c for n, c in table.in_common(made or [{}]).items() if n not in COUNTED[1:]}


def is_steady(ranked: Table) -> Array:
    """Mark the sources that were judged and not selected, whatever the verdicts on them."""
    return status_of(ranked.get("blind_score", ranked["score"])) == "not_selected"


def _by_search(searcher: Searcher, survey: Series, curves: LightCurves) -> Table:
    """Judge injections as further sources of the survey, which no other field confirms."""
    judged = searcher.test(searcher.measure(searcher.series(curves, survey)))
    judged |= searcher.verdicts(judged)
    chosen, suspect = (judged["status"] == name for name in ("candidate", "suspect"))
    return listed(judged) | {"snr": judged["snr"], "selected": chosen, "changed": chosen | suspect}
