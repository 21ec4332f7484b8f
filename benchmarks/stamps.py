"""The default real/bogus model against the forest of Wright et al., features included.

Run as a program, it gives their accuracy on the ZTF set instead: python benchmarks/stamps.py
With the argument `transfer`, it tests models from simulations on that set, and their calibration.
"""

import gzip
import io
import sys
import tempfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fastavro
import numpy as np
from harness import DATA, Result, call, process
from sklearn.metrics import roc_auc_score

import trainkit
from simgen import Workers
from simgen.stamps import (
    StampCounts,
    Stamps,
    fit_imaging,
    inject_stamps,
    read_stamps,
    simulate_stamps,
    write_stamps,
)
from simgen.stamps.simulation.scene import CANVAS
from trainkit.evaluation.cuts import missed_interval, missed_rate
from trainkit.models.learner import Learner, raw_scores
from trainkit.stamps.building import build_stamp_set
from trainkit.stamps.features import stamp_features
from trainkit.stamps.models import stamp_classifier

ONE = Workers(jobs=1)
SIZES = {"small": StampCounts(real=400, bogus=1600), "large": StampCounts()}


def _train(classifier: Learner, stamps: Stamps) -> None:
    features = stamp_features(stamps, tuple(classifier.features))
    classifier.estimator.fit(classifier.matrix(features), stamps.rows["label"])


def _score(classifier: Learner, stamps: Stamps) -> None:
    for start in range(0, len(stamps), 2000):
        block = stamps.take(slice(start, start + 2000))
        features = stamp_features(block, tuple(classifier.features))
        raw_scores(classifier.estimator, classifier.matrix(features))


def run(size: str) -> Iterator[Result]:
    counts = SIZES[size]
    total = counts.real + counts.bogus
    stamps = simulate_stamps(counts, seed=2, workers=ONE)
    rng = np.random.default_rng(0)
    yield Result(
        f"simulate {total:,} stamps",
        call(partial(simulate_stamps, counts, seed=2, workers=ONE), 1, False),
        "floor: drawing two images of noise for each",
        call(lambda: [rng.standard_normal(2 * CANVAS**2, np.float32).size for _ in range(total)]),
    )
    # The forest takes too long to learn from more, and its shallower trees score the quicker.
    few = simulate_stamps(SIZES["small"], seed=4, workers=ONE)
    names, peer = tuple(stamp_features(few)), "Wright et al.'s forest, on the difference image"
    forest = stamp_classifier(trainkit.Training(model="forest", trees=1000), names, 1)
    training = call(partial(_train, forest, few), 1, False)
    scoring = call(partial(_score, forest, stamps), 1, False)
    for images in ("difference", "all"):
        ours = stamp_classifier(trainkit.Training(images=images), names, 1)
        cost = call(partial(_train, ours, few), 1, False)
        yield Result(f"train on {len(few):,} stamps, {images} images", cost, peer, training)
        cost = call(partial(_score, ours, stamps), 2)
        yield Result(f"score {total:,} stamps, {images} images", cost, peer, scoring)
    with tempfile.TemporaryDirectory() as name:
        yield _streaming(Path(name), stamps, counts)
        if (DATA / "ztf").exists():
            yield _alerts(trainkit.load_model(name))


def _alerts(model: trainkit.Model) -> Result:
    packets = [path.read_bytes() for path in sorted((DATA / "ztf").glob("*.avro"))] * 500

    def decode() -> None:
        for packet in packets:
            alert = next(fastavro.reader(io.BytesIO(packet)))
            for name in ("cutoutScience", "cutoutTemplate", "cutoutDifference"):
                np.frombuffer(gzip.decompress(alert[name]["stampData"]), ">f4", 63**2, 2880)

    cost = call(partial(trainkit.score_alerts, model, packets), 2)
    return Result(
        "score 1,000 ZTF alerts in memory", cost, "floor: fastavro and gzip", call(decode, 2)
    )


def _streaming(folder: Path, stamps: Stamps, counts: StampCounts) -> Result:
    dataset = build_stamp_set(stamps.take(slice(None, None, len(stamps) // 2000)), workers=ONE)
    trainkit.train(dataset, trainkit.Training(test_share=0.25), seed=1, workers=ONE).save(folder)
    write_stamps(folder / "0.h5", counts, seed=3, workers=ONE)
    for number in range(1, 10):
        (folder / f"{number}.h5").hardlink_to(folder / "0.h5")
    options = "-o", folder / "scores.parquet", "--overwrite", "--jobs", 1
    one, ten = (
        process("trainkit", "apply", folder, folder / f, *options) for f in ("0.h5", "?.h5")
    )
    case, note = (
        f"trainkit apply, {10 * len(stamps):,} stamps",
        f"which takes {one.memory / 1e6:.0f} MB",
    )
    return Result(case, ten, "a tenth of them", one, note)


def accuracy() -> None:
    """Print a table for all the ZTF stamps, and for the objects that the design never saw."""
    path = DATA / "ztf" / "stamps.npz"
    ztf = build_stamp_set(path, workers=ONE)
    real, rows = ztf.rows["label"] == 1, ztf.rows
    unseen = np.array([zlib.crc32(name.encode()) % 2 == 1 for name in rows["object_id"]])
    asteroid = rows["family"] == "known_asteroid"
    print(f"{len(real)} stamps, {unseen.sum()} unseen, {asteroid.sum()} of known asteroids")
    print("| model | AUC | missed at 5% | unseen: AUC | unseen: missed at 5% | asteroids kept |")

    def line(title: str, ranking: np.ndarray, score: np.ndarray) -> None:
        cells = [title]
        for some in (slice(None), unseen):
            pair = ranking[some], real[some]
            low, high = missed_interval(*pair, rows["group"][some], 0.05)
            missed = f"{missed_rate(*pair, 0.05):.0%} ({100 * low:.0f} to {100 * high:.0f})"
            cells += [f"{roc_auc_score(*pair[::-1]):.3f}", missed]
        print("| " + " | ".join(cells) + f" | {np.mean(score[asteroid] > 0):.0%} |", flush=True)

    training = partial(trainkit.Training, false_positive_rate=0.05)
    simulated = build_stamp_set(simulate_stamps(seed=1, workers=ONE), workers=ONE)
    for images in ("all", "difference"):
        model = stamp_classifier(training(images=images), simulated.features, 1)
        score = model.fit(simulated.rows, simulated.rows["label"], simulated.rows["group"]).judge(
            rows
        )
        line(f"morphology, {images}, trained on simulated stamps", score, score)
    cases = [("morphology", i, by) for by in ("object", "night") for i in ("all", "difference")]
    for name, images, group_by in [*cases, ("forest", "difference", "object")]:
        settings = training(model=name, images=images, group_by=group_by)
        held = trainkit.train(ztf, settings, seed=1, workers=ONE).main.rows
        line(f"{name}, {images}, by {group_by}", held["ranking"], held["held_out_score"])


def transfer() -> None:
    """Print how models that saw no real source fare on ZTF, before and after calibration."""
    ztf = read_stamps(DATA / "ztf" / "stamps.npz")
    _, night, counts = np.unique(ztf.rows["night"], return_inverse=True, return_counts=True)
    scored = np.argsort(np.argsort(-counts, kind="stable"))[night] % 2 == 1  # Dealt by size.
    real, own = ztf.rows["label"] == 1, ztf.take(~scored)
    imaging = fit_imaging(Stamps(own.images, own.rows | {"label": np.full(len(own), -1)}))
    print(f"{imaging}\nscored half: {np.sum(scored & real)} real, {np.sum(scored & ~real)} bogus")
    bogus = own.take(own.rows["label"] == 0)
    fitted = simulate_stamps(imaging=imaging, seed=1, workers=ONE)
    sets = {
        "simulated": simulate_stamps(seed=1, workers=ONE),
        "simulated, fitted": fitted,
        "injected": [bogus, inject_stamps(bogus, 4, seed=1, workers=ONE)],
        "injected, fitted": [bogus, inject_stamps(bogus, 4, imaging, seed=1, workers=ONE)],
    }
    for title, stamps in sets.items():
        settings = trainkit.Training(test_share=0.05 if "simulated" in title else None)
        dataset = build_stamp_set(stamps, workers=ONE)
        model = trainkit.train(dataset, settings, seed=1, workers=ONE).model
        score = model.classifiers["real_bogus"].judge(stamp_features(ztf))
        pair = score[scored], real[scored]
        print(
            f"{title}: AUC {roc_auc_score(real, score):.3f} on all; on the scored half "
            f"{roc_auc_score(*pair[::-1]):.3f}, missed at 5% {missed_rate(*pair, 0.05):.0%}; "
            f"its cut for {model.settings.false_positive_rate:.0%} passes "
            f"{np.mean(score[scored & ~real] > 0):.0%} and {np.mean(score[scored & real] > 0):.0%}",
            flush=True,
        )
        if title == "simulated":
            _recalibrate(model, ztf, score)


def _recalibrate(model: trainkit.Model, ztf: Stamps, score: np.ndarray) -> None:
    """Set the cut on 100 bogus stamps, and try it on the other objects, fifty times."""
    real, outcomes = ztf.rows["label"] == 1, []
    group = np.unique(ztf.rows["object_id"], return_inverse=True)[1]
    for seed in range(50):
        turn = np.random.default_rng(seed).permutation(group.max() + 1)[group]
        given = np.flatnonzero(~real)[np.argsort(turn[~real])[:100]]
        others = ~np.isin(group, group[given])
        found = trainkit.calibrate(model, ztf.take(given), 0.05, workers=ONE)
        new, old = (m.classifiers["real_bogus"].cut_ for m in (found.model, model))
        rate, recall = (np.mean(score[others & side] > new - old) for side in (~real, real))
        low, high = found.on_sky.false_positive_rate_interval
        outcomes.append([rate, recall, low <= rate <= high, low, high])
    print("  recalibrated: rate, recall, coverage, interval", np.mean(outcomes, axis=0).round(3))


if __name__ == "__main__":
    transfer() if sys.argv[1:] == ["transfer"] else accuracy()
