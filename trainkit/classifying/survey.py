"""The light curves that are to be named, and samples of the survey that they come from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.io.batches import Curves
from simgen.io.settings import Reading
from simgen.pipeline.merging import merged, with_used_epochs
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers
from simgen.table import Array, Table
from trainkit.catalogues import name_of
from trainkit.feature_table import Catalogue, FeatureBlock, assessed, cleaned, map_curves, opened
from trainkit.quality.epochs import EpochQuality
from trainkit.variability.settings import Cleaning

CLEANING = Cleaning(epochs="all")
"""Every image's gain is divided out, since it would hide a small variation."""

Choice = Callable[[Table], Array]
"""Gives the rows to keep of a table of sources."""


@dataclass(frozen=True, eq=False)
class Targets:
    """Light curves to classify.

    Attributes
    ----------
    name, curves, epochs
        What they are called, where they are, and what cleaning does to them.
    select
        Gives the cleaned curves that a `Choice` makes from the whole survey.
    """

    name: str
    curves: Curves
    epochs: EpochQuality | None
    select: Callable[[Choice], LightCurves]


@contextmanager
def whole_catalogue(
    catalogue: Catalogue, reading: Reading | None, workers: Workers | None, output: PathLike | None
) -> Iterator[Targets]:
    """Open a catalogue, all of whose sources are to be classified. A large one stays on disk."""
    with opened(catalogue, (), reading, workers, output) as given:
        if isinstance(given, FeatureBlock):
            raise InputError(f"{name_of(catalogue)} holds only features; give the light curves.")
        epochs = assessed(given, CLEANING, workers)

        def select(choice: Choice) -> LightCurves:
            def chosen(curves: LightCurves) -> LightCurves:
                return curves.select(choice(curves.sources))

            kept: list[LightCurves] = []
            for part in map_curves(
                lambda c: cleaned(chosen(c), epochs), given, workers, "sampling"
            ):
                kept = [with_used_epochs(chosen(merged([*kept, with_used_epochs(part)])))]
            return replace(kept[0], meta=kept[0].meta | {"origin": "real"})

        yield Targets(name_of(catalogue), given, epochs, select)


def random_sources(count: int, seed: int) -> Choice:
    """Choose `count` sources by a hash of their groups: the same, however the survey is cut up."""

    def choice(sources: Table) -> Array:
        keys = table.group_keys(sources["group"], np.full(len(sources["group"]), seed))
        return np.sort(np.argsort(keys, kind="stable")[:count])

    return choice
