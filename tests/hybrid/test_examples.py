import json
import multiprocessing
import pickle
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import simgen
import trainkit
from simgen import InputError, Variability, Workers
from simgen.stamps import StampCounts, simulate_stamps
from trainkit.hybrid import examples, exporting, sequences

ONE = Workers(jobs=1)


@pytest.fixture(scope="module")
def hosts():
    survey = simgen.Survey(bands=(120e6, 180e6), coverage=0.8)
    return simgen.stable(simgen.Stable(sources=300, min_flux=1), survey=survey, seed=1, workers=ONE)


@pytest.fixture(scope="module")
def built(hosts, tmp_path_factory):
    path, variables = tmp_path_factory.mktemp("set") / "set.h5", simgen.inject_into(hosts, seed=1)
    return trainkit.write_build(path, hosts, variables, clean=False, workers=ONE)


def test_every_format_holds_the_curves_as_they_were_measured(
    cli, hosts, built, tmp_path, monkeypatch
):
    monkeypatch.setattr(examples, "_BLOCK_ROWS", 101)  # Parts the bands of some sources.
    monkeypatch.setattr(exporting, "_BLOCK_BYTES", 20_000)
    for suffix in ("npz", "h5", "parquet"):
        cli("trainkit", "export", built.output, "--seed", 1, "-o", tmp_path / f"a.{suffix}")
    arrays, stored = dict(np.load(tmp_path / "a.npz")), pq.read_table(tmp_path / "a.parquet")
    bands, meta = arrays.pop("bands"), json.loads(arrays.pop("meta").item())
    with h5py.File(tmp_path / "a.h5") as file:
        for name, values in arrays.items():
            np.testing.assert_array_equal(file[name][:].astype(values.dtype), values)
            np.testing.assert_array_equal(stored[name].to_pylist(), values)
    assert (meta["seed"], np.sum(arrays["label"] == 0)) == (1, 300)
    for row in (0, 50, 299):
        own, mask = pd.DataFrame(hosts.curve(row)).sort_values(["mjd", "band"]), arrays["mask"][row]
        np.testing.assert_allclose(arrays["time"][row, mask], own.mjd - own.mjd.min(), atol=1e-5)
        np.testing.assert_allclose(arrays["flux"][row, mask], own.flux, 1e-6)
        assert bands[arrays["band"][row, mask]].tolist() == own.band.tolist()
    assert not arrays["flux_err"][~arrays["mask"]].any()
    rows = pd.DataFrame({name: arrays[name] for name in ("group", "split", "label", "weight")})
    assert rows.groupby("group").split.nunique().max() == 1
    assert np.mean(rows.split == "train") == pytest.approx(0.7, abs=0.08)
    assert rows.groupby("label").weight.sum().tolist() == pytest.approx([300, 300])
    lazy = trainkit.Examples(built.output, "test", seed=1)
    np.testing.assert_array_equal(lazy[:]["flux"], arrays["flux"][rows.split == "test"])
    monkeypatch.setattr(sequences, "_CHEAP_BYTES", 0)
    np.testing.assert_array_equal(lazy[[-1, 3]]["flux"], lazy[:]["flux"][[-1, 3]])


def test_an_upper_limit_is_neither_a_flux_nor_padding(hosts):
    curves = hosts.select(slice(1))
    curves.measurements["flux"][0] = np.nan
    seen = sequences.Sequences({0: curves}).padded(
        30, dict.fromkeys(("input", "curve"), np.array([0]))
    )
    assert (seen["limit"].sum(), seen["mask"].sum()) == (1, curves.counts[0] - 1)
    assert seen["flux"][seen["limit"]] == 0 < seen["flux_err"][seen["limit"]]


def test_stamps_are_filled_and_masked(tmp_path):
    stamps = simulate_stamps(StampCounts(real=6, bogus=6), seed=1, workers=ONE)
    stamps.images["science"][2, :4] = np.nan
    trainkit.write_stamp_set(tmp_path / "set.h5", stamps, workers=ONE)
    done = trainkit.export(tmp_path / "set.h5", tmp_path / "set.npz", seed=1)
    arrays = np.load(tmp_path / "set.npz")
    given = np.stack([stamps.images[name] for name in arrays["channels"]], axis=1)
    assert done.shape == (12, 3, 31, 31)
    np.testing.assert_array_equal(np.where(arrays["mask"], arrays["image"], np.nan), given)
    assert arrays["image"][2, 0, 0, 0] == np.nanmedian(given[2, 0])


def test_what_cannot_be_exported_is_refused(cli, hosts, built, tmp_path):
    assert ".npz" in cli.error("trainkit", "export", built.output, "-o", tmp_path / "a.csv")
    cli.error("trainkit", "export", built.output, "-o", built.output, "--overwrite")
    features = trainkit.features(hosts, workers=ONE)
    trainkit.write_build(tmp_path / "f.h5", features, simgen.inject_into(hosts, seed=1))
    with pytest.raises(InputError, match="only features"):
        trainkit.export(tmp_path / "f.h5", tmp_path / "a.npz")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", [trainkit.Examples, trainkit.FreshInjections])
def test_other_processes_read_the_same_examples(built, kind):
    dataset = kind(built.output, "validation", seed=1)
    expected = [one["flux"] for one in dataset]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        batches = pool.map(dataset.batches(16).__getitem__, range(len(dataset.batches(16))))
    np.testing.assert_array_equal(np.concatenate([batch["flux"] for batch in batches]), expected)
    assert len(pickle.loads(pickle.dumps(dataset))) == len(expected)


def test_fresh_injections_change_with_the_pass_and_keep_to_their_split(built):
    fresh = trainkit.FreshInjections(built.output, "train", seed=1)
    first, second = fresh[:], fresh.for_pass(1)[:]
    assert set(second["group"]) <= set(trainkit.Examples(built.output, "train", seed=1)[:]["group"])
    repeated = {a.tobytes() for a in first["flux"]} & {a.tobytes() for a in second["flux"]}
    assert repeated <= {a.tobytes() for a in first["flux"][first["label"] == 0]}
    assert len({a.tobytes() for a in first["flux"]}) == len(fresh) > 300
    np.testing.assert_array_equal(fresh.for_pass(1)[:]["flux"], second["flux"])
    none = Variability(min_amplitude=0, max_amplitude=0, transient_fraction=0)
    control = trainkit.FreshInjections(built.output, "train", seed=1, variability=none)[:]
    for name in ("time", "flux", "flux_err", "mask"):
        np.testing.assert_allclose(*np.split(control[name], 2), rtol=1e-6)


def test_visibility_is_the_significance_of_the_noiseless_curve():
    truth = simgen.grid(simgen.Grid(types=["flare"], peaks=[1.1], quiescent=[1.0]))
    curves = simgen.inject(truth, seed=1)
    true = np.where(np.arange(10) == truth.columns["t0"][0], 1.1, 1.0)
    weights = curves.measurements["flux_err"] ** -2
    expected = np.sqrt(np.sum(weights * (true - np.average(true, weights=weights)) ** 2))
    assert curves.sources["visibility"] == pytest.approx(expected)


def test_an_event_between_the_epochs_is_counted_and_not_learnt_from(hosts):
    brief = Variability(types=["flare"], scintillation_fraction=0, transient_fraction=0)
    brief = replace(brief, min_duration=0.3, max_duration=0.3, min_amplitude=5)
    variables = simgen.inject_into(hosts, brief, seed=1)
    same = [
        np.allclose(variables.curve(n)["flux"], hosts.curve(host)["flux"], 1e-9)
        for n, host in enumerate(variables.sources["host"])
    ]
    assert 100 < sum(same) < 280
    assert variables.sources["visibility"][same].max() < 1e-6
    dataset = trainkit.build(hosts, variables, workers=ONE)
    kept = dataset.rows["source_id"][dataset.rows["label"] == 1].astype(int)
    assert not np.array(same)[kept].any()
    assert dataset.meta["inputs"][1]["counts"]["invisible"] >= sum(same)


def test_the_check_sees_a_cadence_that_gives_the_class_away(hosts, built, tmp_path):
    # Errors follow the flux, so over 20 seeds this is 0.58 with a spread of 0.025: allow 4 sigma.
    assert built.checks["sampling_auc"] < 0.68
    variables = simgen.inject_into(hosts, seed=1)
    variables = replace(variables, epochs=variables.epochs | {"mjd": variables.epochs["mjd"] * 1.2})
    checks = trainkit.write_build(tmp_path / "a.h5", hosts, variables, clean=False).checks
    assert checks["sampling_auc"] > 0.95 > 0.65 > checks["description_auc"]
    assert "a network" in trainkit.export(tmp_path / "a.h5", tmp_path / "a.npz").warnings[0]


@pytest.mark.parametrize("rms", [0.02, 0.03])
def test_the_check_tells_a_grids_brightness_from_a_difference_in_noise(rms, tmp_path):
    stable = simgen.stable(simgen.Stable(sources=3000), seed=1)
    curves = simgen.inject(simgen.grid(survey=simgen.Survey(rms=rms)), 5, seed=1)
    auc = trainkit.write_build(tmp_path / "a.h5", stable, curves).checks["sampling_auc"]
    # With the same noise it is 0.52, with a spread of 0.015 over seeds.
    assert auc < 0.62 if rms == 0.02 else auc > 0.7


def test_names_in_any_script_survive_the_blocks(hosts, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "_BLOCK_ROWS", 16)
    names = [f"\u03b7 Car {n}" for n in range(20)]
    some = hosts.select(slice(20))
    some = replace(some, sources=some.sources | {"source_id": np.array(names)})
    trainkit.write_build(tmp_path / "a.h5", some, simgen.inject_into(some, seed=1), clean=False)
    trainkit.export(tmp_path / "a.h5", tmp_path / "a.npz")
    assert np.load(tmp_path / "a.npz")["source_id"][:20].tolist() == names
