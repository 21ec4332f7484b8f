"""A stable population fitted to a real catalogue (Rowlinson et al. 2019, section 5.1).

The model is the injector itself. Its settings are adjusted, on fixed random numbers, until the
quantiles of the simulated features match the catalogue's in each range of flux. Quantiles leave
the catalogue's few real variables without influence.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from simgen import table
from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.lightcurves import BLIND, NOT_NEW, LightCurves
from simgen.core.moments import moments
from simgen.core.results import Result
from simgen.core.seeds import resolve_seed
from simgen.core.settings import Detection, Noise, Stable, Survey
from simgen.io.features import read_curves_or_features
from simgen.io.settings import Reading
from simgen.observe.injection import plan_stable
from simgen.observe.remeasure import study_hosts
from simgen.runtime.parallel import Workers
from simgen.table import Array, Table

_FEWEST_ROWS = 200
_TRIAL_MEASUREMENTS = 600_000
_FLUX_EDGES = (0.15, 0.5, 0.85, 0.96)
_QUANTILES = (0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.88, 0.96, 0.99)
_STEP = 0.45
_SLOPE_SHARE, _FEWEST_FOR_SLOPES = 1 / 12, 400
_POOR_FIT = 0.1

# Each fitted setting: its start and its bounds. Those of fluxes are relative to the catalogue's.
_FREE = {
    "min_flux": (0.8, 0.02, 3),
    "rms": (0.5, 0.02, 20),
    "rms_spread": (1.5, 1.01, 10),
    "coverage": (0.7, 0.02, 1),
    "coverage_spread": (0.1, 0.01, 1),
    "error_scale": (2.0, 0.05, 50),
    "quoted_fraction": (0.005, 1e-4, 0.5),
    "fractional_error": (0.02, 1e-4, 0.5),
    "fractional_spread": (0.15, 0.01, 1),
    "depth_spread": (0.1, 0.01, 1),
    "scatter_spread": (0.1, 0.01, 1),
    "tail_spread": (0.1, 0.01, 1),
    "failed_fraction": (0.01, 1e-4, 0.3),
    # These three may have either sign, so their exponentials stand here.
    "skew": (np.exp(-0.1), np.exp(-0.99), np.exp(0.99)),
    "flux_slope": (np.exp(-1.8), np.exp(-5), np.exp(3)),
    "flux_curvature": (np.exp(-0.2), np.exp(-4), np.exp(1)),
}


@dataclass(frozen=True)
class StableFit(Result):
    """Settings under which `stable` resembles a catalogue.

    Attributes
    ----------
    stable, survey, noise, detection
        The fitted settings. Give the last three to `inject`, for variables with the same noise.
    misfit
        The largest Kolmogorov-Smirnov distance between the real and simulated distributions of
        flux, quoted error, eta and the highest point's excess.
    account
        How the catalogue was read.
    """

    stable: Stable
    survey: Survey
    noise: Noise
    detection: Detection
    misfit: float = np.nan
    account: Account | None = None

    @property
    def warning(self) -> str | None:
        """A warning if the `misfit` is over 0.1, or else None."""
        poor = "The fit is poor, so a classifier could tell these sources from the real ones."
        return poor if self.misfit > _POOR_FIT else None

    def summary(self) -> dict[str, Any]:
        """Give the misfit and the fitted values."""
        values = vars(self.stable) | vars(self.survey) | vars(self.noise)
        return {"misfit": self.misfit, "warning": self.warning} | {n: values[n] for n in _FREE}

    def draw(
        self, sources: int, seed: int | None = None, workers: Workers | None = None
    ) -> LightCurves:
        """Simulate the light curves of this many constant sources, with the fitted settings."""
        settings, seed = replace(self.stable, sources=sources), resolve_seed(seed)
        return plan_stable(settings, self.survey, self.noise, self.detection, seed).run(workers)


def fit_like(catalogue: Any, *, reading: Reading | None = None) -> StableFit:
    """Fit the flux distribution and the noise model to light curves or to a table of features.

    Parameters
    ----------
    catalogue
        Light curves or features, in a file or a table, of at least 200 usable sources.
    reading
        How to read the catalogue, where that can't be told from it.

    Returns
    -------
    StableFit
        The settings, how well they fit, and `draw`, which observes a population with them.

    Examples
    --------
    A fit takes a second or two, and enough sources to give quantiles.

    >>> simgen.fit_like(simgen.stable(simgen.Stable(sources=50, min_flux=1), seed=1))
    Traceback (most recent call last):
    simgen.core.errors.InputError: a fit needs 200 sources ... and the catalogue has 50; ...
    >>> fit = simgen.fit_like("features.csv")  # doctest: +SKIP
    >>> curves = fit.draw(25_000, seed=1)  # doctest: +SKIP
    """
    rows, survey, detection, account = _read(catalogue, reading or Reading())
    real = _statistics(rows)
    if real.shape[1] < _FEWEST_ROWS:
        raise InputError(
            f"a fit needs {_FEWEST_ROWS} sources with a positive eta and V, and the catalogue has "
            f"{real.shape[1]}; set the flux range and the noise by hand."
        )
    edges = np.r_[np.quantile(real[0], _FLUX_EDGES), np.quantile(real[2], 0.75)]
    target, spread = _summary(real, edges), _summary(real, edges, spread=True)
    faint, bright = np.exp(np.quantile(real[0], [0.1, 1]))
    scales = {"min_flux": faint, "rms": np.exp(np.median(real[1]))}
    images = survey.epochs * np.size(survey.bands)
    sources = min(max(2000, _TRIAL_MEASUREMENTS // images), 30_000)
    few = max(_FEWEST_FOR_SLOPES, int(_SLOPE_SHARE * sources))

    def settings(logs: Array) -> StableFit:
        values = {n: float(np.exp(x) * scales.get(n, 1)) for n, x in zip(_FREE, logs, strict=True)}
        values |= {name: np.log(values[name]) for name in ("skew", "flux_slope", "flux_curvature")}

        def adjusted(start: Any) -> Any:
            return replace(start, **{n: v for n, v in values.items() if hasattr(start, n)})

        stable, noise = Stable(max_flux=max(bright, 3 * faint), min_flux=faint), Noise(gain_error=0)
        return StableFit(adjusted(stable), adjusted(survey), adjusted(noise), detection)

    def residuals(logs: Array, count: int = sources) -> Array:
        trial = settings(logs).draw(count, 0, Workers(jobs=1))
        misfit = (_summary(_statistics(_features(trial)), edges) - target) / spread
        return np.nan_to_num(misfit, nan=10.0)

    start, low, high = np.log(list(_FREE.values())).T

    def jacobian(logs: Array) -> Array:
        # Quantiles are rough on small scales, so the differences are taken over a wide step.
        # Then a small trial shows the way, and only the judging of each move needs a large one.
        here, steps = residuals(logs, few), np.diag(np.where(logs + _STEP < high, _STEP, -_STEP))
        return np.column_stack([(residuals(logs + s, few) - here) / s.sum() for s in steps])

    best = least_squares(
        residuals, start, jacobian, (low, high), loss="soft_l1", f_scale=0.2, ftol=0.01, max_nfev=10
    )
    fitted = settings(best.x)
    drawn = _statistics(_features(fitted.draw(sources, 1)))
    return replace(fitted, misfit=max(map(_distance, real, drawn)), account=account)


def _read(catalogue: Any, reading: Reading) -> tuple[Table, Survey, Detection, Account]:
    """Give a catalogue's features, a survey of like epochs and bands, its rules and its account."""
    read = read_curves_or_features(catalogue, reading)
    if isinstance(read, LightCurves):
        rows, meta, hosts = _features(read), read.meta, study_hosts(read)
        policy, threshold, most = read.policy, hosts.threshold, hosts.max_forced
        frequencies, span = _band_frequencies(read.epochs), float(np.ptp(read.epochs["mjd"]))
    else:
        rows, meta = read
        policy, most, span = meta["policy"], Detection().max_forced, 0.0
        stated = rows.get("threshold", np.zeros(0))
        threshold = reading.threshold or (
            np.nanmedian(stated) if np.isfinite(stated).any() else 8.0
        )
        labels = np.unique(rows.get("band", ()))
        frequencies = [float(name) * 1e6 for name in labels if name.replace(".", "", 1).isdigit()]
        if missing := [n for n in ("max_flux", "flux_ratio") if n not in rows]:
            raise InputError(f"{meta['source']} lacks {missing[0]}, which a fit needs.")
    bands = tuple(f for f in frequencies if f >= 1e7) or Survey().bands
    points = rows["points"][rows["points"] > 0] if "points" in rows else np.array([10])
    epochs = max(2, int(np.quantile(points, 0.99))) if len(points) else 2
    if meta.get("layout") == "trap-ml-tools":
        epochs = max(2, epochs // np.size(bands))  # Its count of points covers all the bands.
    survey = Survey(epochs=epochs, cadence=span / (epochs - 1) or 1.0, bands=bands)
    detection = Detection(threshold=threshold, policy=policy or "trap", max_forced=most)
    return rows, survey, detection, Account.of(meta)


def _band_frequencies(epochs: Table) -> list[float]:
    if not {"band", "frequency"} <= epochs.keys():
        return []
    return epochs["frequency"][np.unique(epochs["band"], return_index=True)[1]].tolist()


def _features(curves: LightCurves) -> Table:
    source, offsets = curves.by_band()
    measured = curves.measurements
    counted = (measured["kind"] == BLIND) | (curves.policy != "trap1")
    rows = moments(np.where(counted, measured["flux"], np.nan), measured["flux_err"], offsets)
    return rows | table.take({n: c for n, c in curves.sources.items() if n == "new_source"}, source)


def _statistics(rows: Table) -> Array:
    """Give the logs of four nearly independent statistics, with axes (statistic, row).

    They are the mean flux S, the typical error V S / sqrt(eta), eta, and the highest point's excess
    in standard deviations, (flux_ratio - 1) / V. New sources are left out.
    """
    kept = (rows["eta"] > 0) & (rows["v"] > 0) & (rows["flux_ratio"] > 1)
    rows = table.take(rows, kept & (rows.get("new_source", NOT_NEW) == NOT_NEW))
    mean = rows["max_flux"] / rows["flux_ratio"]
    error = rows["v"] * mean / np.sqrt(rows["eta"])
    return np.log([mean, error, rows["eta"], (rows["flux_ratio"] - 1) / rows["v"]])


def _summary(statistics: Array, edges: Array, spread: bool = False) -> Array:
    """Give the `_QUANTILES` Q(p) of samples of the `_statistics`, joined in one vector.

    The samples are the flux, thrice; the other three in each range of flux between `edges[:-1]`;
    and the excess below and above eta = `edges[-1]`. With `spread`, give a scale for each one's
    error instead: dQ/dp sqrt(p (1 - p) / f), where f is the sample's share of the rows.
    """
    flux_bin = np.searchsorted(edges[:-1], statistics[0])
    samples = [statistics[0]] * 3  # The counts weigh as much as the other three together.
    samples += [values[flux_bin == k] for k in range(len(edges)) for values in statistics[1:]]
    samples += [
        statistics[3, side] for side in (statistics[2] < edges[-1], statistics[2] >= edges[-1])
    ]
    levels = np.array(_QUANTILES)
    found = np.array([_quantiles(s, levels) if len(s) > 5 else levels * np.nan for s in samples])
    if not spread:
        return found.ravel()
    # A quantile is as uncertain as its neighbours are far apart, and as its sample is small.
    share = np.array([[len(s) / statistics.shape[1]] for s in samples])
    width = np.gradient(found, levels, axis=1) * np.sqrt(levels * (1 - levels) / share)
    return np.maximum(width, 1e-3).ravel()


def _quantiles(values: Array, levels: Array) -> Array:
    """Give what `np.quantile` does; for so many levels, a sort is several times quicker."""
    return np.interp(levels * (len(values) - 1), np.arange(len(values)), np.sort(values))


def _distance(a: Array, b: Array) -> float:
    """Give the Kolmogorov-Smirnov distance, max |F_a - F_b|; scipy.stats is slow to import."""
    both = np.r_[a, b]
    below_a, below_b = (np.sort(s).searchsorted(both, "right") / max(len(s), 1) for s in (a, b))
    return float(np.abs(below_a - below_b).max())
