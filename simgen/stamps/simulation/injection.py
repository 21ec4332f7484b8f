"""Point sources put into the user's own stamps, so that both classes share a survey's noise."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Summary, plain
from simgen.core.seeds import resolve_seed, stream
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers, parallel_map
from simgen.stamps.cutouts import SIZE, Stamps, described, save_stamps
from simgen.stamps.reading.blocks import StampInputs, stamp_blocks
from simgen.stamps.settings import Imaging, StampReading
from simgen.stamps.simulation.detection import Peak, detect
from simgen.stamps.simulation.profiles import Psf, Shape, moffat
from simgen.stamps.simulation.scene import SEARCH, Dice, point_source_noise
from simgen.stamps.simulation.transients import draw_snr
from simgen.table import Array, Table

_RADIUS = np.hypot(*(np.indices((SIZE, SIZE)) - SIZE // 2))
_ERASED, _RIM = _RADIUS < 6.5, (_RADIUS >= 6.5) & (_RADIUS < 8.5)
_QUIET = 4.0  # Sigma, in the matched filter.
_TRIES = 20


@dataclass(frozen=True)
class StampsInjected(Summary):
    """The number of real stamps in a file, and of those that were skipped, by reason."""

    output: PathLike
    real: int
    skipped: dict[str, int]
    seed: int


def inject_stamps(
    into: StampInputs,
    copies: int = 1,
    imaging: Imaging | None = None,
    *,
    reading: StampReading | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
) -> Stamps:
    """Make `copies` real stamps from each of the user's, by adding a Moffat point source.

    Whatever was detected in the middle is first replaced with background from the same stamp's
    corners; the template, and so any host, stays. Stamps that this doesn't leave quiet are
    skipped, and counted in `meta`. Each new stamp keeps the object of the one that it came from.

    Parameters
    ----------
    into : path, Stamps, or a list of them
        What `read_stamps` takes.
    copies : int
        From 1 to 100.
    imaging : Imaging, optional
        The sources' seeing, in pixels, and their signal-to-noise ratios.
    reading : StampReading, optional
        Their labels, and the order of their images.
    seed : int, optional
        By default one is drawn, and stored.
    workers : Workers, optional
        Where the blocks are made.

    Returns
    -------
    Stamps
        All labelled real.

    Examples
    --------
    >>> np.save("noise.npy", np.random.default_rng(1).normal(size=(2, 31, 31, 1)))
    >>> simgen.stamps.inject_stamps("noise.npy", copies=2, seed=1).rows["object_id"].tolist()
    ['noise-0', 'noise-0', 'noise-1', 'noise-1']
    """
    skipped: Counter[str] = Counter()
    made = Stamps.concatenate(
        list(_blocks(into, copies, imaging, reading, resolve_seed(seed), workers, skipped))
    )
    return Stamps(made.images, made.rows, made.meta | {"skipped": dict(skipped)})


@spares_inputs
def write_injected_stamps(
    output: PathLike,
    into: StampInputs,
    copies: int = 1,
    imaging: Imaging | None = None,
    *,
    reading: StampReading | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> StampsInjected:
    """Write what `inject_stamps` would return, in flat memory, and give a summary.

    Parameters
    ----------
    output : path
        The HDF5 file to write.
    into, copies, imaging, reading, seed, workers
        As for `inject_stamps`.
    overwrite : bool
        Whether to replace `output`.

    Returns
    -------
    StampsInjected
        The counts, and the seed.

    Examples
    --------
    >>> np.save("noise.npy", np.random.default_rng(1).normal(size=(2, 31, 31, 1)))
    >>> simgen.stamps.write_injected_stamps("real.h5", "noise.npy", copies=3, seed=1).real
    6
    """
    seed = resolve_seed(seed)
    skipped: Counter[str] = Counter()
    blocks = _blocks(into, copies, imaging, reading, seed, workers, skipped)
    real = save_stamps(blocks, output, overwrite)
    return StampsInjected(output, real.total(), dict(skipped), seed)


def _blocks(
    into: StampInputs,
    copies: int,
    imaging: Imaging | None,
    reading: StampReading | None,
    seed: int,
    workers: Workers | None,
    skipped: Counter[str],
) -> Iterator[Stamps]:
    if not 1 <= copies <= 100:
        raise InputError(f"`copies` must be from 1 to 100, not {copies}.")
    make, made = partial(_block, copies, imaging or Imaging(), seed), False
    tasks = enumerate(stamp_blocks(into, reading))
    for block, reasons in parallel_map(make, tasks, workers, label="injecting"):
        skipped.update(reasons)
        if block is not None:
            made = True
            yield block
    if not made:
        reasons = [f"{why} ({count})" for why, count in skipped.items()]
        raise InputError(f"no stamp can take a source: {'; '.join(reasons)}.")


def _block(
    copies: int, imaging: Imaging, seed: int, task: tuple[int, Stamps]
) -> tuple[Stamps | None, list[str]]:
    number, stamps = task
    dice, reasons = Dice(stream(seed, "injected stamps", number)), []
    made: list[tuple[int, int, float, Table]] = []
    for row, note in enumerate(stamps.rows["note"].tolist()):
        blank = None if note else _emptied({n: a[row] for n, a in stamps.images.items()}, imaging)
        if blank is None:
            reasons.append(note or "its detection is too large to remove")
            continue
        for copy in range(copies):
            tries = (_injected(*blank, dice, imaging) for _ in range(_TRIES))
            if found := next(filter(None, tries), None):
                made.append((row, copy, *found))
            else:
                reasons.append("the source was not detected")
    if not made:
        return None, reasons
    rows, numbers, snr, images = zip(*made, strict=True)
    hosts = table.take(stamps.rows, np.array(rows))
    known = {name: hosts[name] for name in ("mjd", "night")} | {
        "source_id": hosts["source_id"] + "-injected-" + np.array(numbers, "U3"),
        "object_id": np.where(hosts["object_id"] == "", hosts["source_id"], hosts["object_id"]),
        "label": np.ones(len(made)),
        "family": np.full(len(made), "injected"),
        "origin": np.full(len(made), "injected"),
        "snr": np.array(snr),
    }
    meta = {"recipe": plain({"copies": copies, "imaging": imaging}), "seed": seed}
    stacked = {name: np.array([one[name] for one in images]) for name in stamps.images}
    return Stamps(stacked, described(known), meta | {"into": stamps.meta.get("path")}), reasons


def _emptied(images: Table, imaging: Imaging) -> tuple[Table, float] | None:
    """Replace the pixels within 6.5 of the middle by the corners'; give the stamp and its noise.

    Give None if the detection reaches beyond them, or a 4-sigma peak remains.
    """
    difference = images["difference"]
    known = ~np.isnan(difference)
    sky = np.median(difference[known])
    sigma = 1.4826 * float(np.median(np.abs(difference[known] - sky)))
    if np.sum((difference[_RIM & known] - sky) ** 2) >= 2 * sigma**2 * np.sum(_RIM & known):
        return None
    box = np.ix_(known.any(axis=1), known.any(axis=0))
    corners = difference.copy()
    corners[box] = np.fft.fftshift(difference[box])
    change = np.where(_ERASED, corners - difference, 0)
    psf = Psf(Shape.ellipse(imaging.seeing[1], imaging.seeing[1], 0))
    if np.isnan(change).any() or _search(difference + change - sky, sigma, psf, _QUIET):
        return None
    # A source that has faded is shown with the sign of its difference turned.
    sign = 1
    if "science" in images and "template" in images:
        direct = images["science"] - images["template"]
        sign = 1 if np.nansum((direct - np.nanmedian(direct)) * change) <= 0 else -1
    emptied = images | {"difference": sign * (difference + change)}
    if "science" in images:
        emptied["science"] = images["science"] + sign * change
    return emptied, sigma


def _injected(
    images: Table, sigma: float, dice: Dice, imaging: Imaging
) -> tuple[float, Table] | None:
    """Add one source, and give its significance if it is detected on the middle pixel."""
    fwhm = dice.scale(*imaging.seeing)
    psf = dice.psf(fwhm)
    flux = draw_snr(dice, imaging) * point_source_noise(fwhm, sigma**2)
    place = dice.between(-0.5, 0.5), dice.between(-0.5, 0.5)
    source = moffat(SIZE, np.array([[*place, flux, 0, 0, 0]]), psf)
    made = {name: image + source * (name != "template") for name, image in images.items()}
    for peak in _search(made["difference"], sigma, psf, imaging.threshold):
        if peak.x == peak.y == 0 and peak.snr > 0:
            return peak.snr, made
    return None


def _search(difference: Array, sigma: float, psf: Psf, threshold: float) -> list[Peak]:
    canvas = np.pad(difference, SEARCH, constant_values=np.nan).astype(np.float32)
    return detect(canvas, np.full_like(canvas, sigma**2), psf, threshold)
