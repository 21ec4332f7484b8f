"""Files of format version 1 open, whole, in every release; new files follow their schemas."""

import json
import shutil
from pathlib import Path

import h5py
import jsonschema
import numpy as np
import pandas as pd
import pytest
import sklearn
from packaging.version import Version

import simgen
import trainkit
from simgen import InputError
from simgen.io.recipe import built_in, read_toml
from trainkit.schemas import schemas

STORED = Path(__file__).parent / "version1"
SCHEMAS = schemas()
READERS = {
    "truth.h5": lambda path: {"sources": simgen.read_truth(path).columns},
    "curves.h5": lambda path: {
        n: getattr(simgen.read_curves(path), n) for n in ("sources", "epochs", "measurements")
    },
    "dataset.h5": lambda path: {"rows": trainkit.read_dataset(path).rows},
    "stamps.h5": lambda path: {
        n: getattr(simgen.stamps.read_stamps(path), n) for n in ("rows", "images")
    },
}


@pytest.mark.parametrize("name", READERS)
def test_every_stored_column_is_read(name):
    with h5py.File(STORED / name) as file:
        for group, columns in READERS[name](STORED / name).items():
            for column, stored in file[group].items():
                values = stored.asstr()[:] if stored.dtype.kind == "S" else stored[:]
                np.testing.assert_array_equal(columns[column], values, f"{group}/{column}")


@pytest.mark.parametrize("name", ["thresholds", "logistic", "margin", "svm"])
def test_stored_models_give_their_stored_scores(name):
    written = json.loads((STORED / name / "model.json").read_text())["versions"].get("sklearn")
    if name == "svm" and Version(sklearn.__version__) < Version(written):
        pytest.skip(f"scikit-learn need not read what a later version ({written}) wrote")
    model = trainkit.load_model(STORED / name)
    scores = trainkit.apply(model, STORED / "curves.h5", all_rows=True).sort_values("source_id")
    expected = np.array(json.loads((STORED / "scores.json").read_text())[name], float)
    np.testing.assert_allclose(scores["score"], expected, atol=1e-5)


@pytest.mark.parametrize("name", READERS)
def test_a_newer_file_is_refused_by_name(tmp_path, name):
    shutil.copyfile(STORED / name, tmp_path / name)
    with h5py.File(tmp_path / name, "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match=rf"{name} has '\w+' format version 2"):
        READERS[name](tmp_path / name)


def test_a_stored_search_keeps_its_list_and_judges_its_own_curves_alike(tmp_path):
    shutil.unpack_archive(STORED / "search.zip", tmp_path)
    listed = pd.read_csv(tmp_path / "candidates.csv")
    opened = trainkit.read_search(tmp_path).to_pandas()
    pd.testing.assert_series_equal(opened["score"], listed["score"], rtol=1e-5)
    applied = pd.DataFrame(trainkit.apply_search(tmp_path, tmp_path / "survey.csv"))
    assert set(applied.query("status == 'candidate'")["source_id"]) == {"S57", "S58", "S59"}


def test_a_stored_search_is_searched_again_for_its_calibration_and_says_so(tmp_path, caplog):
    shutil.unpack_archive(STORED / "search.zip", tmp_path)
    opened, rows = trainkit.read_search(tmp_path), pd.read_csv(tmp_path / "survey.csv")
    first = opened.to_pandas().iloc[0]
    assert first["median_flux"] == pytest.approx(np.nanmedian(opened.curve(1)["corrected"]))
    assert opened.summary()["candidates"] == 3 and not caplog.records
    assert "searched again" in trainkit.apply_search(tmp_path, rows).attrs["warnings"][0]
    updated = trainkit.search(update=tmp_path, output=tmp_path / "new")
    assert "searched again" in updated.warnings[0]
    afresh = trainkit.search(rows, opened.settings)
    np.testing.assert_allclose(*(np.sort(f.ranked["p_value"]) for f in (updated, afresh)), 1e-6)
    assert json.loads((tmp_path / "new/search.json").read_text())["format_version"] == 2
    caplog.clear()
    result = trainkit.completeness(search=tmp_path, injections=100, maps=False, seed=1)
    assert sum(result.curve("all families").injected) == 100
    assert "searched again" in caplog.text


def test_a_newer_model_is_refused_by_name(tmp_path):
    document = json.loads((STORED / "logistic" / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(document | {"format_version": 2}))
    with pytest.raises(InputError, match="'model' format version 2"):
        trainkit.load_model(tmp_path)


def test_new_files_follow_their_schemas(follows_its_schema, tmp_path):
    simgen.write_truth(simgen.grid(), tmp_path / "truth.h5")
    simgen.write_injection(tmp_path / "curves.h5", simgen.grid(), seed=1)
    simgen.stamps.write_stamps(tmp_path / "stamps.h5", simgen.stamps.StampCounts(real=2, bogus=2))
    stable = simgen.stable(simgen.Stable(sources=500), seed=1)
    trainkit.write_build(tmp_path / "dataset.h5", stable, tmp_path / "curves.h5")
    trainkit.train(tmp_path / "dataset.h5", seed=1).save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 6
    for path in [*tmp_path.iterdir(), STORED.parents[1] / "recovery" / "baseline.json"]:
        follows_its_schema(path)
    with h5py.File(tmp_path / "curves.h5", "a") as file:
        del file["measurements/flux"].attrs["unit"]
    with pytest.raises(jsonschema.ValidationError):
        follows_its_schema(tmp_path / "curves.h5")


@pytest.mark.parametrize("name", built_in())
def test_the_built_in_recipes_follow_their_schemas(name):
    recipe = read_toml(built_in()[name])
    jsonschema.validate(
        recipe,
        SCHEMAS[f"recipe-{recipe.get('kind', 'campaign' if 'campaign' in recipe else 'curves')}"],
    )
