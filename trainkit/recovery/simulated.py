"""Injections into a simulated survey, for each family and flux, and kept only as counts."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import stream
from simgen.core.settings import Grid, Population, Survey
from simgen.observe.injection import Injection
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run
from simgen.sources.families import Family
from simgen.sources.mixes import Mixture
from simgen.sources.populations import draw_variables, grid
from simgen.sources.registry import known_families
from simgen.sources.truth import Band, reference_frequency, shapes, truth_columns
from simgen.table import Table
from trainkit.recovery.engine import Judge, Trial, added
from trainkit.recovery.maps import layouts
from trainkit.recovery.results import STABLE, STAGES
from trainkit.recovery.settings import CompletenessRecipe
from trainkit.recovery.sky import Rows, Sky, fields_of
from trainkit.recovery.tally import Tally, bins_between
from trainkit.variability.settings import Cleaning

_FAINTEST = 0.1  # Of the best rms: a flux that changes no verdict.


class Simulation:
    """A recipe's survey and pipeline, ready to be tried on any sources.

    A baseline must share its `definitions`, and a run that is resumed its `identity`.
    """

    def __init__(
        self, plan: CompletenessRecipe, own: Iterable[Family], judge: Judge, workers: Workers | None
    ) -> None:
        self.judge, self.workers, sampling = judge, workers, plan.sampling
        if judge.model:
            judge.model.check_policy(plan.detection.policy, "this run")
        self.fields, self.images = fields_of(plan.survey, plan.maps.area)
        whole = table.concatenate(self.images)
        self.plan = replace(plan, noise=plan.noise.optical()) if "depth" in whole else plan
        self.mixture = Mixture.chosen(sampling, known_families(own))
        self.events, self.rms = self._events(whole), float(np.median(whole["rms"]))
        areas, spans = np.array([(field.area or 1, field.span) for field in self.fields]).T
        gaps = np.concatenate([np.diff(np.unique(images["mjd"])) for images in self.images])
        self.sky = Sky(
            site=np.arange(len(areas)),
            share=areas / areas.sum(),
            start=np.array([images["mjd"].min() for images in self.images]),
            span=spans,
            area=areas.sum() if self.fields[0].area else np.nan,
            gap=np.median(gaps) if len(gaps) else spans.min(),
            faintest=_FAINTEST * whole["rms_min"].min() * sampling.noise_scale,
            frequency=reference_frequency(plan.survey, whole),
        )
        bins = bins_between(sampling.min_snr, sampling.max_snr, plan.binning.steps)
        self.levels = np.exp2(bins / plan.binning.steps)
        self.definitions = {n: getattr(sampling, n) for n in ("quiescent", "event_times")}
        self.definitions["snr_range"] = tuple(round(x, 6) for x in self.levels[[0, -1]].tolist())
        times, band = np.linspace(0, self.sky.length, 101), Band.at(self.sky.frequency)
        h = shapes(self.events, self.mixture.families, times, 0.0, band)
        self.identity = [table.group_keys(*whole.values()).sum(), self.fields, self.events, h]

    def carry_out(self, rms: float, run: Run) -> tuple[Tally, dict[str, Any]]:
        """Inject; give the counts in bins of SNR (flux / `rms`), and any maps and fields."""
        tally, maps, plan, sky = self._against_snr(rms, run), [], self.plan, self.sky
        trials = [partial(self._trial, site, run.seed) for site in sky.site]
        laid_out = layouts(plan, sky, self.events, self.mixture.families, rms, hosted=True)
        for one in laid_out if plan.maps.wanted else ():
            counts = added(one.count(sky, *site, run, self.workers) for site in enumerate(trials))
            stages = STAGES if self.judge.detector else STAGES[:-1]
            maps += [one.map(counts, stage, sky, plan.maps.found) for stage in stages]
        return tally, {"maps": maps, "fields": self.fields if len(trials) > 1 else []}

    def _events(self, images: Table) -> Table:
        """Give a row for each variable family: the paper's event, stretched over some images."""
        names = [name for name in dict.fromkeys(self.mixture.names.tolist()) if name != STABLE]
        if not names:
            raise InputError("`types` names no variable family; `stable` sets the constant ones.")
        survey, families = self.plan.survey, self.mixture.families.values()
        if len(self.fields) > 1:
            survey = Survey(times=tuple(np.unique(images["mjd"]).tolist()))
        made = grid(Grid(types=tuple(names), peaks=1.0), survey, families=families)
        return {name: values for name, values in made.columns.items() if name != "group"}

    def _trial(
        self, site: int, seed: int, truth: Rows, size: int, name: str, each: int = 1
    ) -> Trial:
        images, scale = self.images[site], self.plan.sampling.noise_scale
        plan = Injection(
            truth=truth,
            curves=size,
            realisations=each,
            survey=self.plan.survey.changed(fields=1),
            noise=self.plan.noise,
            detection=self.plan.detection,
            families=self.mixture.families,
            seed=seed,
            purpose=name,
            shared_gains=False,
            given=images | {key: images[key] * scale for key in ("rms", "rms_min", "rms_max")},
        )
        if not (self.judge.model and Cleaning.recorded(self.judge.model.meta).epochs == "all"):
            return Trial(plan, self.judge)
        # A model that is used on cleaned curves sees the same noise, without the errors of gain.
        return Trial(plan, self.judge, replace(plan, noise=replace(plan.noise, gain_error=0)))

    def _against_snr(self, rms: float, run: Run) -> Tally:
        """Inject every family, and constant sources, at the centre of each bin of SNR."""
        sampling, levels, tally = self.plan.sampling, self.levels, Tally(self.plan.binning.steps)
        floor = sampling.quiescent if self.plan.binning.snr == "amplitude" else 0.0
        if len(snr := levels[floor + levels * rms > sampling.quiescent]) == 0:
            raise InputError(
                f"every peak is below the quiescent flux ({sampling.quiescent:g} Jy); "
                "raise `max_snr`, or use `snr=amplitude`."
            )
        family = np.arange(table.length(self.events)).repeat(len(snr))
        snr = np.resize(snr, len(family))
        fluxes = {"peak": floor + snr * rms, "quiescent": np.full(len(snr), sampling.quiescent)}
        constant = {"family": np.full(len(levels), STABLE)}
        constant |= dict.fromkeys(("peak", "quiescent"), levels * rms)
        random = sampling.event_times == "random" or bool(sampling.mix)
        for site, images in enumerate(self.images):
            cells = table.take(self.events if random else self._events(images), family) | fluxes
            if each := self.sky.quota(site, -(-sampling.injections // len(snr))):
                counts = self._count(site, cells, each, random, "variables", run)
                tally.add(cells["family"], snr, counts, each)
            if each := self.sky.quota(site, -(-sampling.stable // len(levels))):
                counts = self._count(site, constant, each, False, "stable sources", run)
                tally.add(constant["family"], levels, counts, each)
        return tally

    def _count(
        self, site: int, cells: Table, each: int, random: bool, name: str, run: Run
    ) -> Table:
        """Inject `each` copies of every cell, perhaps at `random` times, and count each stage."""
        size, name = table.length(cells), name + f" in field {site}" * (len(self.fields) > 1)
        if random:
            truth = partial(self.sky.events, site, "survey", cells, each, run.seed, name)
            if self.mixture.stated:
                truth = partial(_from_mix, self.mixture, self.sky, run.seed, name, truth)
            trial = self._trial(site, run.seed, truth, size * each, name)
        else:
            cells = cells | {"reference_frequency": np.full(size, self.sky.frequency)}
            truth = partial(table.take, cells | {"source_id": np.arange(size)})
            trial = self._trial(site, run.seed, truth, size, name, each)
        return trial.count(size, run, self.workers, name)


def _from_mix(mixture: Mixture, sky: Sky, seed: int, name: str, truth: Rows, rows: slice) -> Table:
    """Keep each source's family and fluxes, and draw its other parameters from the mix."""
    own, rng, span = truth(rows), stream(seed, f"{name} mix", rows.start), sky.length or 1.0
    odds = np.cumsum((own["family"][:, np.newaxis] == mixture.names) * mixture.numbers(span), 1)
    code = (odds > odds[:, -1:] * rng.random((len(odds), 1))).argmax(axis=1)
    drawn = draw_variables(Population(), mixture, code, np.array([0, span]), rng)
    drawn |= {key: own[key] for key in ("source_id", "peak", "quiescent")}
    drawn.setdefault("reference_frequency", own["reference_frequency"])
    drawn["t0"] = drawn["t0"] + sky.start.min() - sky.start[own["place"]]
    return truth_columns(drawn, mixture.families, "the mix")
