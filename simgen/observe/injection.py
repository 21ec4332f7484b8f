"""Noisy catalogue-level realisations of a truth table, made in fixed blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.results import plain
from simgen.core.seeds import resolve_seed, stream
from simgen.core.settings import Detection, Noise, Stable, Survey
from simgen.observe.noise import covered, measure, with_gains
from simgen.observe.visibility import visibility
from simgen.pipeline.detection import detect
from simgen.runtime.limits import require_memory
from simgen.runtime.parallel import Workers, parallel_map
from simgen.sources.families import Family
from simgen.sources.populations import stable_rows
from simgen.sources.registry import known_families
from simgen.sources.survey import epoch_table, epoch_times
from simgen.sources.truth import Truth, true_flux
from simgen.table import Array, Table

# Part of the meaning of a seed: another block size would give other random numbers.
BLOCK_MEASUREMENTS = 2**17


class Plan(ABC):
    """Blocks of light curves, each of which can be made alone, in any order, on any worker."""

    realisations: int

    def __post_init__(self) -> None:
        if not (isinstance(self.realisations, Integral) and 1 <= self.realisations <= 10**12):
            raise InputError(
                f"`realisations` must be a whole number from 1 to 10^12, not {self.realisations}."
            )

    @property
    @abstractmethod
    def epochs(self) -> Table:
        """The images that the measurements refer to."""

    @property
    @abstractmethod
    def sources(self) -> int:
        """The number of sources."""

    @property
    @abstractmethod
    def longest(self) -> int:
        """The most measurements that a source can have."""

    @property
    @abstractmethod
    def meta(self) -> dict[str, Any]:
        """The resolved recipe and the seed."""

    @abstractmethod
    def block(self, start: int) -> LightCurves:
        """Make the block whose first source is `start`."""

    @property
    def size(self) -> int:
        """The most bytes that the result can take: 21 a measurement, and 140 a source."""
        return self.sources * (21 * self.longest + 140)

    @property
    def blocks(self) -> range:
        """The number of the first source in each block."""
        return range(0, self.sources, max(1, BLOCK_MEASUREMENTS // self.longest))

    def run(self, workers: Workers | None = None) -> LightCurves:
        """Make all the blocks and join them in memory."""
        require_memory(f"{self.sources:,} light curves", self.size, "write them to a file instead")
        blocks = parallel_map(self.block, self.blocks, workers, label="injecting")
        return LightCurves.collect(blocks, self.sources, self.sources * self.longest)


@dataclass(frozen=True, kw_only=True, eq=False)
class Injection(Plan):
    """The plan of a truth table's realisations on a simulated survey.

    Attributes
    ----------
    truth
        Gives a range of the rows of a truth table that has `curves` rows.
    purpose
        Names the random streams, so that runs with one seed but different jobs are independent.
    shared_gains
        Whether the sources of an image share its gain error. If not, each source is as if from
        a survey of its own, so that counts of sources are binomial.
    """

    truth: Callable[[slice], Table]
    curves: int
    realisations: int = 1
    survey: Survey = field(default_factory=Survey)
    noise: Noise = field(default_factory=Noise)
    detection: Detection = field(default_factory=Detection)
    families: Mapping[str, Family] = field(default_factory=known_families)
    seed: int
    purpose: str = "inject"
    shared_gains: bool = True
    given: Table | None = None  # In place of the survey's images.
    recipe: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Read once here, so that a bad survey fails at once and workers need no access to files.
        if "depth" in self.images:
            object.__setattr__(self, "noise", self.noise.optical())
        object.__setattr__(self, "epochs", self.epochs)

    @cached_property
    def images(self) -> Table:
        """The images of one field."""
        return self.given or epoch_table(self.survey)

    @cached_property
    def epochs(self) -> Table:
        """The images of all fields, with their gains."""
        return with_gains(self.images, self.survey.fields, self.noise, stream(self.seed, "gains"))

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The resolved recipe and the seed."""
        used = {"survey": self.survey, "noise": self.noise, "detection": self.detection}
        recipe = self.recipe | used | {"realisations": self.realisations}
        unit = {"flux_unit": "mag"} if "depth" in self.images else {}
        return {"origin": "simulated", "recipe": plain(recipe), "seed": self.seed} | unit

    @property
    def sources(self) -> int:
        """The number of sources that are injected."""
        return self.curves * self.realisations

    @property
    def longest(self) -> int:
        """The number of images of a field."""
        return table.length(self.images)

    def block(self, start: int) -> LightCurves:
        """Make the block whose first source is `start`."""
        ids = np.arange(start, min(start + self.blocks.step, self.sources))
        first, last = start // self.realisations, int(ids[-1]) // self.realisations
        truth, curve = self.truth(slice(first, last + 1)), ids // self.realisations - first
        images = table.length(self.images)
        first_image = ids % self.survey.fields * images
        flux = true_flux(truth, self.images, self.survey, self.families)
        measurements, seen = measure(
            flux,
            curve,
            first_image,
            self.epochs,
            self.noise,
            self.detection.threshold,
            stream(self.seed, self.purpose, start),
            self.shared_gains,
        )
        sources = table.take(truth, curve)
        sources |= {"source_id": ids, "truth_id": sources["source_id"]}
        if "field" in self.epochs:
            sources["field"] = self.epochs["field"][first_image]
        possible = LightCurves(
            sources=sources,
            epochs=self.epochs,
            measurements=measurements,
            offsets=np.arange(len(ids) + 1) * images,
            meta=self.meta,
        )
        kept: Array | slice = slice(None)
        if self.survey.coverage < 1 or self.survey.coverage_spread:
            rng = stream(self.seed, f"{self.purpose} coverage", start)
            kept = covered(self.survey, len(ids), images, rng)
            possible, seen = possible.where(kept), seen[kept]
        if self.purpose == "inject":
            true = (flux if self.realisations == 1 else flux[curve]).ravel()[kept]
            error = possible.measurements["flux_err"]
            possible.sources["visibility"] = visibility(possible, true, error)
        return detect(possible, seen, self.detection)


def late_events(truth: Truth, survey: Survey | None) -> int:
    """Count the curves whose event comes over a day after the last epoch starts."""
    return int(np.sum(truth.columns.get("t0", 0) > epoch_times(survey or truth.survey)[-1] + 1))


def plan_injection(
    truth: Truth,
    realisations: int,
    survey: Survey | None,
    noise: Noise | None,
    detection: Detection | None,
    seed: int,
) -> Injection:
    """Give the `Injection` that `inject` runs; refuse a user's events if most follow the survey."""
    if "source" in truth.meta and late_events(truth, survey) > len(truth) / 2:
        raise InputError(
            f"most events of {truth.meta['source']} come after the survey's last epoch; give the "
            "epochs that they are meant for with `epochs` and `cadence`, or `epoch_table`."
        )
    return Injection(
        truth=truth.rows,
        curves=len(truth),
        realisations=realisations,
        survey=survey or truth.survey,
        noise=noise or Noise(),
        detection=detection or Detection(),
        families=truth.families,
        seed=seed,
        recipe={"truth": truth.meta},
    )


def plan_stable(
    settings: Stable | None,
    survey: Survey | None,
    noise: Noise | None,
    detection: Detection | None,
    seed: int,
) -> Injection:
    """Give the `Injection` that `stable` runs, with defaults for the settings that are None."""
    settings = settings or Stable()
    return Injection(
        truth=partial(stable_rows, settings, seed),
        curves=settings.sources,
        survey=survey or Survey(),
        noise=noise or Noise(),
        detection=detection or Detection(),
        seed=seed,
        purpose="stable",
        recipe={"stable": settings},
    )


def inject(
    truth: Truth,
    realisations: int = 1,
    *,
    survey: Survey | None = None,
    noise: Noise | None = None,
    detection: Detection | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
) -> LightCurves:
    """Observe every curve of a truth table `realisations` times, as a pipeline would.

    A source that is never detected stays, with no measurements.

    Parameters
    ----------
    truth
        The sources, from `grid`, `population` or `read_truth`.
    realisations
        The number of times that each curve is observed, each with noise of its own.
    survey
        The epochs and their depth; by default those that the table was made for.
    noise
        Errors beyond the thermal noise; by default like those of the LOFAR Radio Sky Monitor.
    detection
        The pipeline's threshold and policy; by default TraP's, at 8 times the local rms.
    seed
        By default one is drawn, and stored in the result.
    workers
        Where the work runs; by default on all local cores. It never changes the result.

    Returns
    -------
    LightCurves
        Fluxes in Jy. Each source carries its truth, whether or not it was detected.

    Examples
    --------
    A source that turns on in the sixth of ten epochs is measured five times.

    >>> truth = simgen.grid(simgen.Grid(types=["turn_on"], peaks=5))
    >>> simgen.inject(truth, realisations=3, seed=1).counts.tolist()
    [5, 5, 5]
    """
    plan = plan_injection(truth, realisations, survey, noise, detection, resolve_seed(seed))
    return plan.run(workers)


def stable(
    settings: Stable | None = None,
    *,
    survey: Survey | None = None,
    noise: Noise | None = None,
    detection: Detection | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
) -> LightCurves:
    """Observe a power-law population of constant sources, in the same way as `inject`.

    Parameters
    ----------
    settings
        The number of sources and their counts in flux (Jy).
    survey
        The epochs and their depth; by default the paper's ten days, at 20 mJy.
    noise, detection, seed, workers
        As for `inject`.

    Returns
    -------
    LightCurves
        Fluxes in Jy. Each source carries its truth, whether or not it was detected.

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=100, min_flux=2, max_flux=2), seed=1)
    >>> len(curves), round(float(curves.measurements["flux"].mean()), 1)
    (100, 2.0)
    """
    return plan_stable(settings, survey, noise, detection, resolve_seed(seed)).run(workers)
