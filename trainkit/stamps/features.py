"""The features of a block of stamps."""

import numpy as np

from simgen.stamps.cutouts import Stamps
from simgen.table import Table
from trainkit.stamps.morphology import morphology
from trainkit.stamps.pixels import PIXELS, pixels


def stamp_features(stamps: Stamps, names: tuple[str, ...] = ()) -> Table:
    """Give the named features, or all that the images allow; NaN for a stamp with a `note`."""
    wanted = {name.partition("_")[0] for name in names}
    features: Table = {}
    if wanted != {"pixel"}:
        alone = names and wanted <= {"pixel", "difference"}
        features |= morphology(
            {"difference": stamps.images["difference"]} if alone else stamps.images
        )
    if not names or not set(names).isdisjoint(PIXELS):
        features |= pixels(stamps.images["difference"])
    if len(noted := np.flatnonzero(stamps.rows["note"] != "")):
        for values in features.values():
            values[noted] = np.nan
    return features
