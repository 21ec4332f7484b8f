"""Labelled stamps of real and bogus detections, made in seeded blocks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.core.results import Summary, plain
from simgen.core.seeds import stream
from simgen.runtime.blocks import Block
from simgen.runtime.limits import require_disk, require_memory
from simgen.runtime.output import PathLike, check_output
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run, resumable
from simgen.stamps.cutouts import DESCRIPTION, SIZE, Stamps, described, save_stamps
from simgen.stamps.settings import CHANNELS, Imaging, StampCounts
from simgen.stamps.simulation.artefacts import ARTEFACTS, LOOKALIKES
from simgen.stamps.simulation.detection import Peak, cut_out, detect
from simgen.stamps.simulation.scene import Dice, Scene, Site
from simgen.stamps.simulation.transients import TRANSIENTS, draw_snr

_BLOCK = 1000
_STAMP_BYTES = 4 * len(CHANNELS) * SIZE**2 + 200
_FIRST_NIGHT, _NIGHTS = 56_200, 400
_MOST_TRIES = 2000

Detected = dict[str, Any]


@dataclass(frozen=True)
class StampsWritten(Summary):
    """The stamps in a file, by label and by family, and any blocks kept from an earlier run."""

    output: PathLike
    real: int
    bogus: int
    families: dict[str, int]
    seed: int
    resumed_blocks: int | None


def simulate_stamps(
    counts: StampCounts | None = None,
    imaging: Imaging | None = None,
    *,
    seed: int | None = None,
    workers: Workers | None = None,
) -> Stamps:
    """Simulate science, template and difference stamps of real sources and of artefacts.

    Each scene is exposed, subtracted and searched with a matched filter, and a stamp is cut out
    about a detection. Scenes that give none are drawn again, so the counts are exact.

    Parameters
    ----------
    counts : StampCounts, optional
        How many of each class; by default as many as Wright et al. had.
    imaging : Imaging, optional
        The survey's seeing, in pixels, and its depth.
    seed : int, optional
        By default one is drawn, and stored.
    workers : Workers, optional
        Where the blocks are made.

    Returns
    -------
    Stamps
        The real ones first.

    Examples
    --------
    >>> stamps = simgen.stamps.simulate_stamps(simgen.stamps.StampCounts(real=2, bogus=3), seed=1)
    >>> stamps.rows["label"].tolist(), bool(stamps.rows["snr"].min() > 5)
    ([1, 1, 0, 0, 0], True)
    """
    counts = counts or StampCounts()
    require_memory("these stamps", 2 * _size(counts), "write them to a file with write_stamps")
    with resumable(None, None, seed) as run:
        return Stamps.concatenate(list(_blocks(run, counts, imaging or Imaging(), workers)))


def write_stamps(
    output: PathLike,
    counts: StampCounts | None = None,
    imaging: Imaging | None = None,
    *,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> StampsWritten:
    """Write what `simulate_stamps` would return, in flat memory, and give a summary.

    Parameters
    ----------
    output : path
        The HDF5 file to write.
    counts, imaging, seed, workers
        As for `simulate_stamps`.
    overwrite : bool
        Whether to replace `output`.

    Returns
    -------
    StampsWritten
        The counts, and the seed.

    Examples
    --------
    >>> counts = simgen.stamps.StampCounts(real=2, bogus=3)
    >>> sum(simgen.stamps.write_stamps("stamps.h5", counts, seed=1).families.values())
    5
    """
    counts, imaging = counts or StampCounts(), imaging or Imaging()
    check_output(output, overwrite)
    require_disk(output, 2 * _size(counts))  # The kept blocks, and the file.
    with resumable(output, [counts, imaging], seed) as run:
        families = save_stamps(
            _blocks(run, counts, imaging, workers), output, overwrite, run.folder
        )
    counted = counts.real, counts.bogus, dict(families.most_common())
    return StampsWritten(output, *counted, run.seed, run.resumed or None)


def _size(counts: StampCounts) -> int:
    return (counts.real + counts.bogus) * _STAMP_BYTES


def _blocks(
    run: Run, counts: StampCounts, imaging: Imaging, workers: Workers | None
) -> Iterator[Stamps]:
    tasks = [
        (label, start, min(_BLOCK, total - start))
        for label, total in (("real", counts.real), ("bogus", counts.bogus))
        for start in range(0, total, _BLOCK)
    ]
    meta = {"recipe": plain({"stamps": counts, "imaging": imaging}), "seed": run.seed}
    make = partial(_block, imaging, run.seed)
    for block in run.map(make, tasks, workers, label="stamps", processes=len(tasks) > 6):
        images = {name: block[name] for name in CHANNELS}
        yield Stamps(images, {name: block[name] for name in DESCRIPTION}, meta)


def _block(imaging: Imaging, seed: int, task: tuple[str, int, int]) -> Block:
    label, start, count = task
    dice = Dice(stream(seed, f"{label} stamps", start))
    found = list(islice(_detections(dice, imaging, label == "real"), count))
    columns = {name: np.array([one[name] for one in found]) for name in found[0]}
    # With the seed in their names, objects of different runs stay apart when sets are joined.
    prefix = f"{label}-{seed}-"
    known = columns | {
        "source_id": np.strings.add(prefix, np.arange(start, start + count).astype("U10")),
        "object_id": np.strings.add(f"{prefix}object-", (start + columns["first"]).astype("U10")),
        "label": np.full(count, label == "real"),
        "origin": np.full(count, "simulated"),
        "night": np.floor(columns["mjd"]),
    }
    return described(known) | {name: columns[name].astype(np.float32) for name in CHANNELS}


def _detections(dice: Dice, imaging: Imaging, real: bool) -> Iterator[Detected]:
    """Yield real or bogus detections without end; `first` is the number of its object's first."""
    shares: dict[Any, float] = TRANSIENTS if real else ARTEFACTS
    if not real and (odds := imaging.lookalikes / (1 - imaging.lookalikes)):
        shares = shares | {kind: share * odds for kind, share in LOOKALIKES.items()}
    kinds, limits, made = list(shares), np.cumsum(list(shares.values())), 0
    while True:
        kind = kinds[np.searchsorted(limits, dice.between(0, limits[-1]))]
        tries = ((_real if real else _bogus)(kind, dice, imaging) for _ in range(_MOST_TRIES))
        found = next(filter(None, tries), None)
        if found is None:
            raise InputError(
                f"no {kind.__name__} reaches the threshold of {imaging.threshold:g} sigma; "
                "lower `threshold`, or raise `snr`."
            )
        yield from (one | {"family": kind.__name__, "first": made} for one in found)
        made += len(found)


def _real(kind: Callable[..., Any], dice: Dice, imaging: Imaging) -> list[Detected]:
    site, x, y = Site.draw(dice, imaging), dice.between(-0.5, 0.5), dice.between(-0.5, 0.5)
    transient, start, found = kind(site, dice, x, y, draw_snr(dice, imaging)), _night(dice), []
    for night, snr in zip(transient.nights.tolist(), transient.snr.tolist(), strict=True):
        if abs(snr) < imaging.threshold / 3:
            continue
        scene, flux = Scene(site, dice, imaging), snr * site.unit
        scene.new += scene.draw(x, y, flux, transient.shape)
        images, variance = scene.expose()
        for peak in detect(images["difference"], variance, scene.psf, imaging.threshold):
            # A peak that is mostly the residual of something else is no detection of this source.
            if math.hypot(peak.x - x, peak.y - y) < 1.5 and 0.5 < peak.flux / flux < 2:
                found.append(_measured(scene, images, peak, start + night, imaging))
                break
    return found


def _bogus(kind: Callable[[Scene], None], dice: Dice, imaging: Imaging) -> list[Detected]:
    scene = Scene(Site.draw(dice, imaging), dice, imaging)
    kind(scene)
    images, variance = scene.expose()
    peaks = detect(images["difference"], variance, scene.psf, imaging.threshold)
    if not peaks:
        return []
    peak = peaks[int(dice.between(0, len(peaks)))]
    return [_measured(scene, images, peak, _night(dice), imaging)]


def _night(dice: Dice) -> int:
    return _FIRST_NIGHT + int(dice.between(0, _NIGHTS))


def _measured(scene: Scene, images: Block, peak: Peak, night: int, imaging: Imaging) -> Detected:
    return cut_out(images, peak) | {
        "mjd": night + scene.dice.between(0.25, 0.6),
        "mag": imaging.depth - 2.5 * math.log10(abs(peak.flux) / (5 * scene.site.unit)),
        "snr": abs(peak.snr),
    }
