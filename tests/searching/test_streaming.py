"""A folder of Parquet parts gives what its rows give in memory, however it is read."""

import os
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import simgen
import trainkit
from simgen import InputError, Workers
from simgen.io.curves import curves_in
from simgen.io.readers.parquet import large_parts

QUICK, BARE = trainkit.Search(injections=200), trainkit.Search(injections=0)
ONE = Workers(jobs=1)
SMALL = {
    "simgen.io.readers.parquet.MOST_IN_MEMORY": 1000,
    "simgen.io.readers.parquet.CHUNK_ROWS": 500,
    "simgen.io.parts.cuts.PIECE_ROWS": 1500,
    "trainkit.searching.instrument.patches._BATCH_ROWS": 2000,
    "trainkit.searching.survey._SAMPLE_ROWS": 3000,
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in SMALL.items():
        monkeypatch.setattr(name, value)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """The page is tested elsewhere, and would take most of the time."""
    monkeypatch.setattr("trainkit.report.search.write_report", lambda path, *_: path.touch())


@pytest.fixture(scope="module")
def rows(made_up):
    """Five small fields, and one that must be cut. The first two overlap, and one image is bad."""
    small = made_up(1, 0.05, sources=400, epochs=16, fields=5)[0]
    large = made_up(2, 0.05, sources=450, epochs=16, fields=1)[0].assign(
        field="wide", ra=lambda r: r.ra + 90
    )
    twin = small[small.source_id == 3].assign(field="F1", source_id=5000)
    twin["mjd"] = np.unique(small.mjd[small.field == "F1"])[: len(twin)]
    large.loc[large.mjd == large.mjd.iloc[5], "flux_mjy"] *= 0.3
    return pd.concat([small, twin, large], ignore_index=True)


def in_parts(rows, folder, parts=7, **options):
    folder.mkdir()
    for number, chosen in enumerate(np.array_split(np.arange(len(rows)), parts)):
        rows.iloc[chosen].to_parquet(folder / f"part-{number}.parquet", index=False, **options)
    return folder


def shuffled(rows, folder):
    return in_parts(rows.sample(frac=1, random_state=1), folder)


def partitioned(rows, folder):
    rows.to_parquet(folder, partition_cols=["field"], index=False)
    return folder


def nested(rows, folder):
    each = rows.groupby(["field", "source_id", "ra", "dec"], as_index=False).agg(list)
    return in_parts(each.sample(frac=1, random_state=1), folder, 3)


def one_row_group(rows, folder):
    return in_parts(rows.sample(frac=1, random_state=2), folder, 1) / "part-0.parquet"


def assert_same_search(path, rows, **options):
    assert large_parts(path, None)
    streamed, held = (trainkit.search(c, QUICK, seed=1, **options) for c in (path, rows))
    pd.testing.assert_frame_equal(streamed.to_pandas(), held.to_pandas(), check_exact=True)
    np.testing.assert_equal(streamed.injections, held.injections)
    np.testing.assert_equal(streamed.curve(1), held.curve(1))
    assert [*map(dict, streamed.accounts.values())] == [*map(dict, held.accounts.values())]
    return streamed


@pytest.mark.parametrize("write", [in_parts, shuffled, partitioned, nested, one_row_group])
def test_a_search_is_the_same_however_the_rows_lie(tmp_path, rows, write):
    found = assert_same_search(write(rows, tmp_path / "parts"), rows).to_pandas()
    assert 13 < np.sum(found.status == "candidate") < 50  # Over seeds, 29 +- 4.
    assert {
        *found.query("duplicate_of != ''")[["source_id", "duplicate_of"]].astype(int).iloc[0]
    } == {3, 5000}


def own_times(rows):
    return rows.assign(mjd=rows.mjd + 4e-4 * np.random.default_rng(1).random(len(rows)))


def awkward(rows):
    """Bands named by frequency, IDs of both sorts, flagged fields, and fill values for errors."""
    upper = rows.assign(
        frequency_mhz=1400 + 3.0 * (rows.field == "wide"), flux_mjy=rows.flux_mjy + 1
    )
    rows = pd.concat([rows.assign(frequency_mhz=900.0), upper], ignore_index=True)
    rows["source_id"] = np.where(rows.field == "F3", "J", "") + rows.source_id.astype(str)
    rows["flagged"] = rows.field.isin(["F4", "F2"])
    rows.loc[::501, "flux_err_mjy"] = 99.0
    return rows


def without_fields(rows):
    return rows.assign(source_id=rows.source_id + 1000 * (rows.field == "wide")).drop(
        columns="field"
    )


def our_own_table(rows):
    return simgen.read_catalogue(rows).to_pandas()


@pytest.mark.parametrize("change", [own_times, awkward, without_fields, our_own_table])
def test_and_whatever_they_hold(tmp_path, rows, change):
    rows = change(rows)
    assert_same_search(shuffled(rows, tmp_path / "parts"), rows)


def test_sources_that_share_a_measurement_are_twins_across_a_cut(tmp_path, rows):
    rows = rows[rows.field == "wide"].copy()
    rows["dec"] += np.random.default_rng(1).normal(0, 3e-4, len(rows))
    twin = rows[rows.source_id == 7].assign(source_id=9000)
    twin.iloc[1:, twin.columns.get_loc("dec")] += 2e-3
    rows = pd.concat([rows, twin])
    groups = trainkit.features(shuffled(rows, tmp_path / "parts")).set_index("source_id").group
    assert groups[7] == groups[9000] and groups.nunique() == len(groups) - 1


@pytest.mark.parametrize("change", [pd.DataFrame.copy, awkward, own_times])
def test_features_a_set_and_its_candidates(tmp_path, rows, change):
    rows = change(rows)
    folder = shuffled(rows, tmp_path / "parts")
    variables = simgen.inject(simgen.grid(), seed=1)
    results, summaries = [], []
    for name, given in {"streamed": folder, "held": rows}.items():
        clean, hybrid = tmp_path / f"{name}.parquet", tmp_path / f"{name}.h5"
        written = trainkit.write_features(given, clean, clean=True)
        assert written.quality["reasons"].keys() == {"flux scale"}
        summaries.append([*map(written.quality.get, ("epochs", "corrected", "rejected"))])
        trainkit.write_build(hybrid, given, variables)
        with h5py.File(hybrid) as file:
            stored = curves_in(file["curves/0"]).to_pandas().drop(columns="epoch")
        model = trainkit.train(tmp_path / "streamed.h5", seed=1).model
        applied = trainkit.apply(model, given, all_rows=True)
        assert np.mean(applied["channel"] != "variable") < 0.1
        results.append([trainkit.features(given), pd.read_parquet(clean), stored, applied])
    for streamed, held in zip(*results, strict=True):
        pd.testing.assert_frame_equal(streamed, held, rtol=1e-9)
    assert summaries[0] == summaries[1]
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("*.partial")]


@pytest.mark.parametrize("sigma", [None, 2.0])
def test_cleaning_one_cut_field_whose_sources_have_their_own_times(tmp_path, rows, sigma):
    rows = without_fields(rows)
    rows["mjd"] += 0.02 * np.random.default_rng(1).random(len(rows))
    options = {"clean": True, "quality": trainkit.Quality(image_sigma=sigma)}
    for name, given in {"streamed": shuffled(rows, tmp_path / "parts"), "held": rows}.items():
        trainkit.write_features(given, tmp_path / f"{name}.csv", **options)
    assert (tmp_path / "streamed.csv").read_text() == (tmp_path / "held.csv").read_text()


def test_the_threshold_and_the_notes_are_the_whole_surveys(tmp_path, rows):
    rows = rows[(rows.field != "F4") | (rows.mjd == rows.mjd[rows.field == "F4"].min())]
    rows = rows.assign(limit_sigma=np.where(rows.field == "F0", 20.0, 5.0))
    reading = simgen.Reading(columns={"threshold": "limit_sigma"})
    written = trainkit.write_features(
        shuffled(rows, tmp_path / "parts"), tmp_path / "f.csv", reading=reading
    )
    assert {*pd.read_csv(tmp_path / "f.csv")["threshold"]} == {5}
    assert written.notes == []


def test_which_files_of_a_folder_are_parts(tmp_path, rows):
    def read(folder):
        return trainkit.write_features(folder, tmp_path / "f.csv", overwrite=True)

    flat = in_parts(rows, tmp_path / "flat")
    in_parts(rows.assign(flux_mjy=1.0), flat / "old")
    (flat / "part-0.parquet").rename(flat / "_first.parquet")
    assert read(flat).rows_read == len(rows) and "not read: 7" in read(flat).notes[0]

    hive = tmp_path / "hats" / "dataset"
    for number, (_, own) in enumerate(rows.groupby("field")):
        (part := hive / f"field=00{number}" / "Norder=3").mkdir(parents=True)
        own.drop(columns="field").assign(Norder=np.uint8(3)).to_parquet(part / "0.parquet")
    (hive / "field=001").rename(tmp_path / "elsewhere")
    (hive / "field=001").symlink_to(tmp_path / "elsewhere")
    in_parts(rows[["ra"]], hive / "results")
    for name in ("properties", "partition_info.csv"):
        (hive.parent / name).write_text("Norder")
    assert read(hive.parent).rows_read == len(rows)
    assert pd.read_csv(tmp_path / "f.csv", dtype=str)["field"][0] == "000"


def test_astropys_coordinates_are_not_lost(tmp_path, rows):
    from astropy.coordinates import SkyCoord
    from astropy.table import QTable

    table = QTable.from_pandas(rows.drop(columns=["ra", "dec"]))
    table["where"] = SkyCoord(rows.ra, rows.dec, unit="deg")
    table.write(tmp_path / "all.parquet")
    assert "ra" in trainkit.features(tmp_path / "all.parquet")


def test_a_small_folder_is_one_table_in_memory(tmp_path, rows):
    curves = simgen.read_catalogue(partitioned(rows, tmp_path / "parts"))
    np.testing.assert_equal(curves.long_table(), simgen.read_catalogue(rows).long_table())


def test_a_file_for_each_source_is_no_part(tmp_path, rows):
    for name, own in rows[rows.field == "F0"].groupby("source_id"):
        own = own.drop(columns="source_id").assign(id=np.arange(len(own)))
        own.to_parquet(tmp_path / f"star{name}.parquet")
    assert large_parts(tmp_path, None) is None
    assert simgen.read_catalogue(tmp_path).sources["source_id"][0] == "star0"


def test_parts_in_different_units_are_not_mixed(tmp_path, rows):
    rows = rows.rename(columns={"flux_mjy": "flux", "flux_err_mjy": "flux_err"})
    (folder := tmp_path / "all.parquet").mkdir()
    for unit, part in zip(("mJy", "Jy"), (rows[::2], rows[1::2]), strict=True):
        part = pa.table(part.reset_index(drop=True))
        fields = [f.with_metadata({"unit": unit}) if "flux" in f.name else f for f in part.schema]
        pq.write_table(part.cast(pa.schema(fields)), folder / f"{unit}.parquet")
    with pytest.raises(InputError, match="another unit for 'flux'"):
        trainkit.features(folder)


def test_a_damaged_part_is_named(tmp_path, rows):
    part = in_parts(rows, tmp_path / "parts") / "part-3.parquet"
    part.write_bytes(part.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"part-3.parquet is truncated"):
        trainkit.search(part.parent, output=tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["parts"]


def test_a_large_search_reads_its_curves_as_they_are_used(tmp_path, rows, monkeypatch):
    monkeypatch.setattr("trainkit.searching.storage.folder._LARGE", 0)
    folder, output = shuffled(rows, tmp_path / "parts"), tmp_path / "out"
    found = trainkit.search(folder, QUICK, output=output, seed=1)
    again = trainkit.search(update=output)
    pd.testing.assert_frame_equal(again.to_pandas(), found.to_pandas())
    np.testing.assert_equal(again.curve(2), found.curve(2))
    trainkit.search(rows[rows.field == "wide"], QUICK, output=output, overwrite=True)
    with pytest.raises(InputError, match="has moved or changed"):
        found.curve(2)


KILLED = """
import importlib, os, signal, sys
from simgen.runtime import resume
import trainkit

for name, value in {limits}.items():
    module, _, name = name.rpartition(".")
    setattr(importlib.import_module(module), name, value)

def save(path, block, save=resume.save_block):
    if path.match(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    save(path, block)

resume.save_block = save
trainkit.search("parts", trainkit.Search(injections=200), output="out", seed=1, update={update!r})
"""


def kill(block, update=None):
    """Start a search in a process of its own, which is killed as it comes to save a block."""
    script = KILLED.format(limits=SMALL, update=update)
    assert subprocess.run([sys.executable, "-c", script, block], check=False).returncode == -9


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_one_job_two_dask_and_a_killed_search_agree(tmp_path, rows, cluster, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shuffled(rows, tmp_path / "parts")

    def listed(workers, output="other"):
        trainkit.search("parts", QUICK, output=output, seed=1, workers=workers, overwrite=True)
        return (tmp_path / output / "candidates.csv").read_bytes()

    expected = listed(ONE)
    assert listed(Workers(jobs=2)) == expected
    assert listed(Workers(scheduler=cluster.scheduler_address)) == expected

    for block in ("regrouping-3.npy", "testing-3.npy"):
        kill(block)
    with pytest.raises(InputError, match="no such file"):
        trainkit.search("parts", QUICK, output="out", seed=1, labels="mistyped.csv")
    examined, examine = [], trainkit.searching.survey.examine
    monkeypatch.setattr(
        "trainkit.searching.survey.examine", lambda *task: examined.append(1) or examine(*task)
    )
    monkeypatch.setattr("simgen.io.parts.regrouping._Reader.__call__", None)
    assert listed(ONE, "out") == expected
    assert len(examined) == len(trainkit.read_search("out").batches) - 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "out", "parts"]


@pytest.fixture
def held(monkeypatch):
    """The number of measurements in each set of light curves that is made."""
    sizes = []
    monkeypatch.setattr(simgen.LightCurves, "__post_init__", lambda c: sizes.append(c.offsets[-1]))
    monkeypatch.setattr("trainkit.searching.instrument.patches._MOST_IN_A_PATCH", 120)
    return sizes


def assert_same_list(one, other):
    """Mean positions are summed in another order when rows are joined, so the last bits differ."""
    frames = (x if isinstance(x, pd.DataFrame) else x.to_pandas() for x in (one, other))
    one, other = (frame.sort_values(["field", "source_id"], ignore_index=True) for frame in frames)
    pd.testing.assert_frame_equal(one.drop(columns="rank"), other.drop(columns="rank"), rtol=1e-5)


def last(rows, count):
    return rows.groupby("field").mjd.rank("dense", ascending=False) <= count


def wandering(rows):
    """Positions that differ between epochs, but for those of one field."""
    off = np.random.default_rng(1).normal(0, 1e-5, len(rows))
    return rows.assign(dec=rows.dec + off * (rows.field != "wide"))


@pytest.mark.parametrize("change", [pd.DataFrame.copy, wandering])
def test_an_update_is_one_search_of_all_the_rows_but_never_holds_them(tmp_path, rows, held, change):
    rows = change(rows)
    late = last(rows, 1) & (rows.source_id % 3 > 0) | (rows.source_id % 50 == 9)
    earlier = trainkit.search(in_parts(rows[~late], tmp_path / "old"), BARE)
    new = rows[late | last(rows, 3) & (rows.source_id % 3 > 0)]
    updated = trainkit.search(shuffled(new, tmp_path / "new"), update=earlier)
    assert max(held) < len(rows) / 3
    assert_same_list(updated, trainkit.search(rows, BARE))
    counts = updated.summary()["update"]
    assert (counts["rows_added"], counts["rows_repeated"]) == (late.sum(), len(new) - late.sum())
    assert counts["sources_added"] == len(updated.to_pandas()) - len(earlier.to_pandas()) > 10
    assert sum(batch.raw.measurements["added"].sum() for batch in updated.batches) == late.sum()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_update_carries_on(tmp_path, rows, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainkit.search(rows[~last(rows, 1)], QUICK, output="old", seed=1)
    in_parts(rows[last(rows, 1)], tmp_path / "parts")
    joined, join = [], trainkit.searching.storage.updating._join
    monkeypatch.setattr(
        "trainkit.searching.storage.updating._join", lambda parts: joined.append(1) or join(parts)
    )
    trainkit.search("parts", QUICK, update="old", output="whole", seed=1)
    pieces = len(joined)
    kill("step-3/joining-4.npy", update="old")
    trainkit.search("parts", QUICK, update="old", output="out", seed=1)
    assert len(joined) == 2 * pieces - 4
    for name in ("candidates.csv", "changes.csv"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_pattern_of_parts_is_one_survey_and_is_never_held_whole(tmp_path, rows, held):
    found = trainkit.search(shuffled(rows, tmp_path / "parts") / "*.parquet", BARE)
    assert max(held) < len(rows) / 3
    assert_same_list(found, trainkit.search(rows, BARE))


def test_other_curves_are_judged_a_piece_at_a_time(tmp_path, rows, held):
    found = trainkit.search(in_parts(rows, tmp_path / "parts"), BARE)
    judged = trainkit.apply_search(found, tmp_path / "parts", output=tmp_path / "judged.csv")
    assert max(held) < len(rows) / 3
    assert_same_list(judged.drop(columns="note"), found)
    # Sources of their own come after all the stored pieces, and their times were rounded.
    few = rows[rows.source_id % 100 == 1].assign(source_id=lambda r: r.source_id + 7000)
    np.testing.assert_allclose(found.score(few.round({"mjd": 9})), found.score(few), rtol=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["judged.csv", "parts"]


def test_an_interrupted_search_of_other_data_in_memory_starts_afresh(tmp_path, rows, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("trainkit.searching.survey.Searcher.with_nulls", interrupt)
        trainkit.search(rows, BARE, output=tmp_path / "out", seed=1)
    other = rows.assign(flux_mjy=rows.flux_mjy + 1)
    found = trainkit.search(other, BARE, output=tmp_path / "out", seed=1)
    assert found.to_pandas().equals(trainkit.search(other, BARE).to_pandas())
