"""A large stored search: a new epoch added to it, with and without a kill; and curves judged."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Result, process
from scale import survey

OPTIONS = ("--jobs", "1", "--seed", "1")


def split(parts, old, new):
    """Write the last epoch of each part to the file `new`, and the others to the folder `old`."""
    old.mkdir()
    late = []
    for part in parts.iterdir():
        rows = pd.read_parquet(part)
        last = rows.mjd == rows.mjd.max()
        rows[~last].to_parquet(old / part.name, index=False)
        late.append(rows[last])
    pd.concat(late).to_parquet(new, index=False)


def agreement(one, other):
    """Compare two lists, source by source."""
    columns = ["source_id", "status", "q_value"]
    one, other = (pd.read_csv(path, usecols=columns, index_col=0) for path in (one, other))
    other = other.loc[one.index]
    off = np.abs(np.log(one.q_value / other.q_value)).max()
    return f"{np.sum(one.status != other.status)} statuses differ, and q by at most {off:.0e}"


def kill(command, output, batches):
    """Start a search, and kill it once it has tested so many batches."""
    program = shutil.which(command[0], path=Path(sys.executable).parent)
    kept = output.with_suffix(".partial")
    with subprocess.Popen([program, *command[1:], "-o", output]) as running:
        while running.poll() is None and len([*kept.glob("blocks/testing-*.npy")]) < batches:
            time.sleep(0.1)
        running.kill()


def run(size):
    sources = 10**6 if size == "large" else 10**5
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        parts, case = survey(work / "parts", sources), f"{sources:,} sources"
        split(parts, work / "old", work / "new.parquet")

        def search(*given, output):
            return process("trainkit", "search", *given, "-o", work / output, *OPTIONS)

        def beside_one_search(job, cost, listed):
            note = agreement(work / listed, work / "whole/candidates.csv")
            return Result(job, cost, "one search of all the rows", whole, note)

        search(work / "old", output="earlier")
        whole = search(parts, output="whole")
        update = (work / "new.parquet", "--update", work / "earlier")
        cost = search(*update, output="updated")
        job = f"`trainkit search --update`, a 30th epoch of {case}"
        yield beside_one_search(job, cost, "updated/candidates.csv")

        kill(
            ["trainkit", "search", *update, *OPTIONS], work / "resumed", sources // 35_000
        )  # Half of them.
        cost = search(*update, output="resumed")
        yield beside_one_search("the rest of it, after SIGKILL", cost, "resumed/candidates.csv")

        cost = search(parts / "*.parquet", output="pattern")
        job = f"`trainkit search`, {case} as a pattern of parts"
        yield beside_one_search(job, cost, "pattern/candidates.csv")

        for name, given in {"10,000 of them": parts / "part-0.parquet", "all": parts}.items():
            output = ("-o", work / "judged.csv", "--overwrite", "--jobs", 1)
            cost = process("trainkit", "apply", work / "whole", given, *output)
            yield beside_one_search(
                f"`trainkit apply` with that search, {name}", cost, "judged.csv"
            )
