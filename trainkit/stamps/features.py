"""The features of a block of stamps: their morphology, and Wright et al.'s central pixels."""

import numpy as np

from simgen.stamps.cutouts import Stamps
from simgen.table import Array, Table
from trainkit.stamps.morphology import morphology

SIDE = 20
PIXELS = tuple(f"pixel_{y:02d}_{x:02d}" for y in range(SIDE) for x in range(SIDE))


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


def pixels(difference: Array) -> Table:
    """Give sign(x) ln(1 + |x| / sigma) for the central 20 x 20 pixels, with 0 in place of NaN.

    Sigma is the standard deviation of those pixels. `difference` has axes (stamp, y, x).
    """
    first = difference.shape[1] // 2 - SIDE // 2
    window = difference[:, first : first + SIDE, first : first + SIDE].reshape(-1, SIDE**2)
    values = np.where(np.isnan(window), np.float32(0), window)
    sigma = values.std(axis=1, keepdims=True, dtype=float).astype(np.float32)
    scaled = np.copysign(np.log1p(np.abs(values) / np.where(sigma > 0, sigma, 1)), values)
    return dict(zip(PIXELS, np.ascontiguousarray(scaled.T), strict=True))
