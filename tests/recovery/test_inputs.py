import numpy as np
import pandas as pd
import pytest

import simgen
import trainkit
from simgen.core.errors import InputError
from simgen.core.settings import Grid, Stable
from simgen.io.curves import write_curves
from simgen.runtime.parallel import Workers
from simgen.sources.truth_file import write_truth
from trainkit.recovery.engine import Trial
from trainkit.workflows.completeness import completeness

GRID = Grid(min_flux=0.08, max_flux=0.64, levels=7, quiescent=0.0)
SMALL = {"injections": 250_000, "stable": 1000, "types": ["fred", "periodic"], "seed": 1}


@pytest.fixture(scope="module")
def curves():
    return simgen.inject(simgen.grid(GRID), 50, seed=1)


@pytest.fixture(scope="module")
def tables(curves):
    """Truth and detections, with the sources crowded around RA 0 and the north pole."""
    rng, n = np.random.default_rng(1), len(curves)
    truth = pd.DataFrame({k: curves.sources[k] for k in ("source_id", "family", "peak")})
    polar, step = np.arange(n) % 2 == 0, np.arange(n) // 2
    x, y = (step % 40 - 20) * 0.01, (step // 40 - 17) * 0.01

    def sky(x, y):
        ra = np.where(polar, np.degrees(np.arctan2(y, x)), x) % 360
        return {"ra": ra, "dec": np.where(polar, 90 - np.hypot(x, y), y)}

    dx, dy = rng.uniform(-2, 2, (2, n)) / 3600
    found = truth.assign(**sky(x + dx, y + dy), new=curves.sources["new_source"] >= 0)
    found = found.loc[np.repeat(found.index, curves.sources["detections"])]
    return truth.assign(**sky(x, y)), found.sample(frac=1, random_state=1).drop(columns="peak")


def counts(result):
    return {(c.family, c.stage): (c.bins, c.injected, c.recovered) for c in result.curves}


def test_sources_that_were_never_detected_are_in_the_denominator(cli, curves, tmp_path):
    write_curves(curves, tmp_path / "curves.h5")
    stable = simgen.stable(Stable(sources=2000), seed=1)
    write_curves(stable, tmp_path / "stable.h5")
    files = tmp_path / "curves.h5", tmp_path / "stable.h5"
    summary = cli.json("trainkit", "completeness", *files, "-o", tmp_path / "out")
    assert summary["injected"] == 8 * 7 * 50 + 2000
    assert summary["false_positive_rate"]["new"] == np.mean(stable.sources["new_source"] >= 0)
    rows = pd.read_csv(tmp_path / "out" / "completeness.csv")
    flares = rows.query("family == 'flare' and stage == 'detected'")
    seen = curves.counts[curves.sources["family"] == "flare"].reshape(7, 50) > 0
    assert flares["fraction"].tolist() == seen.mean(axis=1).tolist()
    assert flares["snr"].to_numpy() == pytest.approx(np.geomspace(4, 32, 7), rel=1e-5)


def test_injections_into_real_curves_are_counted_beside_their_hosts():
    made = simgen.stable(Stable(sources=300), seed=1)
    rows = {"source_id": made.owner, "mjd": made.epochs["mjd"][made.measurements["epoch"]]}
    rows |= {"flux_Jy": made.measurements["flux"], "flux_err": 0.03}
    real = simgen.read_catalogue(pd.DataFrame(rows))
    injected = simgen.inject_into(real, seed=1)
    result = completeness(curves=[injected, real])
    assert (result.injected, result.definitions.reference_rms) == (
        len(injected),
        pytest.approx(0.03, 0.2),
    )
    assert result.to_pandas().query("family != 'all families'").injected.sum() == len(injected)
    assert len(result.plot().axes) == 1 and len(repr(result)) < 2000
    with pytest.raises(InputError, match="holds no truth"):
        completeness(curves=real)


def test_selection_is_what_apply_would_list(curves):
    stable = simgen.stable(Stable(sources=3000), seed=2)
    model = trainkit.train(
        trainkit.build(stable, simgen.inject(simgen.grid(), seed=2)), seed=1
    ).model
    listed = trainkit.apply(model, curves).query("score > 0")["source_id"].astype(int)
    selected = completeness(curves=curves, model=model).curve("all families", "selected")
    assert sum(selected.recovered) == listed.nunique() > 0
    with pytest.raises(InputError, match="policy"):
        completeness(model=model, policy="vast")


@pytest.mark.parametrize("matching", [{"radius": 5}, {"id_column": "source_id"}])
def test_another_pipelines_tables_give_the_same_curves(curves, tables, tmp_path, matching):
    tables[0].to_csv(tmp_path / "truth.csv", index=False)
    tables[1].to_parquet(tmp_path / "found.parquet")
    files = {"truth": tmp_path / "truth.csv", "detections": tmp_path / "found.parquet"}
    result = completeness(**files, reference_rms=0.02, **matching)
    assert counts(result) == counts(completeness(curves=curves))
    assert result.skipped == {}
    assert result.summary()["recovered"]["detected"] == np.count_nonzero(curves.counts)


def test_a_pipeline_that_finds_nothing_fails_its_baseline(cli, tables, tmp_path):
    truth, found = tmp_path / "truth.csv", tmp_path / "found.csv"
    tables[0].to_csv(truth, index=False)
    tables[1].to_csv(found, index=False)
    command = ("trainkit", "completeness", "--truth", truth, "--detections", found, "--radius", 5)
    cli(*command, "--reference-rms", 0.02, "-o", tmp_path / "before")
    tables[1][:0].to_csv(found, index=False)
    cli(*command, "--baseline", tmp_path / "before", "-o", tmp_path / "after", code=1)


def test_units_forced_fits_and_strangers_are_accounted_for(tmp_path):
    (tmp_path / "t.csv").write_text("Name;Peak (mJy);Type\na;160;Flare\nb;160;flare\nc;0;flare\n")
    (tmp_path / "d.csv").write_text("name,forced\na,no\na,no\nb,yes\nz,no\n,no\n")
    result = completeness(
        truth=tmp_path / "t.csv", detections=tmp_path / "d.csv", reference_rms=0.02
    )
    assert counts(result) == {("flare", "detected"): ([24], [2], [1])}
    assert sorted(result.skipped.values()) == [1, 1, 1, 1]


def test_our_own_truth_file_can_be_matched(tmp_path):
    write_truth(simgen.grid(GRID), tmp_path / "grid.h5")
    found = pd.DataFrame({"truth_id": [5, 6, 6]})
    result = completeness(truth=tmp_path / "grid.h5", detections=found, reference_rms=0.02)
    assert result.curve("flare").recovered == [0, 0, 0, 0, 0, 1, 1]


def test_input_that_would_mislead_is_refused(curves, tables):
    truth, found = tables
    theirs = {"truth": truth, "detections": found, "reference_rms": 0.02}
    refused = {
        "both IDs and positions": theirs,
        "`reference_rms`": {"truth": truth, "detections": found, "radius": 5},
        "no row": theirs | {"radius": 1e-4},
        "repeated": theirs | {"truth": truth.assign(source_id=1), "id_column": "source_id"},
        "needs a family": theirs | {"truth": truth.replace("flare", ""), "radius": 5},
        "the most is 200": theirs | {"truth": truth.assign(family=truth.index), "radius": 5},
        "not on the sky": theirs | {"truth": truth.assign(dec=100), "radius": 5},
        "`noise_scale` has no effect": {"curves": curves, "noise_scale": 1.05},
        "Did you mean 'threshold'": {"treshold": 5},
        "below the quiescent": {"quiescent": 100},
    }
    for message, arguments in refused.items():
        with pytest.raises(InputError, match=message):
            completeness(**arguments)


def test_a_users_names_stay_text(tmp_path):
    truth = pd.DataFrame({"id": [1, 2], "peak": [1, 2], "family": ["<script>$_^$", "=1+1"]})
    completeness(truth=truth, detections=truth[["id"]], reference_rms=0.02, output=tmp_path)
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert "\n=1" not in (tmp_path / "completeness.csv").read_text()


def test_a_users_family_is_injected():
    def late(t, t0=8.0):
        return 0.5 * (t >= t0)

    result = completeness(families=[late], types=["late", "turn_on"], injections=20_000, seed=1)
    assert result.curve("late").snr50.value > 2 * result.curve("turn_on").snr50.value


def test_a_recipe_keeps_the_position_in_its_table_of_epochs(tmp_path):
    places = {"ra": [10, 10, 50, 50, 50], "dec": 0, "rms": [0.01, 0.01, 0.5, 0.5, 0.5]}
    pd.DataFrame({"mjd": 60000 + np.arange(5)} | places).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "r.toml").write_text("[survey]\nepoch_table = 'log.csv'\nposition = [10, 0]")
    result = completeness(tmp_path / "r.toml", injections=99, stable=0, seed=1)
    assert result.definitions.reference_rms == 0.01


def test_a_recipe_with_rates_writes_its_maps(cli, tmp_path):
    options = ("--map-levels", 3, "--injections", 99, "--stable", 0, "--found", 3, "--seed", 1)
    cli("trainkit", "completeness", "completeness-rates", *options, "-o", tmp_path)
    cells = pd.read_csv(tmp_path / "maps.csv").dropna(subset="rate")
    assert len(cells) > 9
    assert cells["rate"].to_numpy() == pytest.approx(3 / (100 * cells["control_time"].to_numpy()))


@pytest.mark.parametrize("event_times", ["fixed", "random"])
def test_the_number_of_jobs_changes_nothing(event_times):
    one, two = (
        completeness(**SMALL, event_times=event_times, workers=Workers(jobs=n)) for n in (1, 2)
    )
    assert one.curves == two.curves


def test_an_interrupted_run_carries_on(tmp_path, monkeypatch):
    count, started = Trial._count, []

    def interrupted_once(*arguments):
        started.append(arguments[-1].start)
        if len(started) == 2:
            raise KeyboardInterrupt
        return count(*arguments)

    whole = completeness(**SMALL)
    monkeypatch.setattr(Trial, "_count", interrupted_once)
    options = SMALL | {"output": tmp_path / "out", "workers": Workers(jobs=1)}
    with pytest.raises(KeyboardInterrupt):
        completeness(**options)
    assert completeness(**options | {"seed": None}).curves == whole.curves
    assert started[2] == started[1] > 0
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_injections_into_a_catalogue_serve_as_their_own_truth(tmp_path):
    curves = simgen.inject_into(simgen.stable(Stable(sources=200), seed=1), seed=1)
    write_curves(curves, tmp_path / "curves.h5")
    found = pd.DataFrame({"source_id": curves.sources["source_id"][::5]})
    result = completeness(truth=tmp_path / "curves.h5", detections=found, reference_rms=0.02)
    assert result.injected == len(curves)
    assert sum(result.curves[0].recovered) == len(found)
