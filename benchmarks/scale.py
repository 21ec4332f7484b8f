"""A search of a survey in Parquet parts: its cost, its memory, and its gain from a second core.

If `EARLIER_TRAINKIT` names the `trainkit` program of another install, that is timed beside it.
"""

import os
import runpy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Result, process

SURVEYS = Path(__file__).resolve().parents[1] / "tests" / "searching" / "conftest.py"
EPOCHS, IN_A_FIELD = 30, 10_000


def survey(folder, sources, one_field=False, own_times=False):
    """Write a part for each 10,000 sources, of which 2% vary. One field has its rows shuffled."""
    rng, parts = np.random.default_rng(1), sources // IN_A_FIELD
    fields = 1 if one_field else parts
    field, names = np.arange(sources) * fields // sources, pa.array(f"F{n}" for n in range(fields))
    mjd = 59000 + np.sort(rng.uniform(0, 900, (fields, EPOCHS)), axis=1)
    gain = rng.normal(1, 0.04, mjd.shape)
    x, y = rng.uniform(0, 2 * np.sqrt(parts / fields), (2, sources))
    ra, dec = 10 + field % 20 * 3 + x, -40 + field // 20 * 3 + y
    level, size = 1 + rng.pareto(1.2, sources), 0.3 * (rng.random(sources) < 0.02)
    rows = rng.permutation(sources * EPOCHS) if one_field else np.arange(sources * EPOCHS)
    folder.mkdir()
    for number, part in enumerate(np.array_split(rows, parts)):
        source, epoch = np.divmod(part, EPOCHS)
        image = field[source], epoch
        flux = rng.normal(level[source] * gain[image] * rng.lognormal(0, size[source]), 0.15)
        columns = {"source_id": source, "field": names.take(field[source])}
        columns |= {"ra": ra[source], "dec": dec[source]}
        columns["mjd"] = mjd[image] + own_times * rng.uniform(0, 4e-4, len(part))
        columns |= {"flux_mJy": flux, "flux_err": np.full(len(part), 0.15)}
        pq.write_table(pa.table(columns), folder / f"part-{number}.parquet")
    return folder


def run(size):
    sources, few = (10**6, 2400) if size == "large" else (10**5, 600)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)

        def cost(command, given, jobs=1, program="trainkit"):
            output = work / {"search": "out", "features": "features.parquet"}[command]
            options = "-o", output, "--overwrite", "--jobs", jobs
            # A floor that was slow by chance would flatter the search.
            repeats = 3 if command == "features" else 1
            return process(program, command, given, *options, repeats=repeats)

        for epochs in (300, 3000):
            made_up = runpy.run_path(SURVEYS)["made_up_survey"]
            rows = made_up(1, 0.03, sources=few, epochs=epochs, fields=1)[0]
            rows.to_parquet(work / f"{epochs}.parquet")
        tenth, fields = survey(work / "tenth", sources // 10), survey(work / "fields", sources)
        many, features = f"{sources:,} sources", "`trainkit features`"
        programs = {"`trainkit search`": "trainkit"}
        if earlier := os.environ.get("EARLIER_TRAINKIT"):
            programs["the earlier search"] = earlier
        for name, program in programs.items():
            search, floor = (partial(cost, job, program=program) for job in ("search", "features"))
            for given in (tenth, work / "300.parquet"):  # They may have to compile.
                search(given), floor(given)
            long, short = (search(work / f"{epochs}.parquet") for epochs in (3000, 300))
            yield Result(f"{name}, {few:,} sources of 3,000 epochs", long, "300 epochs", short)
            yield Result(f"{name}, {many}", search(fields), features, floor(fields))
        case = f"`trainkit search`, {many}"
        one, two = (cost("search", fields, jobs) for jobs in (1, 2))
        gain = f"{one.wall / two.wall:.2f}x on two cores"
        yield Result(case, one, "a tenth of them", cost("search", tenth), gain)
        for name, options in {
            "one shuffled field": {"one_field": True},
            "each with its own times": {"own_times": True},
        }.items():
            folder = survey(work / name, sources, **options)
            yield Result(
                f"{case}, {name}", cost("search", folder), features, cost("features", folder)
            )
