import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from simgen.core.errors import InputError
from simgen.core.results import plain
from simgen.io.recipe import load_recipe
from trainkit.recovery.baseline import compare
from trainkit.recovery.results import Completeness
from trainkit.recovery.settings import Check, CompletenessRecipe
from trainkit.report.completeness import completeness_figure
from trainkit.testing import assert_complete
from trainkit.workflows.completeness import completeness, read_completeness

# From `trainkit completeness --seed 1`.
BASELINE = Path(__file__).with_name("baseline.json")


@pytest.fixture(scope="module")
def baseline():
    return read_completeness(BASELINE)


def redrawn(result, rng, change=lambda curve: 1.0):
    """Draw a run's counts afresh, from its own fractions times `change`."""

    def draw(curve):
        chance = np.minimum(np.array(curve.fraction) * change(curve), 1)
        return replace(curve, recovered=rng.binomial(curve.injected, chance).tolist(), known=None)

    false = list(map(draw, result.false_positives))
    return replace(result, curves=list(map(draw, result.curves)), false_positives=false)


def test_completeness_has_not_regressed():
    assert assert_complete(BASELINE, seed=2).comparison.improvements == []


@pytest.mark.parametrize("change", [{"noise_scale": 1.05}, {"threshold": 8.5}, {"rms": 0.021}])
def test_a_worse_survey_fails_at_the_turn_over(change):
    with pytest.raises(AssertionError, match="completeness fell") as failure:
        assert_complete(BASELINE, seed=3, **change)
    low, high = re.search(
        r"all families, detected, SNR (\S+) to (\S+):", str(failure.value)
    ).groups()
    assert 4 < float(low) < 7 < 9 < float(high) < 16


@pytest.mark.parametrize("scale", [0.9, 0.6])
def test_a_deeper_survey_passes_though_fewer_bright_sources_are_new(baseline, scale):
    result = assert_complete(baseline, seed=4, noise_scale=scale)
    assert {c.stage for c in result.comparison.improvements} == {"detected", "new"}


def test_a_higher_margin_fails_at_the_new_stage_alone(baseline):
    found = completeness(baseline=baseline, seed=5, margin=6).comparison
    assert {change.stage for change in found.regressions} == {"new"}


def test_only_the_family_that_loses_is_named(baseline):
    rng = np.random.default_rng(1)
    for _ in range(5):
        worse = redrawn(baseline, rng, lambda curve: 0.95 if curve.family == "fred" else 1)
        found = compare(worse, redrawn(baseline, rng))
        assert {change.family for change in found.regressions} == {"fred"}
    assert compare(worse, baseline, Check(tolerance=0.06)).passed


def test_equal_runs_pass_even_with_no_tolerance(baseline):
    rng, strict = np.random.default_rng(2), Check(tolerance=0, false_tolerance=0)
    runs = [compare(redrawn(baseline, rng), redrawn(baseline, rng), strict) for _ in range(6)]
    assert all(run.passed for run in runs)


def test_a_rise_in_false_positives_fails_and_a_fall_is_reported(baseline):
    rng = np.random.default_rng(3)
    same = redrawn(baseline, rng)
    more = redrawn(baseline, rng, lambda curve: 1.6 if curve in baseline.false_positives else 1)
    (change,) = compare(more, same).regressions
    assert (change.quantity, change.family, change.stage) == ("false positives", "constant", "new")
    assert change.snr_range[0] < 8 < change.snr_range[1]
    assert compare(same, more).passed and len(compare(same, more).improvements) == 1


def test_another_spread_of_injections_over_the_bins_is_no_change(baseline):
    def weighted(factors):
        curve = baseline.curve("flare")
        counts = {k: (getattr(curve, k) * factors).tolist() for k in ("injected", "recovered")}
        return replace(baseline, curves=[replace(curve, **counts)], false_positives=[])

    found = compare(weighted(np.arange(49, 0, -1) ** 2), weighted(np.arange(1, 50) ** 2))
    assert found.passed and not found.improvements


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--snr", "amplitude"], "its snr is peak"),
        (["--steps", "4"], "steps"),
        (["--max-snr", "64"], "snr_range"),
        (["--reference-rms", "0.03"], "reference_rms"),
        (["--event-times", "random"], "event_times"),
        (["--types", "flare", "--injections", "99"], "'turn_on'"),
        (["--stable", "0", "--injections", "99"], "'constant'"),
    ],
)
def test_what_cannot_be_compared_exits_2(cli, tmp_path, options, named):
    command = ("trainkit", "completeness", "-o", tmp_path / "out", "--baseline", BASELINE)
    assert named in cli.error(*command, *options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored["curves"][1]["injected"].pop(),
        lambda stored: stored["curves"][1]["recovered"].__setitem__(0, 10**6),
        lambda stored: stored["curves"].clear(),
        lambda stored: stored.pop("definitions"),
        lambda stored: stored.update(format="metrics"),
    ],
)
def test_a_damaged_baseline_is_refused(tmp_path, damage):
    stored = json.loads(BASELINE.read_text())
    damage(stored)
    (tmp_path / "bad.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"bad\.json"):
        completeness(baseline=tmp_path / "bad.json")


def test_a_regression_exits_1_and_still_writes_its_report(cli, tmp_path):
    out = tmp_path / "out"
    command = ("trainkit", "completeness", "-o", out, "--seed", 6, "--baseline")
    summary = cli.json(*command, BASELINE, "--noise-scale", 1.1, code=1)
    assert not summary["passed"] and "flare, detected, SNR" in "".join(summary["regressions"])
    assert "Failed" in (out / "report.html").read_text()
    assert (out / "completeness.png").read_bytes().startswith(b"\x89PNG")
    stored = json.loads((out / "completeness.json").read_text())
    assert plain(TypeAdapter(Completeness).validate_python(stored)) == stored
    assert "is also an input" in cli.error(*command, out, "--overwrite")
    assert "is also an input" in cli.error(*command, out)
    assert "--overwrite" in cli.error(*command, BASELINE)


def test_the_built_in_recipe_states_the_defaults():
    recipe = load_recipe("completeness", CompletenessRecipe)
    assert replace(recipe, description="") == CompletenessRecipe()


def test_a_baselines_nearly_empty_bins_are_not_drawn(baseline):
    first, *others = baseline.curves
    sparse = replace(first, injected=[1, *first.injected[1:]], recovered=[1, *first.recovered[1:]])
    figure = completeness_figure(baseline, replace(baseline, curves=[sparse, *others]))
    now, then = (line.get_xdata() for line in figure.axes[0].lines[:2])
    assert np.isfinite(now[0]) and np.isnan(then[0])
