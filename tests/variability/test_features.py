import itertools
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from simgen import InputError, LightCurves
from simgen.core.lightcurves import offsets_of
from trainkit.feature_table import curve_features, features, running_features
from trainkit.variability.running import eta_sigma
from trainkit.variability.structure import structure_function


def curves_of(fluxes, errors, mjd=None, bands=None):
    counts = [len(flux) for flux in fluxes]
    epochs = {"mjd": np.arange(max(counts), dtype=float) if mjd is None else mjd}
    return LightCurves(
        sources={"source_id": np.arange(len(counts))},
        epochs=epochs | ({} if bands is None else {"band": bands}),
        measurements={
            "epoch": np.concatenate([np.arange(n, dtype=np.int32) for n in counts]),
            "flux": np.concatenate(fluxes),
            "flux_err": np.concatenate(errors),
        },
        offsets=offsets_of(counts),
    )


def by_definition(s, e):
    median, step = np.median(s), np.diff(s)
    z = (s - median) / e
    pairs = [
        (abs(2 * (s[a] - s[b]) / (s[a] + s[b])), abs(s[a] - s[b]) / np.hypot(e[a], e[b]))
        for a, b in itertools.combinations(range(len(s)), 2)
    ]
    m, vs = max((pair for pair in pairs if pair[1] >= 4.3), default=(0, 0))

    def eta(n):
        return np.sum(((s[:n] - np.average(s[:n], weights=e[:n] ** -2)) / e[:n]) ** 2) / (n - 1)

    return {
        "eta": eta(len(s)),
        "v": stats.variation(s, ddof=1),
        "max_flux": s.max(),
        "flux_ratio": s.max() / s.mean(),
        "excess_v": np.sqrt(max(s.var(ddof=1) - np.mean(e**2), 0)) / s.mean(),
        "eta_max": max(eta(n) for n in range(2, len(s) + 1)),
        "v_max": max(0, *(stats.variation(s[:n], ddof=1) for n in range(2, len(s) + 1))),
        "vs": vs,
        "m": m,
        "vs_max": max(pair[1] for pair in pairs),
        "median_flux": median,
        "median_snr": np.median(s / e),
        "robust_v": stats.median_abs_deviation(s, scale="normal") / median,
        "robust_eta": np.median(np.abs(z)) ** 2 / stats.chi2.median(1),
        "max_sigma": z.max(),
        "min_sigma": z.min(),
        "von_neumann": np.mean(step**2) / s.var(ddof=1),
        "successive_eta": np.mean(step**2 / (e[1:] ** 2 + e[:-1] ** 2)),
    }


@given(st.lists(st.integers(2, 25), min_size=1, max_size=5), st.floats(-2, 10), st.integers(0, 99))
def test_features_follow_their_definitions_past_unusable_points(counts, level, seed):
    rng = np.random.default_rng(seed)
    fluxes = [rng.normal(level, 2, n) for n in counts]
    errors = [rng.uniform(0.2, 2, n) for n in counts]
    padded = curves_of(
        [np.insert(flux, 1, [np.nan, 99, 99]) for flux in fluxes],
        [np.insert(error, 1, [1, 0, np.inf]) for error in errors],
    )
    found = curve_features(padded, ["all"])
    for row, curve in enumerate(zip(fluxes, errors, strict=True)):
        expected = by_definition(*curve)
        assert {name: found[name][row] for name in expected} == pytest.approx(expected, rel=1e-8)


def test_the_last_running_values_are_the_plain_ones():
    rng = np.random.default_rng(1)
    fluxes = [1e3 + 1e-3 * rng.standard_normal(n) for n in (1, 2, 10, 300)]
    curves = curves_of(fluxes, [rng.uniform(1e-3, 2e-3, len(flux)) for flux in fluxes])
    plain, running = curve_features(curves), running_features(curves)
    for name in ("eta", "v"):
        np.testing.assert_allclose(running[name][curves.offsets[1:] - 1], plain[name], rtol=1e-9)
    # At a signal-to-noise of a million, sums of squares would have lost every digit.
    assert plain["v"][3] == pytest.approx(statistics.stdev(fluxes[3]) / 1e3, rel=1e-6)


def test_empty_single_and_zero_mean_curves():
    fluxes = [np.zeros(0), np.array([2.0]), np.array([-1.0, 1.0]), np.zeros(0)]
    found = features(curves_of(fluxes, [np.ones(len(flux)) for flux in fluxes]), ["all"])
    assert found.drop(columns=["source_id", "points"]).iloc[[0, 3]].isna().all(axis=None)
    np.testing.assert_array_equal(found[["eta", "v"]][1:3], [[0, 0], [2, np.nan]])


def test_blocks_change_nothing(monkeypatch):
    rng = np.random.default_rng(2)
    fluxes = [rng.normal(5, 1, n) for n in (0, 7, 30, 0, 0, 4, 9, 0)]
    curves = curves_of(fluxes, [np.ones(len(flux)) for flux in fluxes])
    whole = features(curves, ["all"])
    monkeypatch.setattr("simgen.io.batches._BLOCK_MEASUREMENTS", 5)
    assert features(curves, ["all"]).equals(whole)


@pytest.mark.parametrize("points", [2, 3, 10, 1000])
def test_eta_sigma_is_the_chi_squared_tail(points):
    sigma = np.array([-1, 0, 0.3, 2, 5, 12])
    eta = stats.chi2.isf(stats.norm.sf(sigma), points - 1) / (points - 1)
    np.testing.assert_allclose(eta_sigma(eta, np.full(6, points)), sigma, atol=0.05)


def test_bands_agree_only_on_what_they_share():
    rng = np.random.default_rng(3)
    low, high, other = 10 + rng.standard_normal((3, 30))
    high += 2 * low
    mjd, bands = np.r_[np.arange(30), np.arange(30) + 0.2], np.repeat(["a", "b"], 30)
    fluxes = [np.r_[low, high], np.r_[low, other], low]
    curves = curves_of(fluxes, [np.ones(len(flux)) for flux in fluxes], mjd, bands)
    found = features(curves, ["band_correlation", "band_eta_sigma", "eta_sigma"])
    shared, unshared = np.corrcoef([low, high, other])[0, 1:]
    np.testing.assert_allclose(found.band_correlation, [shared, shared, unshared, unshared, np.nan])
    np.testing.assert_array_equal(found.band_eta_sigma, [*found.eta_sigma[[1, 0, 3, 2]], np.nan])


def test_the_structure_function_is_the_mean_over_pairs():
    rng = np.random.default_rng(4)
    mjd, flux, error = np.sort(rng.uniform(0, 99, 40)), rng.normal(5, 1, 40), rng.random(40)
    a, b = np.triu_indices(40, 1)
    order = np.argsort(mjd[b] - mjd[a])
    terms = ((flux[a] - flux[b]) ** 2 - error[a] ** 2 - error[b] ** 2) / flux.mean() ** 2
    found = structure_function(mjd, flux, error)
    for name, values in (("structure", terms), ("lag", mjd[b] - mjd[a])):
        bins = np.split(values[order], np.cumsum(found["pairs"])[:-1])
        np.testing.assert_allclose(found[name], [one.mean() for one in bins], rtol=1e-8)


def scintillating(modulation, scale, days, kept, rng):
    """Fluxes whose correlation halves every `scale` days, seen on a random share of days."""
    memory = 0.5 ** (1 / scale)
    walk = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(60, 999 + days)))
    mjd = np.flatnonzero(rng.random(days) < kept)
    flux = 1 + modulation * walk[:, 999 + mjd] + rng.normal(0, 0.05, (60, len(mjd)))
    curves = curves_of(flux, np.full(flux.shape, 0.05), mjd.astype(float))
    return features(curves, ["modulation_index", "time_scale", "saturated"])


@pytest.mark.parametrize(("modulation", "scale"), [(0.05, 5), (0.1, 30), (0.3, 10)])
def test_scintillation_is_recovered(modulation, scale):
    found = scintillating(modulation, scale, 4000, 0.25, np.random.default_rng(5))
    assert found.modulation_index.median() == pytest.approx(modulation, rel=0.05)
    assert found.time_scale.median() == pytest.approx(scale, rel=0.12)
    assert found.saturated.all()


def test_a_short_campaign_gives_lower_limits():
    found = scintillating(0.3, 200, 100, 0.5, np.random.default_rng(6))
    assert found.saturated.sum() <= stats.binom.isf(0.001, 60, 1 / 6)  # The share over many seeds.
    assert found.modulation_index.median() < 0.3


def test_names_are_checked():
    curves = curves_of([np.ones(3)], [np.ones(3)])
    with pytest.raises(InputError, match="Did you mean 'robust_v'"):
        features(curves, ["robustv"])
    with pytest.raises(InputError, match="needs peak fluxes"):
        features(curves, ["eta_peak"])
