"""Completeness and validation: their cost, and how often the regression test is right.

`python benchmarks/completeness.py` runs the regression test on 100 seeds for each kind of change,
and checks the intervals of rates on 100 skies. The arguments `survey`, `finder` and `rates` choose.
"""

import runpy
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import DATA, Result, call, process
from sklearn.linear_model import LogisticRegression

import trainkit
from simgen.runtime.parallel import Workers
from trainkit.evaluation.splits import Splitter
from trainkit.learning.training import classifier_for, usable_rows
from trainkit.learning.validation import split_counts, split_parts
from trainkit.recovery.baseline import compare
from trainkit.recovery.results import POOLED, Completeness, Curve
from trainkit.workflows.completeness import completeness

TESTS = Path(__file__).resolve().parents[1] / "tests" / "recovery"
BASELINE = TESTS / "baseline.json"
IMPORTS = "import sklearn.linear_model, matplotlib.pyplot"


def run(size: str) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        command = ("trainkit", "completeness", "-o", Path(folder) / "out", "--overwrite")
        yield Result(
            "trainkit completeness, the default check against a baseline",
            process(*command, "--baseline", BASELINE, "--jobs", 1, repeats=3),
            "floor: importing scikit-learn and pyplot",
            process("python", "-c", IMPORTS, repeats=3),
        )
        if size == "large":
            one = process(*command, "--injections", 10**8, "--jobs", 1)
            tenth = process(*command, "--injections", 10**7, "--jobs", 1)
            yield Result("trainkit completeness, 10^8 injections", one, "10^7 of them", tenth)
            two = process(*command, "--injections", 10**8, "--jobs", 2)
            note = f"{one.wall / two.wall:.2f} times as fast by the clock"
            yield Result("the same with --jobs 2", two, "--jobs 1", one, note)
    yield Result(
        "completeness(), 2 x 10^6 ten-epoch injections",
        call(lambda: completeness(injections=2 * 10**6, stable=0, workers=Workers(jobs=1))),
        "floor: NumPy drawing the deviates",
        call(lambda: [np.random.default_rng(n).standard_normal(10**5).size for n in range(200)]),
    )
    if DATA.is_dir():
        yield repeated_splits(1000)


def repeated_splits(repeats: int) -> Result:
    """Time our repeats against default fits, and count the splits where converged fits differ."""
    folder = DATA / "lofar-rsm"
    dataset = trainkit.build(folder / "stable_sources.csv", folder / "sim_*.csv")
    classifier, channel = classifier_for(dataset, trainkit.Training(), 1)
    rows = usable_rows(dataset, classifier, channel)
    values, y = classifier.matrix(rows), rows["label"] == 1
    x = np.column_stack([np.log10(values[:, :3]), values[:, 3]])
    splitter = Splitter(rows["group"], y)
    count = partial(split_counts, classifier, np.ascontiguousarray(values.T), y, splitter, 1)
    trials = [(split, 1, {}) for split in range(repeats)]

    def loop(weighted: bool = False, **options: object) -> np.ndarray:
        errors = []
        for split in range(repeats):
            part = split_parts(splitter, 1, split)
            x_train, y_train = x[part == 0], y[part == 0]
            odds = y.sum() / (~y).sum() * (~y_train).sum() / y_train.sum()
            weights = np.where(y_train, odds, 1) if weighted else None
            fitted = LogisticRegression(C=10, **options).fit(x_train, y_train, weights)
            errors.append(np.bincount(part[fitted.predict(x) != y], minlength=3))
        return np.array(errors)

    ours = count(trials)["counts"][:, :, 1:3].sum(axis=2)
    same = (ours == loop(True, solver="newton-cholesky", tol=1e-12)).all(axis=1).sum()
    return Result(
        f"validate, {repeats:,} logistic repeats on the LOFAR tables",
        call(lambda: count(trials), 1, warm=False),
        "floor: a loop of default scikit-learn fits",
        call(loop, 1, warm=False),
        f"errors equal those of converged fits on {same:,} splits",
    )


def losing(result: Completeness, family: str, share: float, seed: int) -> Completeness:
    """Drop a share of one family's detections at random."""
    rng = np.random.default_rng(seed)

    def thinned(curve: Curve) -> Curve:
        return replace(curve, recovered=rng.binomial(curve.recovered, 1 - share).tolist())

    kept = [c for c in result.curves if c.family != POOLED]
    lose = (family, "detected")
    return replace(result, curves=[thinned(c) if (c.family, c.stage) == lose else c for c in kept])


def failures(runs: int = 100) -> Counter[str]:
    """Count the runs that fail, each with a new seed, and against a new baseline."""
    failed: Counter[str] = Counter()
    baseline = completeness(seed=1000)
    families = [c.family for c in baseline.curves if c.stage == "new" and c.family != POOLED]
    for n in range(runs):
        same = completeness(seed=1001 + n)
        changed = {
            "another seed": same,
            "noise scale 1.05": completeness(seed=2000 + n, noise_scale=1.05),
            "threshold 8.5": completeness(seed=3000 + n, threshold=8.5),
            "one family loses 5%": losing(same, families[n % len(families)], 0.05, n),
        }
        failed.update({name: not compare(run, baseline).passed for name, run in changed.items()})
        baseline = same
    return failed


def finder_failures(runs: int = 100) -> Counter[str]:
    """Do the same for the made-up source finder of the tests, with each of their faults."""
    gate = runpy.run_path(str(TESTS / "test_gate.py"))
    faults = {"another seed": {}} | {name: fault for name, (fault, _) in gate["FAULTS"].items()}
    failed: Counter[str] = Counter()
    for n in range(runs):
        baseline = completeness(**gate["finder"]([n, 99]))
        for kind, (name, fault) in enumerate(faults.items()):
            verdict = compare(completeness(**gate["finder"]([n, kind], **fault)), baseline)
            failed[name] += bool(verdict.regressions) if fault else not verdict.passed
    return failed


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["survey", "finder", "rates"]
    for name, trial in {"survey": failures, "finder": finder_failures}.items():
        for change, count in trial().items() if name in chosen else ():
            print(f"{name}, {change}: {count:d} of 100 fail")
    if "rates" in chosen:
        covered = runpy.run_path(str(TESTS / "test_rates.py"))["covered"](100)
        print(f"rates: {covered:d} of 100 intervals hold the true rate")
