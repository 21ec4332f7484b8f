"""A stored search, tried on variables in its own sources and on transients that have no host."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.photometry import frequencies
from simgen.core.results import plain
from simgen.core.seeds import stream
from simgen.core.settings import Variability
from simgen.runtime.blocks import nested, part_of
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run
from simgen.sources.families import OTHERS, Family
from simgen.sources.registry import choose_families, known_families
from simgen.sources.truth import truth_columns
from simgen.table import Array, Table
from trainkit.recovery.detectors import of_the_class
from trainkit.recovery.engine import COUNTED, Judge, added
from trainkit.recovery.maps import Layout, layouts
from trainkit.recovery.results import HOSTLESS, POOLED, STABLE, Stage
from trainkit.recovery.settings import FOR_A_SEARCH, NOT_DRAWN, CompletenessRecipe
from trainkit.recovery.sky import Sky, shared_out, stated_areas
from trainkit.recovery.tally import Tally, profiles
from trainkit.searching.found import Found
from trainkit.searching.sensitivity.area import placed_sources, share_out
from trainkit.searching.sensitivity.fractions import variable_fractions
from trainkit.searching.sensitivity.injecting import SearchedBatch, is_steady
from trainkit.searching.storage.folder import read_search

MOST_INJECTIONS = 10**7

_FEWEST_VARIABLES = 20_000
_STAGES: tuple[Stage, ...] = ("detected", "selected")
_COUNTED = [name for name in COUNTED if name.endswith(_STAGES)]
_KEPT = ("family", "peak", "group", "host_flux", "true_", "amplitude", "excess_rms")
_NOTHING = Variability(types=(STABLE,), scintillation_fraction=0, min_amplitude=0, max_amplitude=0)


class Study:
    """The variables and transients to inject into a search; it has the methods of `Simulation`."""

    def __init__(
        self,
        search: Found | PathLike,
        settings: dict[str, Any],
        families: Iterable[Family],
        judge: Judge,
        workers: Workers | None,
    ) -> None:
        stored = search if isinstance(search, Found) else read_search(search)
        found = stored.calibrated(workers)[0]
        self.found, self.detector, self.workers = found, judge.detector, workers
        if judge.model:
            judge.model.check_policy(found.batches[0].raw.policy, "the search")
        self.families, drawn = known_families(families), found.recipe.variability
        own = {key: value for key, value in settings.items() if key in vars(drawn)}
        if own.keys() & {"mix", "types"}:  # Each takes the place of the search's other.
            unset = ("types", "scintillation_fraction") if own.get("mix") else ("mix",)
            own = {key: getattr(Variability, key) for key in unset} | own
        drawn = replace(drawn, **own)
        self.variability = replace(drawn, mix=of_the_class(drawn.mix, settings.get("named")))
        count = settings.get("injections", max(_FEWEST_VARIABLES, table.length(found.ranked) // 2))
        chosen = FOR_A_SEARCH | {"injections": count, "stable": count // 10, "types": drawn.types}
        chosen["maps"] = drawn.max_amplitude > 0 and not own.get("mix")
        chosen |= {k: v for k, v in settings.items() if k in CompletenessRecipe().settings}
        self.plan = plan = CompletenessRecipe().changed(**chosen)

        sources = placed_sources(found)
        self.places = {name: sources[name].to_numpy() for name in ("row", "start")}
        names = np.unique(sources["field"].to_numpy(str))
        self.stated = stated_areas(plan.survey, plan.maps.area, names)
        if plan.survey.epoch_table is not None and (plan.maps.area or not self.stated):
            raise InputError(
                "with a search, an `epoch_table` needs the columns 'field' and 'area'."
            )
        area, self.fields, self.strays = share_out(sources, self.stated)
        self.sky = Sky(
            site=sources["batch"].to_numpy(),
            share=area / area.sum(),
            start=self.places["start"],
            span=sources["end"].to_numpy() - self.places["start"],
            area=np.nan if self.fields[0].area is None else area.sum(),
            gap=sources["gap"].median(),
            faintest=sources["rms"].quantile(0.01),
            frequency=np.fmin.reduce(frequencies(found.batches[0].raw.epochs)),
        )
        self.rms = float(sources["rms"].median())
        population = {k: v for k, v in plain(drawn).items() if k not in ("types", *NOT_DRAWN)}
        self.definitions = {"population": population}
        self.identity = [drawn, [table.group_keys(x).sum() for x in (found.ranked["score"], area)]]

    def carry_out(self, rms: float, run: Run) -> tuple[Tally, dict[str, Any]]:
        """Inject, a batch of the survey at a time; give the variables' tally, and all else."""
        plan, sky, laid_out = self.plan, self.sky, []
        names = [n for n in choose_families(plan.sampling.types, self.families) if n not in OTHERS]
        if names and plan.maps.wanted:
            fluxes = {"peak": np.ones(len(names)), "quiescent": np.zeros(len(names))}
            events = truth_columns({"family": names} | fluxes, self.families)
            laid_out = [*layouts(plan, sky, events, self.families, rms, hosted=False)]
        total = sum(one.possible.sum() * sum(one.windows.values()) for one in laid_out)
        if (total := total + plan.sampling.injections + plan.sampling.stable) > MOST_INJECTIONS:
            raise InputError(
                f"a search is tried on at most {MOST_INJECTIONS:,} injections, and these settings "
                f"ask for {total:,}; lower `injections`, `map_injections` or `map_levels`."
            )
        work, batches = partial(self._inject, laid_out, run.seed), range(len(self.found.batches))
        done = [b for b in run.map(work, batches, Workers(jobs=1), label="batches") if b]
        if not (parts := [own for block in done if (own := part_of(block, "variables"))]):
            raise InputError("the search has no steady source with two points to inject into.")
        made, counts = table.in_common(parts), added(part_of(b, "counts") for b in done)
        tally, hostless = Tally(plan.binning.steps), Tally(plan.binning.steps)
        stages = [name for name in COUNTED if name in made and name.endswith(_STAGES)]
        tally.add(made["family"], made["peak"] / rms, {name: made[name] for name in stages})
        maps = [one.map(counts, s, sky, plan.maps.found) for one in laid_out for s in _STAGES]
        for one in laid_out:
            family = np.strings.add(one.cells["family"], HOSTLESS)
            recovered = {name: one.recovered(counts, name) for name in stages}
            hostless.add(family, one.cells["peak"] / rms, recovered, one.windows["survey"])
        made = table.take(made, made["family"] != STABLE)
        more = {"maps": maps, "variables": [*profiles(made)], "fields": self.fields}
        more["curves"] = [curve for curve in hostless.curves()[0] if curve.family != POOLED]
        more["notes"] = self._notes(np.median([block["rules"] for block in done], axis=0))
        if self.detector is None:  # Only the search's own candidates are known.
            more |= variable_fractions(self.found.ranked, made, plan.selecting.min_rms, run.seed)
        return tally, more

    def _inject(self, laid_out: list[Layout], seed: int, number: int) -> Table:
        found, sampling, workers, made = self.found, self.plan.sampling, self.workers, []
        batch = SearchedBatch.of(found, number, self.plan.selecting, self.families, self.detector)
        if batch is None:
            return {}
        steady = np.bincount(found.ranked["batch"], is_steady(found.ranked))
        rng = stream(seed, "batch", number)
        for drawn, total in (self.variability, sampling.injections), (_NOTHING, sampling.stable):
            if count := shared_out(total, steady)[number]:
                # Those with no host go in apart, where the survey's sources don't choose the place.
                hosted = replace(drawn, transient_fraction=0)
                rows = batch.variables(hosted, count, int(rng.integers(2**62)), workers)
                made.append({n: c for n, c in rows.items() if n.startswith((*_KEPT, *COUNTED))})
        trial, hosts = partial(batch.transients, self.places, seed), batch.hosts
        counts = added(one.count(self.sky, number, trial, Run(seed), workers) for one in laid_out)
        rules = batch.judge.min_detections, hosts.threshold, hosts.max_forced, hosts.looks_back
        parts = nested(variables=table.concatenate(made or [{}]), counts=counts)
        return parts | {"rules": np.array(rules)}

    def _notes(self, rules: Array) -> list[str]:
        """State the threshold, fewest detections and area that the catalogue was taken to have."""
        fewest, threshold, forced, back = rules
        rows = f"up to {forced:.0f} forced fits after a detection" if forced else "no other rows"
        selection = (
            f"The catalogue is taken to keep sources with {fewest:.0f} or more detections of "
            f"{threshold:.3g} sigma, with {'a row in every image' if back else rows}. To state "
            "that, give `min_detections` and `min_significance`."
        )
        strays = f", without {self.strays:,} stray positions" * bool(self.strays)
        area = f"The sources outline the area{strays}. To state it, give `area`."
        if np.isnan(self.sky.area):
            area = "The sources' positions don't tell the area; for rates, give `area`."
        return [selection] if self.stated else [selection, area]
