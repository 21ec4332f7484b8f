"""What a user can set about a simulation at the catalogue level."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from simgen.core.errors import InputError, unknown
from simgen.core.settings_base import (
    Floats,
    Ranges,
    Settings,
    refuse_changes,
    setting,
    table_setting,
)

Policy = Literal["trap", "trap1", "vast"]

MAX_IMAGES = 1_000_000
_REGULAR = ("epochs", "cadence", "start", "season", "jitter")

# What each distribution is given, and whether such numbers make sense.
_DISTRIBUTIONS: dict[str, tuple[str, Any]] = {
    "uniform": ("low, high", lambda v: len(v) == 2 and v[0] < v[1]),
    "log_uniform": ("low above 0, high", lambda v: len(v) == 2 and 0 < v[0] < v[1]),
    "power_law": ("low above 0, high, slope", lambda v: len(v) == 3 and 0 < v[0] < v[1]),
    "normal": (
        "mean, sigma above 0, and if it is truncated: low, high",
        lambda v: (len(v) == 2 or (len(v) == 4 and v[2] < v[3])) and v[1] > 0,
    ),
    "choice": ("one value or more", len),
}


class _OfLofar(float):
    """A default that suits LOFAR, which can be told from the same number given by a user."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return handler(float)


@dataclass(frozen=True, kw_only=True)
class Survey(Settings):
    """When the sky is observed and how deeply. The defaults are Rowlinson et al.'s.

    `epoch_table` is a path, a DataFrame or an astropy table.

    Examples
    --------
    >>> log = {"date": ["2024-01-05", "2024-01-19"], "rms (mJy)": [18, 25]}
    >>> survey = simgen.Survey(epoch_table=log, exposure=900, bands=1.4e9)
    >>> simgen.stable(simgen.Stable(sources=5), survey=survey, seed=1).epochs["rms"]
    array([0.018, 0.025])
    """

    epochs: int = setting(10, "Number of regular epochs.", ge=1, le=MAX_IMAGES)
    cadence: float = setting(1.0, "Time from one regular epoch to the next.", "d", gt=0)
    start: float = setting(56324.0, "MJD of the first regular epoch.")
    season: float = setting(
        365.25, "Part of each year, from the start, in which regular epochs are kept.", "d", gt=0
    )
    jitter: float = setting(0.0, "Longest random delay of a regular epoch.", "d", ge=0)
    times: Floats = setting((), "MJDs at which exposures start, in place of regular epochs.")
    epoch_table: str | None = table_setting(
        "Table of images, in place of regular epochs: a time (mjd, jd or date), and optionally "
        "exposure (s), rms, rms_min, rms_max (Jy) and frequency (Hz), or depth and filter. "
        "Rubin's visit tables and ZTF's and ASKAP's logs serve as they are.",
    )
    epoch_columns: tuple[str, ...] = setting(
        (), "Your names for the epoch table's columns, as in time=Start,rms=Noise."
    )
    position: Floats = setting((), "RA,Dec: keep the table's images of this place.", "deg")
    field_radius: float = setting(1.75, "How far from its centre an image reaches.", "deg", gt=0)
    exposure: Floats = setting(
        660.0, "Exposure, for all epochs or for each; with a depth, by default 30.", "s", ge=0
    )
    rms: Floats = setting(0.02, "Image noise, for all epochs or for each.", "Jy", gt=0)
    rms_spread: float = setting(
        2.5, "Worst rms of an image over its best; rms is their geometric mean.", ge=1, le=1e3
    )
    bands: Floats = setting(156e6, "Frequencies; fluxes refer to the first.", "Hz", ge=1e5)
    filters: tuple[str, ...] = setting(
        (),
        "Optical filters, in place of bands: names such as g or zr, or NAME=WAVELENGTH in nm. "
        "Fluxes refer to the first.",
    )
    depth: Floats = setting(
        (), "Five-sigma depth, for all filters or for each, in place of rms.", "mag", gt=0, lt=40
    )
    depth_scatter: float = setting(0.0, "Its scatter from visit to visit.", "mag", ge=0, le=3)
    gamma: Floats = setting(
        0.039,
        "For all filters or for each: 0.04 less 1 / (photons counted from a source at the depth).",
        gt=0,
        le=0.04,
    )
    visits: Floats = setting(
        (), "For each filter, how many of the epochs use it; by default all.", ge=1
    )
    spectral_index: float = setting(-0.7, "Flux goes as frequency to this power.", ge=-20, le=20)
    coverage: float = setting(1.0, "Share of the images that cover a source.", gt=0, le=1)
    coverage_spread: float = setting(0.0, "Its scatter from source to source.", "dex", ge=0, le=2)
    fields: int = setting(1, "Pointings, each with gain errors of its own.", ge=1, le=10_000)
    footprint: float | None = setting(
        None, "Sky that is observed in this way, for yields.", "deg2", gt=0, le=41_253
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epoch_table is None:
            refuse_changes(self, ["epoch_columns"], "without an `epoch_table`")
        at = self.position
        if at != () and not (isinstance(at, tuple) and len(at) == 2 and abs(at[1]) <= 90):
            raise InputError("`position` must be an RA and a declination, in degrees.")
        if self.times != () and self.epoch_table is not None:
            raise InputError("give either `times` or `epoch_table`, not both.")
        if self.times != () or self.epoch_table is not None:
            refuse_changes(self, _REGULAR, "with `times` or an `epoch_table`")

    def require_whole(self) -> None:
        """Refuse a setting that needs another, such as `filters` without `depth`.

        This is checked on use and not on creation, since options may be added to a recipe's.
        """
        if self.epoch_table is None:
            refuse_changes(self, ["position"], "without an `epoch_table`")
            if (self.depth == ()) != (self.filters == ()):
                raise InputError("an optical survey needs both `filters` and `depth`.")
            refuse_changes(self, ["gamma"] * (not self.depth), "without a `depth`")
        refuse_changes(self, ["field_radius"] * (not self.position), "without a `position`")
        if self.filters:
            refuse_changes(self, ["bands"], "with `filters`")
        else:
            refuse_changes(self, ["visits"], "without `filters`")
        if self.depth:
            refuse_changes(self, ["rms"], "with a `depth`")
        else:
            refuse_changes(self, ["depth_scatter"], "without a `depth`")

    def changed(self, **settings: Any) -> "Survey":
        """Give a copy with new `settings`. Epochs that are given anew replace all earlier ones."""
        if settings.keys() & {*_REGULAR, "times", "epoch_table"}:
            listed = ("times", "epoch_table", "epoch_columns", "position", "field_radius")
            settings = {name: getattr(Survey, name) for name in listed} | settings
        if settings.get("epoch_table") is not None or settings.get("times", ()) != ():
            settings = {name: getattr(Survey, name) for name in _REGULAR} | settings
        return replace(self, **settings)


@dataclass(frozen=True, kw_only=True)
class Noise(Settings):
    """Errors beyond the thermal noise, and the errors that the pipeline quotes.

    The defaults resemble the LOFAR Radio Sky Monitor. On a survey that is given by its depth,
    those that you leave alone are `thermal`'s.

    Examples
    --------
    >>> noise, even = simgen.Noise(error_scale=3, quoted_fraction=0), simgen.Survey(rms_spread=1)
    >>> curves = simgen.stable(simgen.Stable(sources=9), survey=even, noise=noise, seed=1)
    >>> round(float(curves.measurements["flux_err"][0]), 3)
    0.06
    """

    gain_error: float = setting(
        _OfLofar(0.005), "Scatter of the flux scale from image to image, as a fraction.", ge=0, le=1
    )
    fractional_error: float = setting(
        _OfLofar(0.014), "Scatter of each measurement, as a fraction of its flux.", ge=0, le=1
    )
    fractional_spread: float = setting(
        0.25, "Scatter of fractional_error from source to source.", "dex", ge=0, le=2
    )
    error_scale: float = setting(_OfLofar(1.73), "Quoted error over the local rms.", gt=0)
    quoted_fraction: float = setting(
        _OfLofar(0.006),
        "Fraction of the flux that the quoted error includes, in quadrature.",
        ge=0,
        le=1,
    )

    depth_spread: float = setting(
        0.0, "Scatter of the local rms between sources, beyond rms_spread.", "dex", ge=0, le=2
    )
    scatter_spread: float = setting(
        0.0,
        "Scatter of the true noise between sources, which errors don't show.",
        "dex",
        ge=0,
        le=2,
    )
    tail_spread: float = setting(
        0.0, "Scatter of the true noise between measurements: heavy tails.", "dex", ge=0, le=2
    )

    failed_fraction: float = setting(
        0.0, "Share of fits that fail, and lose up to half of the flux.", ge=0, le=1
    )

    skew: float = setting(0.0, "Skewness of the noise; below 0 if fluxes tend to dip.", ge=-1, le=1)

    @classmethod
    def thermal(cls) -> "Noise":
        """Gaussian image noise alone, with errors that are quoted truly."""
        return cls(gain_error=0, fractional_error=0, error_scale=1, quoted_fraction=0)

    def optical(self) -> "Noise":
        """Give a copy in which each setting left at its LOFAR default has `thermal`'s value."""
        unasked = [name for name, value in vars(self).items() if isinstance(value, _OfLofar)]
        return replace(self, **{name: getattr(self.thermal(), name) for name in unasked})


@dataclass(frozen=True, kw_only=True)
class Detection(Settings):
    """How a pipeline decides what to measure and what is new.

    Examples
    --------
    >>> truth = simgen.grid(simgen.Grid(types=["turn_on"], peaks=5))
    >>> [int(simgen.inject(truth, detection=simgen.Detection(policy=p)).counts[0])
    ...  for p in ("trap", "vast")]
    [5, 10]
    """

    threshold: float = setting(8.0, "Blind detection threshold, in local rms.", ge=0)
    policy: Policy = setting(
        "trap",
        "Forced fits. trap (TraP 4-6): after the first detection. trap1 (TraP 1.x): the same, "
        "but left out of the statistics. vast: in every epoch.",
    )
    max_forced: int = setting(10, "Forced fits in a row after which TraP gives up.", ge=0)
    margin: float = setting(0.0, "Added to the threshold in the new-source rule, in rms.", ge=0)


@dataclass(frozen=True, kw_only=True)
class Component(Settings):
    """One kind of source in a mix: a family, how common it is, and how its parameters are drawn.

    `parameters` may name the family's own, `spectral_index`, and up to two of `peak`,
    `quiescent` (Jy; or `peak_mag` and `quiescent_mag`, AB) and `amplitude`. Each is a number,
    or one of {"uniform": [low, high]}, {"log_uniform": [low, high]}, {"normal": [mean, sigma]},
    {"normal": [mean, sigma, low, high]}, {"power_law": [low, high, slope]} and
    {"choice": [values]}.

    Examples
    --------
    >>> drawn = {"peak_mag": 8.9, "period": {"log_uniform": [0.2, 5]}}
    >>> mix = [simgen.Component(family="eclipsing", parameters=drawn, weight=3)]
    >>> mix += [simgen.Component(family="supernova")]
    >>> truth = simgen.population(simgen.Population(sources=8, mix=mix), seed=1)
    >>> truth.summary()["families"], float(truth.columns["peak"][0])
    ({'eclipsing': 6, 'supernova': 2}, 1.0)
    """

    family: str = field(metadata={"description": "A family, or the name to give to `table`."})
    name: str = setting("", "What to call these sources; by default the family's name.")
    parameters: dict[str, float | dict[str, tuple[float, ...]]] = field(
        default_factory=dict, metadata={"description": "A number or a distribution for each."}
    )
    draws: str | None = table_setting("Table of further parameters, whose rows are drawn whole.")
    table: str | None = table_setting("Table of flux against time and frequency: the family.")
    reference: float | str | None = setting(
        None,
        "Filter or frequency to which the fluxes refer; by default the survey's first.",
        "Hz",
        ge=1e5,
    )
    weight: float = setting(1.0, "Its share of the sources, relative to the others'.", gt=0)
    sky_rate: float | None = setting(None, "Events in a square degree in a year.", gt=0)
    sky_density: float | None = setting(None, "Sources in a square degree.", gt=0)

    def __post_init__(self) -> None:
        checked = {name: _distribution(name, given) for name, given in self.parameters.items()}
        object.__setattr__(self, "parameters", checked)
        super().__post_init__()
        if (self.weight != 1) + bool(self.sky_rate) + bool(self.sky_density) > 1:
            raise InputError("give only one of `weight`, `sky_rate` and `sky_density`.")


Mix = tuple[Component, ...] | str
"""Components, or the recipe that holds them."""

MIX = "Recipe whose [[mix]] gives families and their distributions, in place of types."


def _distribution(name: str, given: Any) -> float | dict[str, tuple[float, ...]]:
    single = isinstance(given, Mapping) and len(given) == 1
    kind, values = next(iter(given.items())) if single else ("choice", [given])
    if kind not in _DISTRIBUTIONS:
        raise unknown(f"distribution of {name}", kind, _DISTRIBUTIONS)
    wanted, sound = _DISTRIBUTIONS[kind]
    try:
        numbers = tuple(map(float, values))
    except (TypeError, ValueError):
        numbers = ()
    if not (sound(numbers) and all(map(math.isfinite, numbers))):
        form = f"{kind} = [{wanted}]" if single else "a number, or as {uniform = [low, high]}"
        raise InputError(f"give the parameter {name} as {form}, not {given}.")
    return {kind: numbers} if single else numbers[0]


@dataclass(frozen=True, kw_only=True)
class _Variables(Ranges):
    types: tuple[str, ...] = setting(("all",), "Light-curve families, or 'all'.")
    min_flux: float = setting(0.2, "Lowest peak flux.", "Jy", gt=0)
    max_flux: float = setting(50.0, "Highest peak flux.", "Jy", gt=0)


@dataclass(frozen=True, kw_only=True)
class Grid(_Variables):
    """Peaks evenly spaced in log, each over a quiescent level of zero and of every lower peak.

    Examples
    --------
    >>> simgen.grid(simgen.Grid(types=["fred"], peaks=[1, 4])).columns["quiescent"].tolist()
    [0.0, 0.0, 1.0]
    """

    levels: int = setting(10, "Number of peak levels.", ge=1, le=1000)
    peaks: Floats = setting((), "Peak levels, in place of the log spacing.", "Jy", gt=0)
    quiescent: Floats = setting((), "Quiescent levels to put under every peak.", "Jy", ge=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.peaks != ():
            refuse_changes(self, ("levels", "min_flux", "max_flux"), "with `peaks`")


@dataclass(frozen=True, kw_only=True)
class Population(_Variables):
    """Variables drawn at random: times and phases uniformly, the rest uniformly in log.

    The components of a `mix` state distributions of their own, in place of these.

    Examples
    --------
    >>> transients = simgen.Population(sources=20, transient_fraction=1)
    >>> float(simgen.population(transients, seed=1).columns["quiescent"].max())
    0.0
    """

    sources: int = setting(4400, "Number of sources to draw.", ge=1)
    mix: Mix = setting((), MIX)
    flux_slope: float = setting(-1.0, "Slope of dN/dS for the peaks.", ge=-10, le=10)
    min_amplitude: float = setting(0.5, "Lowest (peak - quiescent) / quiescent.", gt=0)
    max_amplitude: float = setting(100.0, "Highest (peak - quiescent) / quiescent.", gt=0)
    transient_fraction: float = setting(0.2, "Share with no quiescent flux.", ge=0, le=1)
    min_duration: float | None = setting(
        None, "Shortest duration or period; by default the mean gap between epochs.", "d", gt=0
    )
    max_duration: float | None = setting(
        None, "Longest duration or period; by default the span of the survey.", "d", gt=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mix:
            refuse_changes(self, ["types"], "with a `mix`")


@dataclass(frozen=True, kw_only=True)
class Variability(Ranges):
    """Variability to add to real light curves, in proportion to each host's flux.

    Examples
    --------
    >>> hosts = simgen.stable(simgen.Stable(sources=50, min_flux=1), seed=1)
    >>> flares = simgen.Variability(types=["flare"], scintillation_fraction=0)
    >>> set(simgen.inject_into(hosts, flares, seed=1).sources["family"].tolist())
    {'flare'}
    """

    types: tuple[str, ...] = setting(("all",), "Light-curve families, or 'all'.")
    mix: Mix = setting((), MIX)
    scintillation_fraction: float = setting(
        0.5, "Share that scintillate, as most real radio variables do, beside `types`.", ge=0, le=1
    )
    min_amplitude: float = setting(0.1, "Lowest (peak - quiescent) / quiescent.", ge=0)
    max_amplitude: float = setting(10.0, "Highest (peak - quiescent) / quiescent.", ge=0)
    amplitude_slope: float = setting(
        -1.5, "Slope of dN/d(amplitude); small changes are the commonest.", ge=-10, le=10
    )
    transient_fraction: float = setting(
        0.15, "Share of `types` with no quiescent flux, which appear and vanish.", ge=0, le=1
    )
    min_duration: float | None = setting(
        None,
        "Shortest duration or period; by default the host's mean gap (scintillation: a quarter).",
        "d",
        gt=0,
    )
    max_duration: float | None = setting(
        None, "Longest duration or period; by default the host's span.", "d", gt=0
    )
    hosts: bool = setting(
        True,
        "Keep each source's own scatter as the noise. Without, use only its times and errors, as "
        "for a list in which every source varies or is a transient.",
    )
    rounding: bool = setting(True, "Round the new values as the catalogue's own are rounded.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mix:
            refuse_changes(self, ["types", "scintillation_fraction"], "with a `mix`")
        if self.min_amplitude == 0 < self.max_amplitude:
            raise InputError("amplitudes are drawn in log, so `min_amplitude` must be above 0.")


@dataclass(frozen=True, kw_only=True)
class Stable(Ranges):
    """Constant sources with power-law counts, like those of the LOFAR Radio Sky Monitor.

    Examples
    --------
    >>> import astropy.units as u
    >>> simgen.Stable(min_flux=500 * u.mJy).min_flux
    0.5
    """

    sources: int = setting(25_000, "Number of sources; the faintest go undetected.", ge=1)
    min_flux: float = setting(0.14, "Lowest flux.", "Jy", gt=0)
    max_flux: float = setting(30.0, "Highest flux.", "Jy", gt=0)
    flux_slope: float = setting(-2.0, "Slope of dN/dS at the lowest flux.", ge=-10, le=10)
    flux_curvature: float = setting(
        0.0, "Change in that slope for each decade of flux.", ge=-10, le=10
    )
