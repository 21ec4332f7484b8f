"""What a user can set about skies, observations, images and their measurement.

The defaults are those of Rowlinson et al. 2019, section 2.2.
"""

from dataclasses import dataclass, replace
from typing import Literal

from simgen.core.errors import InputError
from simgen.core.settings import Detection, Grid, Population, Survey
from simgen.core.settings_base import (
    AnyRecipe,
    Ranges,
    Settings,
    refuse_changes,
    require_order,
    setting,
    table_setting,
)


@dataclass(frozen=True, kw_only=True)
class _Pointed(Settings):
    ra: float = setting(135.0, "J2000 right ascension of the field centre.", "deg", ge=0, le=360)
    dec: float = setting(52.0, "J2000 declination of the field centre.", "deg", ge=-90, le=90)


@dataclass(frozen=True, kw_only=True)
class Sky(_Pointed, Ranges):
    """Constant point sources, uniform on the sphere within a circular field.

    Examples
    --------
    >>> from astropy import units
    >>> simgen.radio.Sky(sources=10, radius=30 * units.arcmin).radius
    0.5
    """

    frequency: float = setting(156e6, "Frequency of the fluxes.", "Hz", ge=1e6)
    sources: int = setting(50, "Number of constant sources.", ge=0, le=10_000_000)
    radius: float = setting(1.3, "Radius of the field.", "deg", gt=0, lt=90)
    min_flux: float = setting(0.1, "Lowest flux.", "Jy", gt=0)
    max_flux: float = setting(100.0, "Highest flux.", "Jy", gt=0)
    flux_slope: float = setting(-1.0, "Slope of dN/dS.", ge=-10, le=10)
    spectral_index: float = setting(-0.7, "Flux goes as frequency to this power.", ge=-20, le=20)
    index_scatter: float = setting(0.2, "Scatter of the spectral indices.", ge=0, le=5)


@dataclass(frozen=True, kw_only=True)
class Variable(Settings):
    """The one variable source of a field.

    Examples
    --------
    >>> flare = simgen.radio.Variable(variable="flare", peak=5, quiescent=1)
    >>> simgen.radio.sky("sky.txt", variable=flare, seed=1).variable["flux_jy"][4:7]
    array([1., 5., 1.])
    """

    variable: str | None = setting(None, "Light-curve family of a variable source to add.")
    peak: float = setting(6.3, "Peak flux of the variable.", "Jy", gt=0)
    quiescent: float = setting(1.6, "Quiescent flux of the variable.", "Jy", ge=0)
    isolation: float = setting(0.1, "Least distance from it to any other source.", "deg", ge=0)


@dataclass(frozen=True, kw_only=True)
class Observation(_Pointed):
    """Where an array points, when, and in which channels.

    Examples
    --------
    >>> from astropy import units
    >>> simgen.radio.Observation(dec=-30, duration=2 * units.min).duration
    120.0
    """

    band: str | None = setting(None, "One of the array's bands, such as L or UHF.")
    frequency: float | None = setting(
        None, "Central frequency; by default that of the band, or 156e6 for LOFAR.", "Hz", ge=1e6
    )
    start: float | None = setting(
        None, "MJD (UTC) of the start, in place of hour_angle.", ge=15020, le=88069
    )
    hour_angle: float = setting(
        0.0, "Hour angle at mid-observation, on 1 February 2013.", "h", ge=-12, le=12
    )
    duration: float = setting(660.0, "Length of the observation.", "s", gt=0, le=86400)
    integration: float = setting(10.0, "Length of one integration.", "s", ge=1e-3)
    subbands: int = setting(10, "Number of adjacent sub-bands.", ge=1, le=4096)
    subband_width: float | None = setting(
        None,
        "Width of a sub-band; by default they fill the band, or 195312.5 for LOFAR.",
        "Hz",
        gt=0,
    )
    channels: int = setting(1, "Channels in each sub-band.", ge=1, le=65536)
    max_baseline: float | None = setting(
        None,
        "Longest projected baseline, in wavelengths; by default 3000 for the built-in LOFAR "
        "and no limit for other arrays.",
        gt=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_order(self, "integration", "duration")
        if self.start is not None:
            refuse_changes(self, ["hour_angle"], "with `start`")


@dataclass(frozen=True, kw_only=True)
class Instrument(Settings):
    """The stations, their noise and their errors.

    Examples
    --------
    >>> from astropy import units
    >>> simgen.radio.Instrument(array="meerkat", primary_beam=90 * units.arcmin).primary_beam
    1.5
    """

    array: Literal[
        "lofar", "meerkat", "askap", "vla-a", "vla-b", "vla-c", "vla-d", "mwa", "ska-mid", "ska-low"
    ] = setting("lofar", "A built-in array, with its SEFDs and, but for LOFAR, its primary beam.")
    antennas: str | None = table_setting(
        "Your own array: a table of name, x, y, z (ITRF, m) and sefd (Jy)."
    )
    sefd: float | None = setting(None, "One SEFD for all stations.", "Jy", gt=0)
    noise_scale: float = setting(1.0, "Noise over the thermal noise; 0 for none.", ge=0)
    primary_beam: float | None = setting(
        None, "FWHM of a Gaussian primary beam at the central frequency.", "deg", gt=0
    )
    amplitude_error: float = setting(0.0, "Scatter of the log of station gains.", ge=0, le=1)
    phase_error: float = setting(0.0, "Scatter of station phases.", "deg", ge=0, le=360)
    calibrate: bool = setting(False, "Solve for station gains against the sky model.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.antennas is not None:
            refuse_changes(self, ["array"], "with `antennas`")


@dataclass(frozen=True, kw_only=True)
class Imaging(Settings):
    """How visibilities become a restored Stokes I image.

    Examples
    --------
    >>> from astropy import units
    >>> simgen.radio.Imaging(size=512, scale=0.5 * units.arcmin).scale
    30.0
    """

    size: int | None = setting(
        None, "Pixels along each side; by default 1024 to 4096, to span the field.", ge=32, le=16384
    )
    scale: float | None = setting(
        None, "Pixel size; by default 2.5 to 7 across the finest fringe.", "arcsec", gt=0
    )
    weighting: Literal["briggs", "natural", "uniform"] = setting("briggs", "Weighting scheme.")
    robust: float = setting(0.0, "Briggs's robustness.", ge=-5, le=5)
    fit: int = setting(
        100,
        "Most bright sources to fit in the visibilities, with their spectra, before CLEAN.",
        ge=0,
        le=500,
    )
    threshold: float | None = setting(
        None,
        "CLEAN until no residual is above this. By default, sources are found down to 4.5 rms "
        "and then cleaned to 0.9 rms.",
        "Jy",
        gt=0,
    )
    target_rms: float | None = setting(
        None, "Stop CLEAN early, once the rms of the residuals is down to this.", "Jy", gt=0
    )
    iterations: int = setting(100_000, "Most CLEAN iterations; 0 gives the dirty image.", ge=0)
    gain: float = setting(0.1, "Share of the peak that a CLEAN iteration removes.", gt=0, le=1)
    correct_beam: bool = setting(False, "Divide out the primary beam of the set's own array.")
    primary_beam: float | None = setting(
        None,
        "FWHM, at the central frequency, of a Gaussian primary beam to divide out.",
        "deg",
        gt=0,
    )
    smearing: float = setting(
        0.002,
        "Share of its flux that a source in a corner may lose by the merging of samples.",
        ge=0,
        le=0.1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weighting != "briggs":
            refuse_changes(self, ["robust"], f"with {self.weighting} weighting")


@dataclass(frozen=True, kw_only=True)
class Extraction(Settings):
    """How point sources are measured in images and followed from one to the next.

    Examples
    --------
    >>> from astropy import units
    >>> simgen.radio.Extraction(radius=90 * units.arcmin, error_scale=1.73).radius
    1.5
    """

    analysis: float = setting(3.0, "Blind fits use the pixels above this, in local rms.", ge=0)
    radius: float | None = setting(
        None, "Measure only this far from the middle of each image.", "deg", gt=0
    )
    cell: int | None = setting(
        None, "Side of a cell of the background and rms maps, in pixels; by default 16 beams.", ge=8
    )
    association: float = setting(0.5, "Association radius, in major axes of the beam.", gt=0)
    error_scale: float = setting(
        1.0, "Quoted error of a flux over the local rms; PySE and TraP quote 1.73.", gt=0
    )


@dataclass(frozen=True, kw_only=True)
class Campaign(Settings):
    """How the fields of a campaign are made, and what is kept of them."""

    level: Literal["visibilities", "image"] = setting(
        "visibilities", "Go through visibilities and CLEAN, or work in the image plane."
    )
    fields: int | None = setting(
        None, "Make only this many fields, with variables spread over the truth table.", ge=1
    )
    variables_per_field: int = setting(1, "Variables that share a field.", ge=1, le=10_000)
    noise: Literal["scaled", "thermal"] = setting(
        "scaled", "Scale the noise so that images have the survey's rms, or leave it as it is."
    )
    into: tuple[str, ...] = setting(
        (), "Your own FITS images of one field (patterns allowed), to inject the variables into."
    )
    keep_images: bool = setting(False, "Keep every FITS image, in DIR/images.")
    keep_sets: bool = setting(False, "Keep every measurement set, in DIR/sets.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_sets and (self.level == "image" or self.into):
            raise InputError("there are no sets to keep in the image plane; drop `keep_sets`.")


@dataclass(frozen=True, kw_only=True)
class CampaignRecipe(AnyRecipe):
    """A campaign: one field for each variable, observed at each epoch of the survey.

    Examples
    --------
    >>> southern = simgen.radio.Observation(ra=52, dec=-30)
    >>> simgen.radio.CampaignRecipe(observation=southern).sky.dec
    -30
    """

    campaign: Campaign = Campaign()
    grid: Grid | None = None
    population: Population | None = None
    survey: Survey = Survey()
    sky: Sky = Sky()
    observation: Observation = Observation()
    instrument: Instrument = Instrument()
    imaging: Imaging = Imaging()
    extraction: Extraction = Extraction()
    detection: Detection = Detection()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.grid and self.population:
            raise InputError("give either [grid] or [population], not both.")
        self._follows("sky", "observation", ra="ra", dec="dec", frequency="frequency")
        self._follows("survey", "observation", bands="frequency", exposure="duration")
        self._follows("imaging", "instrument", primary_beam="primary_beam")
        if self.survey.fields != 1:
            raise InputError("set the number of fields in [campaign], not in [survey].")
        in_image_plane = self.campaign.level == "image" or self.campaign.into
        if in_image_plane and (self.instrument.amplitude_error or self.instrument.phase_error):
            raise InputError("station gain errors need the level 'visibilities'.")
        if self.campaign.noise == "scaled" and self.instrument.noise_scale != 1:
            raise InputError("scaled noise follows the survey's rms; set that, not `noise_scale`.")
        if self.instrument.noise_scale == 0:
            raise InputError("sources can't be measured without noise; raise `noise_scale`.")

    def _follows(self, table: str, leader: str, **keys: str) -> None:
        """Copy the values that two tables share from the one in which they are set."""
        settings = getattr(self, table)
        values = {key: getattr(getattr(self, leader), source) for key, source in keys.items()}
        values = {key: value for key, value in values.items() if value is not None}
        for key, value in values.items():
            if getattr(settings, key) not in (value, getattr(type(settings), key)):
                raise InputError(f"set {keys[key]} in [{leader}], not {key} in [{table}].")
        object.__setattr__(self, table, replace(settings, **values))
