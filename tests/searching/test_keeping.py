"""A search that is stored, updated and applied to other curves."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import simgen
import trainkit
from simgen.core.errors import InputError
from trainkit.cli import app

QUICK = trainkit.Search(injections=0)


@pytest.fixture(scope="module", autouse=True)
def no_report():
    """The page is tested elsewhere, and would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainkit.report.search.write_report", lambda path, *_, **__: path.touch())
        yield


@pytest.fixture(scope="module")
def rows(made_up):
    return made_up(3, 0.05, sources=400, epochs=20)[0]


def last(rows, count=1):
    return rows.groupby("field").mjd.rank("dense", ascending=False) <= count


@pytest.fixture(scope="module")
def stored(rows, tmp_path_factory):
    """A search of all but the last epoch, and its folder."""
    folder = tmp_path_factory.mktemp("stored") / "search"
    labels = pd.DataFrame({"source_id": [1, 2], "label": ["variable", "artefact"]})
    return trainkit.search(rows[~last(rows)], QUICK, output=folder, labels=labels), folder


def run(*words):
    return CliRunner().invoke(app, [*map(str, words)])


def by_id(found):
    frame = found if isinstance(found, pd.DataFrame) else found.to_pandas()
    return frame.set_index("source_id").sort_index()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_stored_search_comes_back_whole(stored, follows_its_schema):
    found, folder = stored
    again = trainkit.read_search(folder)
    pd.testing.assert_frame_equal(again.to_pandas(), found.to_pandas())
    pd.testing.assert_frame_equal(pd.DataFrame(again.curve(3)), pd.DataFrame(found.curve(3)))
    assert again.summary() == found.summary()
    follows_its_schema(folder / "search.h5")
    follows_its_schema(folder / "search.json")


def flip_a_bit(folder):
    content = bytearray((folder / "search.h5").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "search.h5").write_bytes(content)


def from_the_future(folder):
    with h5py.File(folder / "search.h5", "a") as file:
        file.attrs["format_version"] = 99


def from_the_first_release(folder):
    (folder / "search.h5").unlink()
    summary = json.loads((folder / "search.json").read_text())
    del summary["checksum"]
    (folder / "search.json").write_text(json.dumps(summary))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (flip_a_bit, "damaged"),
        (lambda folder: (folder / "search.h5").write_bytes(b"\x89HDF"), "truncated"),
        (lambda folder: (folder / "search.json").unlink(), "has no search.json"),
        (from_the_future, "upgrade"),
        (from_the_first_release, "kept no calibration"),
    ],
)
def test_a_folder_that_cannot_be_carried_on_is_refused(stored, tmp_path, harm, message):
    harm(shutil.copytree(stored[1], tmp_path / "copy"))
    done = run("search", "--update", tmp_path / "copy", "-o", tmp_path / "new")
    assert (done.exit_code, message in done.output) == (2, True), done.output


def test_an_update_equals_one_search_and_says_what_changed(rows, stored, tmp_path):
    (earlier, folder), rows = stored, rows.copy()
    known, before = by_id(earlier), contents(folder)
    known = known[known.index.isin(rows.source_id[last(rows)])]
    quiet, loud = (known[known.status == s].index[5] for s in ("not_selected", "candidate"))
    rows.loc[last(rows) & rows.source_id.isin([quiet, loud]), "flux_mjy"] *= 5
    newcomer = rows[last(rows)].head(1).assign(source_id=9999, flux_mjy=80.0, dec=0.123)
    new = pd.concat([rows[last(rows, 3)], newcomer])
    updated = trainkit.search(new, update=folder, output=tmp_path)
    ours, whole = by_id(updated), by_id(trainkit.search(pd.concat([rows, newcomer]), QUICK))
    assert ours.status.equals(whole.status)
    np.testing.assert_allclose(ours.p_value, whole.p_value, rtol=1e-6)
    assert ours.vetted[[1, 2, 3]].tolist() == ["variable", "artefact", ""]
    counts = updated.summary()["update"]
    assert counts["rows_added"] == last(rows).sum() + 1
    assert counts["rows_repeated"] == len(new) - counts["rows_added"]
    changes = by_id(pd.read_csv(tmp_path / "changes.csv"))
    assert changes.change[[quiet, loud]].tolist() == ["became_candidate", "changed"]
    assert changes.new_ratio[quiet] == pytest.approx(5, rel=0.3)
    assert "times its earlier flux" in changes.reason[quiet]
    crossed = ours.status.eq("candidate") != by_id(earlier).status.eq("candidate").reindex(
        ours.index, fill_value=False
    )
    assert set(changes.index[changes.change != "changed"]) == set(ours.index[crossed])
    assert (changes.change == "changed").sum() <= 3
    assert contents(folder) == before
    assert trainkit.read_search(tmp_path).summary() == updated.summary()


def test_a_search_of_an_earlier_release_keeps_its_verdicts_when_searched_again(stored):
    """Such a search is read without its `searcher`, and the new one ranks otherwise."""
    backwards = {name: column[::-1] for name, column in stored[0].ranked.items()}
    migrated = replace(stored[0], searcher=None, ranked=backwards)
    for again in (migrated.calibrated()[0], trainkit.search(update=migrated)):
        assert by_id(again).query("vetted != ''").vetted.to_dict() == {1: "variable", 2: "artefact"}
        assert by_id(again).status.equals(by_id(stored[0]).status)


def test_an_update_keeps_the_settings_that_are_not_typed(rows, tmp_path):
    odd = rows.rename(columns={"flux_mjy": "S", "flux_err_mjy": "eS"})
    odd[~last(rows)].to_csv(tmp_path / "old.csv", index=False)
    odd[last(rows)].to_csv(tmp_path / "new.csv", index=False)
    options = ("--columns", "flux=S,flux_err=eS", "--flux-unit", "mJy", "--injections", 0)
    first = run("search", tmp_path / "old.csv", "-o", tmp_path / "a", "--top", 0.1, *options)
    assert first.exit_code == 0, first.output
    update = ("search", tmp_path / "new.csv", "--update", tmp_path / "a", "--json", "-o")
    done = run(*update, tmp_path / "b", "--fdr", 0.01)
    assert json.loads(done.output)["update"]["rows_added"] == last(rows).sum()
    search = json.loads((tmp_path / "b/search.json").read_text())["recipe"]["search"]
    assert (search["fdr"], search["top"], search["injections"]) == (0.01, None, 0)
    assert "would be lost" in run(*update, tmp_path / "a", "--overwrite").output
    done = run("apply", tmp_path / "a", tmp_path / "old.csv", "-o", tmp_path / "judged.csv")
    assert done.exit_code == 0, done.output
    own = (by_id(pd.read_csv(tmp_path / name)) for name in ("judged.csv", "a/candidates.csv"))
    np.testing.assert_allclose(*(frame.score for frame in own), rtol=1e-6)


def test_positions_that_wander_give_the_twins_of_one_table(rows):
    rows = rows[last(rows, 6)]
    twin = rows[rows.source_id == 0].assign(source_id=9999, flux_mjy=lambda r: r.flux_mjy + 0.1)
    twin["dec"] += np.where(last(twin), 0, 3 / 3600)  # Together only in the new epoch.
    rows = pd.concat([rows, twin], ignore_index=True)
    rows["ra"] += np.random.default_rng(1).normal(0, 1e-5, len(rows))
    updated = trainkit.search(rows[last(rows)], update=trainkit.search(rows[~last(rows)], QUICK))
    pd.testing.assert_frame_equal(updated.to_pandas(), trainkit.search(rows, QUICK).to_pandas())


def test_rows_that_are_all_known_change_nothing(rows, stored):
    updated = trainkit.search(rows[~last(rows)], update=stored[0])
    assert updated.summary()["update"]["rows_added"] == len(updated.changes["change"]) == 0


def test_sources_with_no_ids_are_followed_by_position(rows):
    bare, reading = rows.drop(columns="source_id"), simgen.Reading(match_radius=2)
    bare = bare[last(rows, 8)]
    earlier = trainkit.search(bare[~last(bare, 2)], QUICK, reading=reading)
    parts = [bare[last(bare, 2) & ~last(bare)], bare[last(bare)]]
    ours, whole = (
        found.to_pandas().sort_values("dec")
        for found in (
            trainkit.search(parts, update=earlier),
            trainkit.search(bare, QUICK, reading=reading),
        )
    )
    np.testing.assert_allclose(ours.p_value, whole.p_value, rtol=1e-6)


def test_renumbered_sources_are_refused(rows, stored):
    new = rows[last(rows)]
    with pytest.raises(InputError, match="don't name the same sources"):
        trainkit.search(new.assign(source_id=new.source_id + 1), update=stored[0])


def test_a_few_of_the_surveys_own_curves_get_their_own_scores(rows, stored):
    found, folder = stored
    few = rows[~last(rows) & (rows.source_id % 40 == 1)]
    judged = by_id(trainkit.apply_search(folder, few))
    own = by_id(found).loc[judged.index]
    np.testing.assert_allclose(judged.score, own.blind_score, rtol=1e-6)
    np.testing.assert_allclose(judged.q_value, own.q_value, rtol=1e-6)


def test_other_fields_with_references_of_their_own_are_judged(made_up, stored):
    other = made_up(4, 0.1, sources=400, epochs=20)[0]
    judged = by_id(trainkit.apply_search(stored[0], other.assign(mjd=other.mjd + 900)))
    own = by_id(trainkit.search(other, QUICK))
    assert (own.q_value < 1e-3).sum() > 3  # Over seeds, 19 +- 4.
    assert judged.status[own.q_value < 1e-3].isin(["candidate", "suspect"]).all()
    assert judged.status[own.q_value > 0.5].ne("candidate").all()


@pytest.mark.parametrize(
    ("altered", "message"),
    [
        (lambda r: r.assign(flux_mjy=1e3 * r.flux_mjy, flux_err_mjy=1e3 * r.flux_err_mjy), "unit"),
        (lambda r: r[r.source_id < 5].assign(mjd=r.mjd + 900), "--update"),
        (lambda r: pd.concat([r.assign(mjd=r.mjd + k) for k in (0, 200, 400)]), "number of points"),
        (lambda r: r.assign(band="L"), "names its bands"),
    ],
)
def test_curves_that_the_calibration_does_not_fit_are_refused(rows, stored, altered, message):
    with pytest.raises(InputError, match=message):
        stored[0].score(altered(rows[~last(rows)]))


def test_a_stray_source_in_another_band_is_not_judged(rows):
    rows = rows[last(rows, 8)].assign(band="L")
    found = trainkit.search(rows, QUICK)
    few = rows[rows.source_id < 6].assign(band=lambda r: np.where(r.source_id == 3, "S", "L"))
    judged = by_id(trainkit.apply_search(found, few))
    assert judged.index[judged.status == "not_judged"].tolist() == [3]
    assert "no such band" in judged.note[3]


def test_several_catalogues_batches_and_bands_are_kept_apart(made_up, monkeypatch):
    monkeypatch.setattr("trainkit.searching.instrument.patches._BATCH_ROWS", 1000)
    first, second = (made_up(seed, sources=200, epochs=10)[0] for seed in (5, 6))
    second["ra"] += 40  # The same IDs and fields, on other sky.
    first, second = (
        pd.concat(
            [r.assign(band="L"), r.assign(band="S", flux_mjy=r.flux_mjy + 0.5)], ignore_index=True
        )
        for r in (first, second)
    )
    earlier = trainkit.search([first, second[~last(second)]], QUICK)
    assert len(earlier.catalogues()) == 2 < len(earlier.batches)
    new = second[last(second)].copy()
    bright = new.nlargest(1, "flux_mjy").index[0]
    new.loc[bright, "flux_mjy"] *= 5
    updated = trainkit.search(new, update=earlier)
    change = pd.DataFrame(updated.changes).iloc[0]
    assert (change.source_id, change.catalogue[-3:]) == (new.source_id[bright], "(2)")
    assert change.new_ratio == pytest.approx(5, rel=0.15)

    own = updated.to_pandas().query("catalogue.str.endswith('(1)') and source_id % 50 == 0")
    scores = updated.score(first[first.source_id % 50 == 0])
    np.testing.assert_allclose(scores, by_id(own).score, rtol=1e-6)
    cell = {"min_snr": 50, "min_duration": 100, "max_duration": 100, "map_levels": 2}
    result = trainkit.completeness(search=updated, types=["flare"], injections=100, seed=1, **cell)
    assert [field.area for field in result.fields] == pytest.approx([4] * 4, rel=0.2)  # 4 sigma.
    assert sum(result.curve("all families").injected) == 100
    assert np.min(result.maps[0].fraction) > 0.25  # Over seeds, 0.63 +- 0.10.


@pytest.mark.parametrize("restamp", [lambda mjd: mjd.round(4), lambda mjd: mjd + 0.5])
def test_stored_rows_at_other_times_are_not_counted_twice(rows, stored, restamp):
    with pytest.raises(InputError, match="same measurements at times that differ"):
        trainkit.search(rows.assign(mjd=restamp(rows.mjd)), update=stored[0])


def test_sources_are_not_doubled_by_other_ids_or_another_spelling_of_their_field(rows, stored):
    new = rows[last(rows)]
    with pytest.raises(InputError, match="don't name the same sources"):
        trainkit.search(new.assign(source_id=new.source_id + 5000), update=stored[0])
    found = trainkit.search(new.assign(field=new.field.str.lower()), update=stored[0])
    assert found.update.sources_added == len(set(new.source_id) - set(rows.source_id[~last(rows)]))
