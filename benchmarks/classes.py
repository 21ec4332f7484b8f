"""`trainkit classify` on real objects of known class, and its speed. Needs light-curve.

python benchmarks/classes.py [accuracy] [peers] [labels] [periods] [unknown] [surveys] [marks]
                             [memory]

Each figure is given for all the sources, and then in brackets for the half that the library's
ranges were not adjusted to.
"""

import sys
import tempfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, Result, call, process
from scale import survey
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.ensemble import RandomForestClassifier as Forest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import simgen
import trainkit
from simgen.core.photometry import magnitude_of
from trainkit.learning.families import class_scores
from trainkit.variability.selection import SHAPE
from trainkit.variability.shape.periods import MIN_PERIOD

ONE = simgen.Workers(jobs=1)
NAMED = {
    "asas-macc": [
        "rr_lyrae_ab",
        "rr_lyrae_c",
        "cepheid",
        "delta_scuti",
        "mira",
        "semiregular",
        "eclipsing",
    ],
    "ztf-bts": ["sn_ia", "sn_ii", "sn_ibc", "slsn"],
}
OTHERS = ("stripe82", "ztf-tde", "ogle-microlensing", "macho-quasars")


@cache
def load(name: str) -> tuple[simgen.LightCurves, pd.DataFrame]:
    """Give a set's curves, and in their order its labels, with the half that was kept `blind`."""
    curves = simgen.read_catalogue(DATA / "classes" / name / "lightcurves.parquet")
    labels = pd.read_csv(DATA / "classes" / name / "labels.csv", dtype={"source_id": str})
    labels = (
        labels.set_index("source_id").loc[curves.sources["source_id"].astype(str)].reset_index()
    )
    labels["blind"] = [zlib.crc32(text.encode()) % 2 == 1 for text in labels["source_id"]]
    labels["scored"] = labels["label"].isin(NAMED.get(name, labels["label"].dropna()))
    return curves, labels


@cache
def classified(name: str, classes: tuple[str, ...] = (), seed: int = 1) -> pd.DataFrame:
    asked = trainkit.Classifying(classes=classes)
    return trainkit.classify(load(name)[0], asked, seed=seed, workers=ONE).to_pandas()


def scores(labels: pd.DataFrame, found: pd.DataFrame, rows: pd.Series) -> dict:
    columns = labels["label"], found["class"], found["probability"]
    return class_scores(*(np.array(column[rows].tolist()) for column in columns))


def show(title: str, labels: pd.DataFrame, found: pd.DataFrame) -> None:
    every, blind = (
        scores(labels, found, labels["scored"] & half) for half in (True, labels["blind"])
    )
    figures = [
        f"{n} {every[n]:.3f} ({blind[n]:.3f})" for n in ("balanced_accuracy", "calibration_error")
    ]
    recall = {name: round(float(share), 2) for name, share in every["recall"].items()}
    print(f"{title}:", *figures, recall, flush=True)


def accuracy() -> None:
    for name, classes in NAMED.items():
        show(f"{name}, its own classes", load(name)[1], classified(name, tuple(classes)))
    for name in (*NAMED, *OTHERS):
        show(f"{name}, the whole library", load(name)[1], classified(name))


def peer_features(curves: simgen.LightCurves) -> np.ndarray:
    """Give light-curve's features of each band, with a periodogram of the frequencies of ours."""
    import light_curve as lc

    plain = [lc.Amplitude(), lc.AndersonDarlingNormal(), lc.BeyondNStd(1), lc.Cusum(), lc.Eta()]
    plain += [lc.InterPercentileRange(0.1), lc.InterPercentileRange(0.25), lc.Kurtosis()]
    plain += [lc.LinearTrend(), lc.MagnitudePercentageRatio(0.4, 0.05), lc.MaximumSlope()]
    plain += [lc.MedianAbsoluteDeviation(), lc.ReducedChi2(), lc.Skew(), lc.StetsonK()]
    extractor, (source, offsets) = lc.Extractor(*plain), curves.by_band()
    measured, band = (
        curves.measurements,
        curves.epochs.get("band", np.zeros(len(curves.epochs["mjd"]))),
    )
    time, mag = curves.epochs["mjd"][measured["epoch"]], magnitude_of(measured["flux"])
    error, names = measured["flux_err"] / measured["flux"], np.unique(band)
    found = np.full((len(curves), len(names), len(extractor.names) + 4), np.nan)
    for row, start, stop in zip(source, offsets[:-1], offsets[1:], strict=True):
        own = start + np.flatnonzero(np.diff(time[start:stop], prepend=0) > 0)
        if len(own) >= 5:
            t, span = time[own] - time[start], time[stop - 1] - time[start]
            highest = min(1 / MIN_PERIOD, 8 * curves.counts[row] ** 2 / span)
            nyquist = len(t) / 2 / span
            periodogram = lc.Periodogram(
                peaks=2, resolution=3, max_freq_factor=highest / nyquist, nyquist="average"
            )
            values = [
                f(t, mag[own], error[own], check=False, sorted=True, fill_value=np.nan)
                for f in (extractor, periodogram)
            ]
            found[row, names.searchsorted(band[measured["epoch"][start]])] = np.hstack(values)
    return np.nan_to_num(found.reshape(len(curves), -1), nan=np.nan, posinf=1e30).clip(-1e30, 1e30)


@cache
def own_features(name: str) -> np.ndarray:
    rows = trainkit.features(load(name)[0], ["shape"], ONE).drop_duplicates("source_id")
    ranks = rows[[*SHAPE]].replace([np.inf, -np.inf], np.nan).rank(pct=True)
    return ranks.to_numpy()


def as_table(shares: np.ndarray, names: np.ndarray, index: pd.Index) -> pd.DataFrame:
    shares = shares / shares.sum(axis=1, keepdims=True)
    return pd.DataFrame({"class": names[shares.argmax(1)], "probability": shares.max(1)}, index)


def peers() -> None:
    """Train on the real labels in five folds, and divide each class's odds by its share."""
    for name in NAMED:
        curves, labels = load(name)
        known = labels[labels["scored"]]
        names, counts = np.unique(known["label"].tolist(), return_counts=True)
        both = {
            "light-curve's features and a forest": (peer_features(curves), Forest),
            "our features and extra trees": (own_features(name), ExtraTreesClassifier),
        }
        for title, (values, kind) in both.items():
            trees = kind(300, min_samples_leaf=2, max_features=0.25, random_state=1)
            folds = StratifiedKFold(5, shuffle=True, random_state=1)
            given = trees, values[known.index], known["label"].tolist()
            shares = cross_val_predict(*given, cv=folds, method="predict_proba")
            show(
                f"{name}, {title}, on real labels",
                known,
                as_table(shares / counts, names, known.index),
            )


def labels() -> None:
    """Give ten labels of each class, and score the other sources.

    Each draw has its own seed, since one seed's luck is as large as the labels' effect. The run
    without labels has the same seed, and is also scored on all the sources.
    """
    for name, classes in NAMED.items():
        (curves, truth), results = load(name), []
        for seed in range(1, 11):
            given = truth[truth["scored"]].groupby("label").sample(10, random_state=seed)
            asked, rest = trainkit.Classifying(classes=classes), ~truth.index.isin(given.index)
            named = given[["source_id", "label"]]
            both = trainkit.classify(curves, asked, labels=named, seed=seed, workers=ONE)
            trees = ExtraTreesClassifier(300, max_features=0.25, random_state=seed)
            trees.fit(own_features(name)[given.index], given["label"].tolist())
            alone = as_table(trees.predict_proba(own_features(name)), trees.classes_, truth.index)
            unlabelled = classified(name, tuple(classes), seed)
            found = {"both": both.to_pandas(), "simulations": unlabelled, "labels": alone}
            scored = {n: scores(truth, f, truth["scored"] & rest) for n, f in found.items()}
            scored["simulations, on all"] = scores(truth, unlabelled, truth["scored"])
            results.append({n: one["balanced_accuracy"] for n, one in scored.items()})
        table = pd.DataFrame(results).eval("gain = both - simulations")
        print(name, table.agg(["mean", "sem", "min", "max"]).round(4), sep="\n", flush=True)


def periods() -> None:
    """Count the periods that are right to 1%: in classes.csv, and with no class to go by."""
    for name in ("stripe82", "asas-acvs"):
        curves, truth = load(name)
        known = truth["period"].notna()
        feature = trainkit.features(curves, ["fitted_period"], ONE).drop_duplicates("source_id")
        for title, found in (
            ("classes.csv", classified(name)["period"]),
            ("fitted_period", feature["fitted_period"]),
        ):
            right = (np.abs(found.to_numpy() / truth["period"] - 1) < 0.01)[known]
            print(f"{name}, {title}: {right.mean():.3f} ({right[truth['blind']].mean():.3f})")
    show("asas-acvs, the whole library", truth, classified("asas-acvs"))


def unknown() -> None:
    """Leave each class out in turn, and count its sources that come out unknown."""
    for name, classes in NAMED.items():
        curves, truth = load(name)
        for left in classes:
            asked = trainkit.Classifying(classes=[c for c in classes if c != left], examples=600)
            found = trainkit.classify(curves, asked, seed=1, workers=ONE).rows["class"]
            print(f"{left}: {np.mean(found[truth['label'] == left] == 'unknown'):.2f}", flush=True)


def surveys() -> None:
    found = trainkit.classify(DATA / "vast" / "lightcurves.parquet", seed=1, workers=ONE)
    table = found.to_pandas()
    pulsar = table["source_id"].isin(pd.read_csv(DATA / "vast" / "pulsars.csv")["source"])
    top = table["p_pulsar"].rank(ascending=False) <= 0.05 * len(table)
    print("VAST:", found.summary()["classes"], f"{np.sum(top & pulsar)} of {pulsar.sum()} pulsars")

    catalina = DATA / "catalina" / "lightcurves.parquet"
    found = trainkit.classify(catalina, seed=1, workers=ONE)
    known = pd.read_csv(DATA / "catalina" / "variables.csv").rename(columns={"source": "source_id"})
    names = {"RRAB": "rr_lyrae_ab", "RRC": "rr_lyrae_c"} | dict.fromkeys(
        ("EA", "EB", "EW"), "eclipsing"
    )
    known = known[known["type"].isin(names)].merge(found.to_pandas())
    right = known["class"] == known["type"].map(names)
    points = known["source_id"].map(pd.read_parquet(catalina)["source"].value_counts())
    stars = right[points.groupby(known["star"]).idxmax()]  # Each by its longest curve.
    print(
        "Catalina:", found.summary()["classes"], f"{right.sum()} of {len(right)} curves,", end=" "
    )
    print(f"{stars.sum()} of {len(stars)} stars")


def marks() -> None:
    """Try to tell injections of 0.1% from Catalina's own stars, by features and by raw values."""
    curves = simgen.read_catalogue(DATA / "catalina" / "lightcurves.parquet")
    hosts = curves.select(np.flatnonzero(curves.counts >= 20)[:4000])
    for rounding in (True, False):
        tiny = simgen.Variability(
            min_amplitude=1e-3, max_amplitude=1e-3, transient_fraction=0, rounding=rounding
        )
        injected = simgen.inject_into(hosts, tiny, seed=1, workers=ONE)
        injected.sources["visibility"][:] = 10  # Or the set would leave them all out.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "set.h5")
            built = trainkit.write_build(path, hosts, injected, features=["all"], workers=ONE)
            trainkit.export(path, path.with_suffix(".npz"), seed=1)
            arrays, rows = np.load(path.with_suffix(".npz")), trainkit.read_dataset(path).rows
            flux = np.where(arrays["mask"], arrays["flux"], np.nan)
            raw = []
            for values in (flux, np.log(flux), arrays["flux_err"] / flux):
                steps = np.diff(np.sort(values))
                raw += [np.sum(steps == 0, axis=1) / arrays["mask"].sum(axis=1)]
                raw += list(np.nanquantile(steps, [0.1, 0.5, 0.9], axis=1))
            sides = {"features": (rows, [rows[n] for n in built.features]), "arrays": (arrays, raw)}
            for title, (of, columns) in sides.items():
                values, held = np.nan_to_num(columns).T.clip(-1e30, 1e30), of["group"] % 2 == 0
                trees = HistGradientBoostingClassifier().fit(values[~held], of["label"][~held])
                auc = roc_auc_score(of["label"][held], trees.decision_function(values[held]))
                print(f"rounding {rounding}: AUC {auc:.3f} from the {title}")
        print(f"rounding {rounding}: marks_auc {built.checks['marks_auc']:.3f}", flush=True)


def memory() -> None:
    """Apply a stored model to folders of Parquet, one four times as large as the other."""
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        trainkit.classify(survey(work / "first", 10_000), output=work / "model", seed=1)
        for sources in (200_000, 800_000):
            given = work / "model", survey(work / str(sources), sources)
            cost = process("trainkit", "apply", *given, "-o", work / f"{sources}.csv", "--jobs", 1)
            print(f"{sources:,} sources: {cost.cpu:.0f} s, {cost.memory / 1e9:.2f} GB", flush=True)


def run(size: str) -> Iterator[Result]:
    count = 200 if size == "small" else 2000
    catalina = simgen.read_catalogue(DATA / "catalina" / "lightcurves.parquet")
    catalina = catalina.select(np.random.default_rng(1).permutation(len(catalina))[:count])
    for name in ("asas-macc", "stripe82", "ztf-bts", "Catalina"):
        curves = catalina if name == "Catalina" else load(name)[0].select(slice(count))
        made = []
        whole = call(lambda: made.append(trainkit.classify(curves, seed=1, workers=ONE)), 1, False)  # noqa: B023
        ours = call(lambda: trainkit.apply(made[0].model, curves, workers=ONE))  # noqa: B023
        theirs = call(lambda: peer_features(curves), 1)  # noqa: B023
        case = f"classes of {len(curves):,} curves of {name}, from a stored model"
        yield Result(
            case, ours, "light-curve's features", theirs, f"all of `classify`: {whole.cpu:.0f} s"
        )


if __name__ == "__main__":
    parts = accuracy, peers, labels, periods, unknown, surveys, marks, memory
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
