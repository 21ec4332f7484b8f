"""The features of stamps: Wright et al.'s central pixels, and our own of morphology.

Ours don't change with a stamp's units or orientation: pixels are measured in the noise of their own
image. A real source is a round, smooth, positive peak, whose width suits the stars of the science
image; most features ask how far a stamp is from that, both in sigma and as a share of the source.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np

from simgen.stamps.cutouts import Stamps
from simgen.table import Array, Table
from trainkit.stamps import measures

_RING_EDGES = (0, 0.5, 1.2, 1.5, 2.3, 3.3, 4.5, 6.5, 9.5, 99)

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


def morphology(images: Mapping[str, Array]) -> Table:
    """Give stamps' `_shape`, `_profile` and `_surroundings`, in units of each one's own noise.

    Those are named `difference_...`; `_context` is added if there are a `science` and a `template`
    image too. Images have axes (stamp, y, x), and are NaN where masked.
    """
    scaled, noise = measures.standardise(np.ascontiguousarray(images["difference"]))
    fit = measures.fit_gaussians(scaled)
    own = _shape(scaled, fit) | _profile(scaled) | _surroundings(scaled, images["difference"])
    features = {f"difference_{name}": values for name, values in own.items()}
    if "science" in images and "template" in images:
        features |= _context(images, noise, fit, own["snr"])
    return {name: values.astype(np.float32) for name, values in features.items()}


def _share(part: Array, whole: Array) -> Array:
    """Give part / (|whole| + 1), both in sigma; the 1 keeps noise from making it huge."""
    return part / (np.abs(whole) + 1)


def _shape(scaled: Array, fit: Array) -> Table:
    """Give the Gaussian fit's S/N, width and offset, and its shapelet terms and residuals."""
    t = measures.shapelets(scaled, fit).T
    snr = t[0, 0]
    core, skirt, rough, uneven = measures.residuals(scaled, fit, snr.copy()).T
    # Combinations of the Cartesian terms that a rotation leaves unchanged.
    modes = {
        "dipole": np.hypot(t[0, 1], t[1, 0]),
        "elongation": np.hypot((t[2, 0] - t[0, 2]) / 2**0.5, t[1, 1]),
        "coma": np.hypot(3**0.5 * t[3, 0] + t[1, 2], 3**0.5 * t[0, 3] + t[2, 1]) / 2,
        "trefoil": np.hypot(t[3, 0] - 3**0.5 * t[1, 2], t[0, 3] - 3**0.5 * t[2, 1]) / 2,
        "wings": (3**0.5 * (t[4, 0] + t[0, 4]) + 2**0.5 * t[2, 2]) / 8**0.5,
        "twist": np.hypot(t[4, 0] - t[0, 4], t[3, 1] + t[1, 3]) / 2**0.5,
        "core_misfit": core,
        "skirt_misfit": skirt,
        "roughness": rough,
        "lopsidedness": uneven,
    }
    basics = {"snr": snr, "width": fit[:, 2], "offset": np.hypot(fit[:, 0], fit[:, 1])}
    shares = {f"{name}_share": _share(values, snr) for name, values in modes.items()}
    return basics | {"snr_over_misfit": snr / (core + 0.3)} | modes | shares


@cache
def _rings(size: int) -> tuple[Array, Array, Array]:
    """Give the pixels in order of radius, where each ring starts among them, and their radii."""
    radius = np.hypot(*(np.indices((size, size)) - size // 2)).ravel()
    order = np.argsort(radius, kind="stable")
    return order.astype(np.uint32), np.searchsorted(radius[order], _RING_EDGES), radius[order]


def _profile(scaled: Array) -> Table:
    """Give the mean, scatter and extremes of rings about the middle, to show holes and halos."""
    order, edges, _ = _rings(scaled.shape[1])
    mean, scatter, low, high = measures.rings(scaled, order, edges)
    peak = high[:3].max(axis=0)
    features = {"peak": peak, "deepest": low[:7].min(axis=0)}
    features["deepest_share"] = _share(features["deepest"], peak)
    for k in range(1, len(mean)):
        features |= {
            f"ring{k}_mean_share": _share(mean[k], peak),
            f"ring{k}_scatter_share": _share(scatter[k], peak),
            f"ring{k}_low_share": _share(low[k], peak),
            f"ring{k}_high_share": _share(high[k], peak),
        }
        if k > 2:
            features |= {f"ring{k}_mean": mean[k], f"ring{k}_scatter": scatter[k]}
    return features


def _surroundings(scaled: Array, image: Array) -> Table:
    """Describe the background, from pixels clipped at 3 sigma so that the source counts little.

    `grain` and `grain_contrast` are the average and |difference| of the mean products of adjacent
    pixels along x and along y. `stripe` is the greatest |mean| of a row or column, and
    `mask_distance` the radius of the nearest masked pixel, up to 10.
    """
    size, clipped = scaled.shape[1], scaled.clip(-3, 3)
    flat = clipped.reshape(len(image), -1)
    across, down = (np.vecdot(flat[:, :-size], flat[:, n:][:, : size**2 - size]) for n in (1, size))
    lines = np.hstack([np.einsum("nyx->nx", clipped), np.einsum("nyx->ny", clipped)])
    order, _, radius = _rings(size)
    masked = np.isnan(image).reshape(len(image), -1)
    some = np.flatnonzero(masked.any(axis=1))
    nearest = np.full(len(image), 10.0)
    nearest[some] = np.minimum(radius[masked[some][:, order].argmax(axis=1)], 10)
    return {
        "grain": (across + down) / 2 / size**2,
        "grain_contrast": np.abs(across - down) / size**2,
        "stripe": np.abs(lines).max(axis=1) / size,
        "mask_distance": nearest,
    }


def _context(images: Mapping[str, Array], noise: Array, fit: Array, snr: Array) -> Table:
    """Compare the source with what the science and template images hold at its place."""
    features: Table = {}
    forced: Table = {}
    for name in ("science", "template"):
        scaled, own_noise = measures.standardise(np.ascontiguousarray(images[name]))
        own_fit = measures.fit_gaussians(scaled)
        shape = _shape(scaled, own_fit)
        terms = measures.shapelets(scaled, fit)
        forced[name] = terms[:, 0, 0] * own_noise / noise
        mean, _, low, high = measures.rings(scaled, *_rings(scaled.shape[1])[:2])
        peak = high[:3].max(axis=0)
        kept = ("snr", "width", "elongation_share", "coma_share", "wings_share", "roughness_share")
        described = {key: shape[key] for key in kept} | {
            "forced": forced[name],
            "forced_share": _share(forced[name], snr),
            "slope_share": _share(np.hypot(terms[:, 0, 1], terms[:, 1, 0]), terms[:, 0, 0]),
            "width_ratio": fit[:, 2] / own_fit[:, 2],
            "separation": np.hypot(*(own_fit - fit).T[:2]),
            "sharpness": _share(mean[1], mean[0]),
            "deepest": low[:5].min(axis=0),
            "brightest": high.max(axis=0) * own_noise / noise,
            "neighbour_share": _share(high[5:8].max(axis=0), peak),
            "halo": mean[6] * own_noise / noise,
        }
        features |= {f"{name}_{key}": values for key, values in described.items()}
    change = forced["science"] - forced["template"]
    brighter = np.maximum(np.maximum(forced["science"], forced["template"]), 0)
    return features | {
        "change_share": _share(change, snr),
        "snr_over_source_noise": snr / np.sqrt(1 + brighter / 30),
        "seeing_ratio": features["science_width"] / features["template_width"],
    }
