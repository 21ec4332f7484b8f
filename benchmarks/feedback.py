"""Known variables found in 50 and 100 questions, with and without feedback, for docs/vetting.md.

    pip install coniferest
    python benchmarks/feedback.py CACHE [meerkat|vast|catalina ...]

Each survey is searched once, and its table is kept in the folder CACHE.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from coniferest.label import Label
from coniferest.pineforest import PineForest
from harness import DATA

import simgen
import trainkit
from trainkit.searching.feedback import shapes, with_feedback
from trainkit.searching.labels import ARTEFACT, UNVETTED, VARIABLE

ROUNDS, QUESTIONS, SEEDS = 10, 10, 5


def searched(name, cache):
    """Give a survey's sources, best first, and mark its known variables."""
    if not (path := cache / f"{name}.npz").exists():
        curves, settings = DATA / name / "lightcurves.parquet", trainkit.Search(injections=0)
        np.savez(path, **trainkit.search(curves, settings, workers=simgen.Workers(jobs=1)).ranked)
    ranked = dict(np.load(path))
    known = pd.read_csv(DATA / name / ("pulsars.csv" if name == "vast" else "variables.csv"))
    known = known.rename(columns={"runcat": "source_id", "source": "source_id"})
    known = pd.MultiIndex.from_frame(known.filter(["field", "source_id"]))
    return ranked, pd.MultiIndex.from_arrays([ranked[n] for n in known.names]).isin(known)


def found_by(scores, variable):
    """Count those found half way and at the end. `scores` is given the labels so far."""
    label, found = np.full(len(variable), UNVETTED), []
    for _ in range(ROUNDS):
        order = np.argsort(-scores(label), kind="stable")
        asked = order[label[order] == UNVETTED][:QUESTIONS]
        label[asked] = np.where(variable[asked], VARIABLE, ARTEFACT)
        found.append(np.sum(label == VARIABLE))
    return np.array([found[ROUNDS // 2 - 1], found[-1]])


def pine_forest(features, variable):
    """The mean and range over seeds, with PineForest's default settings."""

    def scores(label):
        asked = label != UNVETTED
        answers = np.where(label[asked] == VARIABLE, Label.ANOMALY, Label.REGULAR)
        return -forest.fit_known(features, features[asked], answers).score_samples(features)

    found = []
    for seed in range(SEEDS):
        forest = PineForest(n_jobs=1, random_seed=seed)
        found.append(found_by(scores, variable))
    return [f"{each.mean():.1f} ({each.min()} to {each.max()})" for each in np.transpose(found)]


def compare(name, cache):
    ranked, variable = searched(name, cache)
    chosen = ranked["status"] == "candidate"
    ranks = np.column_stack([ranked["rank"], np.argsort(np.argsort(ranked["p_value"])) + 1])
    features = np.column_stack([shapes(ranked, chosen), np.log(ranks)])
    return {
        "survey": name,
        "known": variable.sum(),
        "questions": [ROUNDS // 2 * QUESTIONS, ROUNDS * QUESTIONS],
        "fixed ranking": found_by(lambda _: ranked["score"], variable),
        "feedback": found_by(lambda x: with_feedback(ranked | {"label": x})["score"], variable),
        "PineForest": pine_forest(features, variable),
        "on candidates alone": pine_forest(features[chosen], variable[chosen]),
    }


if __name__ == "__main__":
    (cache := Path(sys.argv[1])).mkdir(exist_ok=True)
    names = sys.argv[2:] or ["meerkat", "vast", "catalina"]
    print(pd.concat(pd.DataFrame(compare(name, cache)) for name in names).to_string(index=False))
