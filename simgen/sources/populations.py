"""Truth tables: the paper's grid, sampled variables, and stable sources."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import drawn_groups, resolve_seed, stream
from simgen.core.settings import Grid, Population, Stable, Survey
from simgen.runtime.limits import require_memory
from simgen.sources.families import Family
from simgen.sources.mixes import FLUXES, Mixture, draw
from simgen.sources.registry import choose_families, is_physical, known_families, parameters_of
from simgen.sources.survey import epoch_times
from simgen.sources.truth import Truth, truth_columns
from simgen.table import Array, Table

_PAPER_SPAN = 9.0
_BYTES_PER_ROW = 400
_BLOCK = 2**16


def grid(
    settings: Grid | None = None, survey: Survey | None = None, *, families: Iterable[Family] = ()
) -> Truth:
    """Make the peak and quiescent grid of Rowlinson et al. (2019) for each family.

    The ten-step shapes are stretched over the survey, and each `t0` is put on the nearest
    epoch, so that no curve of the grid falls between exposures. Physical families keep their
    own time scales.

    Parameters
    ----------
    settings
        The families and the flux levels (Jy); by default the paper's.
    survey
        The epochs to stretch the shapes over; by default the paper's ten days.
    families
        Your own light-curve functions, which `types` may then name.

    Returns
    -------
    Truth
        A row for each family and pair of fluxes.

    Examples
    --------
    >>> truth = simgen.grid()
    >>> len(truth), truth.summary()["families"]["flare"]
    (440, 55)
    """
    settings, survey, known = settings or Grid(), survey or Survey(), known_families(families)
    names = choose_families(settings.types, known)
    peak, quiescent = _flux_pairs(settings)
    require_memory("the grid", len(names) * len(peak) * _BYTES_PER_ROW)
    times = epoch_times(survey)
    step = times[-1] / _PAPER_SPAN or survey.cadence
    columns: dict[str, Any] = {
        "family": np.repeat(names, len(peak)),
        "peak": np.tile(peak, len(names)),
        "quiescent": np.tile(quiescent, len(names)),
    }
    defaults = [parameters_of(known[name]) for name in names]
    for key in ("t0", "duration", "period"):
        values = np.array([parameters.get(key, np.nan) for parameters in defaults])
        values *= [1 if key != "t0" and is_physical(known[name]) else step for name in names]
        if key == "t0" and len(times) > 1:
            # The event comes after the first epoch, or a turn-on would be a constant source.
            nearest = times[1:][np.abs(times[1:] - values[:, np.newaxis]).argmin(axis=1)]
            values = np.where(values > 0, nearest, values)
        columns[key] = np.repeat(values, len(peak))
    ladder = (settings.peaks, settings.quiescent, settings.min_flux, settings.max_flux, len(peak))
    places = [f"{ladder} {pair}" for pair in range(len(peak))]
    columns["group"] = table.group_keys(columns["family"], np.tile(places, len(names)))
    recipe = {"grid": settings, "survey": survey}
    return Truth(truth_columns(columns, known, "the grid"), survey, known, {"recipe": recipe})


def _flux_pairs(settings: Grid) -> tuple[Array, Array]:
    peaks = np.unique(settings.peaks)
    if len(peaks) == 0:
        peaks = np.unique(np.geomspace(settings.max_flux, settings.min_flux, settings.levels))
    if np.size(settings.quiescent):
        peak, quiescent = np.meshgrid(peaks, np.unique(settings.quiescent), indexing="ij")
        return peak.ravel(), quiescent.ravel()
    level, lower = np.tril_indices(len(peaks))
    return peaks[level], np.r_[0, peaks][lower]


def population(
    settings: Population | None = None,
    survey: Survey | None = None,
    *,
    seed: int | None = None,
    families: Iterable[Family] = (),
) -> Truth:
    """Draw variables from distributions of flux, amplitude, time and duration.

    The families get equal shares, or those of the `mix`. Events fall anywhere in the survey's
    span, so a short one can come between exposures.

    Parameters
    ----------
    settings
        The number of sources, and the ranges of flux (Jy), amplitude and duration (days),
        or a mix of components with their own distributions.
    survey
        The epochs whose span the events fall in; by default the paper's ten days.
    seed
        By default one is drawn, and stored in the result.
    families
        Your own light-curve functions, which `types` may then name.

    Returns
    -------
    Truth
        A row for each variable.

    Examples
    --------
    >>> settings = simgen.Population(sources=6, types=["flare", "fred"], min_flux=1, max_flux=2)
    >>> truth = simgen.population(settings, seed=1)
    >>> truth.summary()["families"], bool(truth.to_pandas()["peak"].between(1, 2).all())
    ({'flare': 3, 'fred': 3}, True)
    """
    settings, survey = settings or Population(), survey or Survey()
    mixture, seed = Mixture.chosen(settings, known_families(families)), resolve_seed(seed)
    require_memory("the population", settings.sources * _BYTES_PER_ROW * (1 + 2 * mixture.stated))
    times = epoch_times(survey)
    times = times if len(times) > 1 else np.array([0, survey.cadence])
    numbers, blocks, codes = mixture.numbers(times[-1]), [], []
    for start in range(0, settings.sources, _BLOCK):
        size = min(_BLOCK, settings.sources - start)
        rng = stream(seed, "population", start // _BLOCK)
        places = (np.arange(size) + 0.5 * mixture.stated) * numbers.sum() / size
        codes.append(np.cumsum(numbers).searchsorted(places, "right"))
        blocks.append(draw_variables(settings, mixture, codes[-1], times, rng))
    columns, code = table.concatenate(blocks), np.concatenate(codes)
    columns["group"] = drawn_groups(seed, "population", np.arange(len(code)))
    if mixture.on_sky:
        columns["sky_weight"] = numbers[code] / np.bincount(code)[code]
    settings = replace(settings, mix=mixture.parts) if mixture.stated else settings
    meta = {"recipe": {"population": settings, "survey": survey}, "seed": seed}
    columns = truth_columns(columns, mixture.families, "the population")
    return Truth(columns, survey, mixture.families, meta)


def draw_variables(
    settings: Population, mixture: Mixture, code: Array, times: Array, rng: np.random.Generator
) -> Table:
    """Draw a variable of each component in `code`, for epochs at `times` (days from the first)."""
    span, size = times[-1], len(code)
    longest = settings.max_duration or span
    shortest = settings.min_duration or min(span / (len(times) - 1), longest)
    if shortest > longest:
        raise InputError(
            f"`min_duration` is above the survey's span ({span:g} d); set `max_duration`."
        )
    distributions: dict[str, Any] = {
        "peak": {"power_law": (settings.min_flux, settings.max_flux, settings.flux_slope)},
        "amplitude": {"log_uniform": (settings.min_amplitude, settings.max_amplitude)},
        "transient": {"uniform": (0, 1)},
        "duration": {"log_uniform": (shortest, longest)},
        "t0": {"uniform": (0, span)},
        "phase": {"uniform": (0, 1)},
    }
    usual = {name: draw(given, rng, size) for name, given in distributions.items()}
    drawn = mixture.draw(code, usual, bool(settings.min_duration or settings.max_duration), rng)
    peak, quiescent, amplitude = (drawn.get(name, np.full(size, np.nan)) for name in FLUXES)
    by_chance = np.isnan(peak) & (usual["transient"] >= settings.transient_fraction)
    lasting = ~np.isnan(amplitude) | (by_chance & ~mixture.modulating[code])
    factor = 1 + _or(amplitude, usual["amplitude"])
    peak = _or(peak, np.where(quiescent > 0, quiescent * factor, usual["peak"]))
    quiescent = _or(quiescent, np.where(lasting, peak / factor, 0))
    if mixture.stated:  # Whichever level a constant source is given, it has that one.
        steady = drawn["family"] == "constant"
        peak[steady] = quiescent[steady] = _or(drawn.get("quiescent", peak), peak)[steady]
    levels = {"peak": peak, "quiescent": quiescent}
    # Every population has the columns of the paper's families, whichever it uses.
    order = {name: np.full(size, np.nan) for name in ("t0", "duration", "period", "phase")}
    return {"family": drawn["family"]} | levels | order | drawn | levels


def _or(values: Array, others: Array) -> Array:
    return np.where(np.isnan(values), others, values)


def stable_rows(settings: Stable, seed: int, rows: slice) -> Table:
    """Draw a range of `rows` of constant sources, with the settings' curved power law in flux."""
    ids = np.arange(rows.start, rows.stop)
    rng = stream(seed, "stable flux", rows.start)
    decades = np.linspace(0, np.log10(settings.max_flux / settings.min_flux), 4096)
    log_density = (settings.flux_slope + 1 + settings.flux_curvature * decades / 2) * decades
    density = 10 ** (log_density - log_density.max())
    below = np.r_[0, np.cumsum(density[1:] + density[:-1])]
    flux = settings.min_flux * 10 ** np.interp(below[-1] * rng.random(len(ids)), below, decades)
    return constant_rows(ids, flux, seed)


def constant_rows(ids: Array, flux: Array, seed: int) -> Table:
    """Give truth-table rows of the family 'constant', with peak = quiescent = `flux`."""
    return {
        "source_id": ids,
        "group": drawn_groups(seed, "stable", ids),
        "family": np.full(len(ids), "constant"),
        "peak": flux,
        "quiescent": flux,
    }
