"""What a user can set about simulating stamps, reading them, and cutting candidates."""

from dataclasses import dataclass
from typing import Literal

from simgen.core.errors import InputError, unknown
from simgen.core.settings_base import Settings, setting, table_setting

CHANNELS = ("science", "template", "difference")


@dataclass(frozen=True, kw_only=True)
class StampCounts(Settings):
    """How many stamps to make. The defaults are Wright et al.'s.

    Examples
    --------
    >>> simgen.stamps.StampCounts(real=100).bogus
    25676
    """

    real: int = setting(6419, "Stamps of real sources.", ge=0, le=10**9)
    bogus: int = setting(25_676, "Stamps of artefacts.", ge=0, le=10**9)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.real + self.bogus == 0:
            raise InputError("ask for at least one stamp, with `real` or `bogus`.")


@dataclass(frozen=True, kw_only=True)
class Imaging(Settings):
    """The optical survey that stamps come from.

    Examples
    --------
    >>> simgen.stamps.Imaging(seeing=2).seeing
    (2.0, 2.0)
    """

    seeing: tuple[float, ...] = setting(
        (1.8, 3.4), "FWHM of the PSF, or its lowest and highest.", "pixel", ge=1.2, le=6
    )
    depth: float = setting(23.5, "Typical 5 sigma limiting magnitude.", ge=0, le=35)
    snr: tuple[float, ...] = setting(
        (8.0, 300.0), "Lowest and highest signal-to-noise ratio of real sources.", ge=3, le=1e4
    )
    threshold: float = setting(5.0, "Significance that a detection needs, in sigma.", ge=3, le=10)
    template_noise: tuple[float, ...] = setting(
        (0.12, 0.4), "Lowest and highest ratio of the template's noise to the night's.", gt=0, le=1
    )
    grain: tuple[float, ...] = setting(
        (),
        "Lowest and highest correlation of the noise, where 1 is that of a resampled image; by "
        "default a quarter of the nights have some.",
        ge=-0.5,
        le=1,
    )
    mismatch: float = setting(1.0, "Factor on the usual errors of the subtraction.", gt=0, le=10)
    lookalikes: float = setting(
        0.0, "Share of the artefacts that are trails, glints, ghosts and holes.", ge=0, le=0.9
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("seeing", "snr", "template_noise", *["grain"] * (self.grain != ())):
            given = getattr(self, name)
            span = given if isinstance(given, tuple) else (given,)
            if len(span) not in (1, 2) or span[0] > span[-1]:
                raise InputError(f"`{name}` takes one number, or the lowest and then the highest.")
            object.__setattr__(self, name, (float(span[0]), float(span[-1])))


@dataclass(frozen=True, kw_only=True)
class Fakes(Settings):
    """The point sources to put into whole images.

    Examples
    --------
    >>> simgen.stamps.Fakes(snr=10).snr
    (10.0, 10.0)
    """

    sources: int = setting(100, "Sources to add, where no table places them.", ge=1, le=10**6)
    on_hosts: float = setting(0.5, "Share to put on or by the template's sources.", ge=0, le=1)
    snr: tuple[float, ...] = setting(
        Imaging.snr, "Their lowest and highest signal-to-noise ratio.", ge=3, le=1e4
    )
    seeing: float | None = setting(
        None, "Their FWHM; by default that of the science image's stars.", "pixel", ge=1, le=20
    )
    gain: float | None = setting(
        None, "Electrons for each unit of the images, to give them photon noise.", gt=0, le=1e6
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "snr", Imaging(snr=self.snr).snr)


@dataclass(frozen=True, kw_only=True)
class StampReading(Settings):
    """How to read stamps: their labels, the order of their images, and the order of dates.

    `labels` is a file, a DataFrame or an astropy Table.

    Examples
    --------
    >>> simgen.stamps.StampReading(channels=["science", "difference"]).channels
    ('science', 'difference')
    """

    labels: str | None = table_setting(
        "Table of the stamps: label (real or bogus, 1 or 0), their file or id, and optionally "
        "object_id, mjd, night, mag and snr.",
    )
    channels: tuple[str, ...] = setting(
        (), "Order of the science, template and difference images, where a file doesn't name them."
    )
    date_order: Literal["auto", "dmy", "mdy"] = setting(
        "auto", "Day or month first in dates such as 05/09/2018; auto refuses to guess."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.channels:
            if name not in CHANNELS:
                raise unknown("channel", name, CHANNELS)


@dataclass(frozen=True, kw_only=True)
class Cuts(Settings):
    """The cuts that make candidates of detections. The defaults are Wright et al.'s.

    Examples
    --------
    >>> import astropy.units as u
    >>> simgen.stamps.Cuts(radius=0.05 * u.arcmin).radius
    3.0
    """

    pre_ingest_flags: tuple[str, ...] = setting(
        ("saturated", "masked", "defective"), "Columns of flags that reject a detection at once."
    )
    post_ingest_flags: tuple[str, ...] = setting(
        ("bad_convolution", "near_bright", "nan_near_centre"),
        "Columns of flags that a quality detection must not have.",
    )
    min_snr: float = setting(3.0, "Significance that a quality detection exceeds.", ge=0)
    max_xy_moments: float = setting(1.2, "XY moments that a quality detection is below.", gt=0)
    min_detections: int = setting(2, "Quality detections that a candidate needs.", ge=1)
    window: int = setting(
        7, "Successive observations of the field that must hold them.", ge=1, le=9999
    )
    min_filters: int = setting(2, "Filters that they must be in.", ge=1)
    max_scatter: float = setting(0.5, "Largest rms scatter of their positions.", "arcsec", gt=0)
    radius: float = setting(
        0.5, "Distance within which detections are one object, without object_id.", "arcsec", gt=0
    )
