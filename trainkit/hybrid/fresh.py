"""Real light curves, with other injections for each pass of training."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.seeds import resolve_seed, stream
from simgen.core.settings import Variability
from simgen.io import hdf5
from simgen.io.catalogue import read_catalogue
from simgen.io.curves import curves_in
from simgen.observe.implantation import Implantation
from simgen.observe.injection import BLOCK_MEASUREMENTS
from simgen.observe.remeasure import study_hosts
from simgen.runtime.parallel import Workers
from simgen.sources.families import Family
from simgen.sources.registry import known_families
from trainkit.hybrid.dataset import FORMAT, invisible
from trainkit.hybrid.examples import Examples, Split, StoredSet, in_split
from trainkit.hybrid.sequences import Sequences
from trainkit.settings import Splits

_UNUSED = ("peak_flux", "peak_flux_err", "local_rms", "det_sigma", "ra", "dec")


class _Pass(Implantation):
    """An injection into each host, in blocks sized by the hosts' mean number of points."""

    precision = np.float32  # As the examples have; its cosines are far quicker.

    @property
    def blocks(self) -> range:
        return range(0, self.sources, int(BLOCK_MEASUREMENTS / self.hosts.curves.counts.mean()) + 1)

    def drawn(self, seed: int) -> LightCurves:
        """Inject with another seed. A copy keeps what has been worked out about the hosts."""
        plan = copy.copy(self)
        object.__setattr__(plan, "seed", seed)
        return plan.run(Workers(jobs=1))


class FreshInjections(Examples):
    """`Examples` in which every real host appears twice: as it is, and with a new injection.

    It holds the first pass, and `for_pass` draws any other. Where an injection is invisible or
    never detected, its host sits out that pass too, so that brightness says nothing of the label.

    Parameters
    ----------
    hosts : path, LightCurves or table
        A set from `trainkit build`, whose stable curves are used; or what `read_catalogue` takes.
    split : str or None
        train, validation or test; None for all. A host has the split that it has in `Examples`.
    seed : int
        Decides the splits and the injections.
    variability : Variability, optional
        What to draw, as for `simgen.inject_into`.
    families : functions
        Your own light-curve functions, which its `types` may then name.
    splits : Splits, optional
        Their sizes, and the weight of the positives.

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=50, min_flux=1), seed=1)
    >>> fresh = trainkit.FreshInjections(stable, "train", seed=1)
    >>> float(fresh[:]["label"].mean())
    0.5
    >>> [np.array_equal(fresh.for_pass(n)[-1]["flux"], fresh[-1]["flux"]) for n in (0, 1)]
    [True, False]
    """

    def __init__(
        self,
        hosts: Any,
        split: Split | None,
        *,
        seed: int,
        variability: Variability | None = None,
        families: Iterable[Family] = (),
        splits: Splits | None = None,
    ) -> None:
        self._splits, self._seed = splits or Splits(), resolve_seed(seed)
        drawing: Any = {"variability": variability or Variability(), "seed": self._seed}
        drawing["families"] = known_families(families)
        self._hosts: list[tuple[LightCurves, _Pass]] = []
        self._length = 0
        for curves in _catalogues(hosts):
            studied = study_hosts(curves)
            self._length = int(studied.curves.counts.max(initial=self._length))
            own = in_split(curves.sources["group"], split, self._splits, self._seed)
            needed = {n: c for n, c in studied.curves.measurements.items() if n not in _UNUSED}
            chosen = replace(
                studied, curves=replace(studied.curves, measurements=needed).select(own)
            )
            self._hosts += (
                [(curves.select(own), _Pass(hosts=chosen, **drawing))] if own.any() else []
            )
        if not self._hosts:
            raise InputError(f"no host falls in the split '{split}'; change its share in `splits`.")
        self._draw(0)

    def for_pass(self, number: int) -> Self:
        """Give the examples of another pass. They depend only on the seed and on `number`."""
        drawn = copy.copy(self)
        drawn._draw(number)
        return drawn

    def _draw(self, number: int) -> None:
        inputs: list[LightCurves] = []
        rows, rng = [], stream(self._seed, "passes", number)
        for plain, plan in self._hosts:
            made = plan.drawn(int(rng.integers(2**62)))
            kept = np.flatnonzero((made.counts > 0) & ~invisible(made.sources))
            host = made.sources["host"][kept]
            named = {
                "group": plain.sources["group"][host],
                "source_id": plain.sources["source_id"][host].astype(str),
            }
            sides = (plain, host, "stable"), (made, kept, made.sources["family"][kept])
            for label, (curves, curve, family) in enumerate(sides):
                own = {"label": label, "input": len(inputs), "curve": curve, "family": family}
                rows.append(named | {name: np.full(len(kept), own[name]) for name in own})
                inputs.append(curves)
        held = Sequences(dict(enumerate(inputs)))
        self._rows, self._counts = table.concatenate(rows), np.ones(2)
        self._arrays, self.bands = partial(held.padded, self._length), held.bands


def _catalogues(hosts: Any) -> list[LightCurves]:
    if hdf5.format_of(hosts) != FORMAT:
        return [read_catalogue(hosts)]
    if (stored := StoredSet(hosts)).stamps:
        raise InputError(f"{hosts} holds stamps, and injections are drawn into light curves.")
    stable = [n for n, one in enumerate(stored.meta["inputs"]) if one["label"] == "stable"]
    with hdf5.open_file(hosts, FORMAT) as file:
        return [curves_in(file[f"curves/{number}"]) for number in stable]
