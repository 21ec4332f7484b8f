"""The baselines of an array as the Earth turns. A baseline is station 2 minus station 1."""

from dataclasses import dataclass
from functools import cached_property

import erfa
import numpy as np

from simgen.core.errors import InputError
from simgen.radio.settings import Observation
from simgen.radio.skymodels.columns import LIGHT_SPEED
from simgen.radio.sphere import Centre, axes
from simgen.radio.visibilities.arrays import tuned
from simgen.radio.visibilities.stations import Stations
from simgen.sources.truth import DAY
from simgen.table import Array

_SIDEREAL_DAY = 0.9972695663
_DEFAULT_DATE = 56324.0
_LOFAR_BASELINE = 3000.0
_RUN = 16  # Rounding grows along a run, to under 1e-6.


@dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """Rows of a measurement set that share a phase centre and their channels.

    `uvw` is in metres, `time` is the middle of the integration in MJD seconds, `interval` is
    its length and `exposure` the part of that with data, in seconds, and each channel has a
    `frequency` and a `width` in Hz.
    """

    centre: Centre
    uvw: Array
    antenna1: Array
    antenna2: Array
    time: Array
    interval: Array
    exposure: Array
    frequency: Array
    width: Array

    @cached_property
    def run(self) -> int:
        """How many channels, at most 16, are evenly spaced and can share one step of phase."""
        channels = len(self.frequency)
        uneven = abs(np.diff(self.frequency, 2)).max(initial=0) * abs(self.uvw).max() / LIGHT_SPEED
        return 1 if uneven > 1e-9 else -(-channels // -(-channels // _RUN))


@dataclass(frozen=True, kw_only=True, eq=False)
class Track:
    """The times, baselines and channels of a planned observation, without its data.

    `elevation` is its lowest, in degrees. A `delay`, in seconds, is added to the times that it
    reports and leaves its baselines as they are.
    """

    stations: Stations
    centre: Centre
    times: Array
    integration: float
    antenna1: Array
    antenna2: Array
    frequency: Array
    width: Array
    elevation: float
    delay: float = 0.0

    @property
    def start(self) -> float:
        """The MJD at which the first integration starts."""
        return float(self.times[0] + self.delay - self.integration / 2) / DAY

    @property
    def duration(self) -> float:
        """The length of the observation in seconds."""
        return len(self.times) * self.integration

    @property
    def visibilities(self) -> int:
        """The number of samples of each correlation."""
        return len(self.times) * len(self.antenna1) * len(self.frequency)

    def rows(self, first: int = 0, last: int | None = None) -> Rows:
        """Give a range of the rows, which run through the baselines of each time in turn."""
        total = len(self.times) * len(self.antenna1)
        step, baseline = np.divmod(np.arange(first, min(last or total, total)), len(self.antenna1))
        turned = _to_uvw(self.times[step[0] : step[-1] + 1], self.centre)
        uvw = self.stations.positions @ turned.transpose(0, 2, 1)
        uvw, starts = uvw.reshape(-1, 3), (step - step[0]) * len(self.stations)
        one, two = self.antenna1[baseline], self.antenna2[baseline]
        return Rows(
            centre=self.centre,
            uvw=uvw.take(starts + two, axis=0) - uvw.take(starts + one, axis=0),
            antenna1=one,
            antenna2=two,
            time=self.times[step] + self.delay,
            interval=np.full(len(step), self.integration),
            exposure=np.full(len(step), self.integration),
            frequency=self.frequency,
            width=self.width,
        )


def plan_track(observation: Observation, stations: Stations) -> Track:
    """Lay out an observation, or refuse one whose field is below the horizon."""
    observation = tuned(observation, stations.known)
    assert observation.frequency and observation.subband_width
    centre, site = (observation.ra, observation.dec), np.median(stations.positions, axis=0)
    steps = round(observation.duration / observation.integration)
    offsets = (np.arange(steps) + 0.5) * observation.integration
    if observation.start is None:
        middle = _time_of(observation.hour_angle, centre, site)
        times = np.round(middle - offsets.mean()) + offsets
    else:
        times = observation.start * DAY + offsets

    longitude, latitude, _ = erfa.gc2gd(erfa.WGS84, site)
    checked = np.linspace(times[0], times[-1], 200)
    height = _to_uvw(checked, centre)[:, 2] @ erfa.s2c(longitude, latitude)
    elevation = float(np.degrees(np.arcsin(height.min())))
    if elevation <= 0:
        highest = 90 - abs(np.degrees(latitude) - observation.dec)
        fix = "change `start` or `hour_angle`" if highest > 0 else "it never rises; change `dec`"
        raise InputError(
            f"the field at RA {centre[0]:g}, Dec {centre[1]:g} is below the array's horizon "
            f"(elevation {elevation:.1f} degrees): {fix}."
        )

    one, two = np.triu_indices(len(stations), 1)
    uv = stations.positions @ _to_uvw(times.mean(keepdims=True), centre)[0, :2].T
    length = np.hypot(*(uv[two] - uv[one]).T) * observation.frequency / LIGHT_SPEED
    limit = observation.max_baseline or (_LOFAR_BASELINE if stations.telescope == "LOFAR" else None)
    kept = length <= (limit or np.inf)
    if not kept.any():
        raise InputError(f"no baseline is within {limit:g} wavelengths; raise `max_baseline`.")
    count = observation.subbands * observation.channels
    width = observation.subband_width / observation.channels
    return Track(
        stations=stations,
        centre=centre,
        times=times,
        integration=observation.integration,
        antenna1=one[kept],
        antenna2=two[kept],
        frequency=observation.frequency + (np.arange(count) - (count - 1) / 2) * width,
        width=np.full(count, width),
        elevation=elevation,
    )


def _to_uvw(times: Array, centre: Centre) -> Array:
    """Give the matrices that turn ITRF into J2000 u, v, w.

    UTC stands in for UT1 and the pole is fixed, which needs no tables and turns the array by
    at most 14 arcseconds.
    """
    mjd = times / DAY
    to_earth = erfa.c2t00b(erfa.DJM0, mjd, erfa.DJM0, mjd, 0, 0)
    return axes(centre) @ to_earth.transpose(0, 2, 1)


def _time_of(hour_angle: float, centre: Centre, site: Array) -> float:
    """Find when, in MJD seconds, the field has this hour angle on the default date."""
    x, y, _ = _to_uvw(np.array([_DEFAULT_DATE * DAY]), centre)[0, 2]
    at_midnight = (np.arctan2(site[1], site[0]) - np.arctan2(y, x)) / (2 * np.pi)
    return (_DEFAULT_DATE + (hour_angle / 24 - at_midnight) % 1 * _SIDEREAL_DAY) * DAY
