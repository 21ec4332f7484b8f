"""The accuracy figures of docs/search.md and docs/methods.md, from the real data.

python benchmarks/accuracy.py [paper|injections|meerkat|flexible|like ...]
"""

import sys

import numpy as np
import pandas as pd
from harness import DATA

import simgen
import trainkit

LOFAR = DATA / "lofar-rsm"
DESIGN_FIELDS = ["MAXIJ1820", "EXO1846", "H1743"]


def meerkat(seeds=(1, 2, 3)):
    """Known variables in the top 5% and 10% of the search's ranking of all six fields."""
    known = pd.read_csv(DATA / "meerkat" / "variables.csv").rename(columns={"runcat": "source_id"})
    lines = []
    for seed in seeds:
        found = trainkit.search(DATA / "meerkat" / "lightcurves.parquet", seed=seed)
        ranked = pd.DataFrame(found.candidates).merge(known)
        design = ranked["field"].isin(DESIGN_FIELDS)
        for name, rows in {"design": ranked[design], "unseen": ranked[~design], "all": ranked}.items():
            top = {f"top {p}%": np.sum(rows["rank"] <= 49 * p) for p in (5, 10)}
            lines.append({"fields": name, "known": len(rows), **top})
    return pd.DataFrame(lines).groupby("fields", sort=False).agg(["mean", "min", "max"])


if __name__ == "__main__":
    for name in sys.argv[1:] or ["paper", "injections", "meerkat", "flexible", "like"]:
        print(f"\n{name}: {globals()[name].__doc__}\n{globals()[name]().round(3).to_string()}")
