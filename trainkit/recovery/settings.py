"""What a user can set about completeness."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from simgen.core.errors import InputError, unknown
from simgen.core.results import plain
from simgen.core.settings import MIX, Detection, Mix, Noise, Survey, Variability
from simgen.core.settings_base import AnyRecipe, Settings, require_order, setting

Snr = Literal["peak", "amplitude"]

MOST_INJECTIONS = 10**11
MOST_STEPS = 32
# In a search, `min_amplitude` is a cut on the candidates; so here it has a clearer name too.
RENAMED = {"min_injected_amplitude": "min_amplitude", "max_injected_amplitude": "max_amplitude"}
# Each injection is searched in full, so there are fewer than in a simulated survey.
FOR_A_SEARCH = {"steps": 2, "map_levels": 7, "map_injections": 100}
NOT_DRAWN = ("transient_fraction", "hosts", "rounding")
LEAST_SNR, MOST_SNR = 2.0**-6, 2.0**26


@dataclass(frozen=True, kw_only=True)
class Binning(Settings):
    """What SNR means, and how finely it is sampled."""

    snr: Snr = setting(
        "peak", "SNR is the true peak flux, or peak minus quiescent, over the reference rms."
    )
    reference_rms: float | None = setting(
        None, "The rms that defines SNR; by default the baseline's, or the survey's.", "Jy", gt=0
    )
    steps: int = setting(8, "Bins for each factor of two in SNR.", ge=1, le=MOST_STEPS)


@dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    """The sources that are injected."""

    types: tuple[str, ...] = setting(("all",), "Light-curve families, or 'all'.")
    mix: Mix = setting((), MIX)
    injections: int = setting(
        400_000, "Variables to inject, shared among families and bins.", ge=1, le=MOST_INJECTIONS
    )
    stable: int = setting(
        100_000, "Constant sources to inject, for false positives.", ge=0, le=MOST_INJECTIONS
    )
    min_snr: float = setting(2.0, "Lowest SNR.", ge=LEAST_SNR, le=MOST_SNR)
    max_snr: float = setting(128.0, "Highest SNR.", ge=LEAST_SNR, le=MOST_SNR)
    quiescent: float = setting(0.0, "Flux of the variables outside their events.", "Jy", ge=0)
    event_times: Literal["fixed", "random"] = setting(
        "fixed", "Events at the paper's epochs, or at any time in the survey."
    )
    noise_scale: float = setting(
        1.0, "Factor on every image's rms, and so on the detection limit.", ge=1e-6, le=1e6
    )


@dataclass(frozen=True, kw_only=True)
class Selecting(Settings):
    """Which sources the catalogue keeps, and which of those are selected."""

    min_detections: int | None = setting(
        None, "Fewest detections that the catalogue keeps; by default 1, or a search's own.", ge=1
    )
    min_significance: float | None = setting(
        None, "Lowest significance of a detection, in sigma; by default the catalogue's own.", gt=0
    )
    min_rms: float = setting(
        0.1,
        "Count as variable the sources whose excess rms is over this share of their flux.",
        gt=0,
    )
    above: tuple[str, ...] = setting((), "Select by thresholds on features, as eta=3,v=0.1.")
    named: str | None = setting(None, "Select the sources to which the model gives this class.")

    @property
    def thresholds(self) -> dict[str, float]:
        """What `above` says."""
        try:
            return {k.strip(): float(v) for k, v in (one.split("=") for one in self.above)}
        except ValueError as error:
            raise InputError("`above` takes features with their thresholds, as eta=3.") from error


@dataclass(frozen=True, kw_only=True)
class Mapped(Settings):
    """Maps over peak and quiescent flux and over flux and duration, and what they imply."""

    maps: bool = setting(False, "Also make the maps; `area` and `found` imply it.")
    map_levels: int = setting(13, "Levels along each axis of a map.", ge=2, le=100)
    map_injections: int = setting(400, "Injections for each cell of a map.", ge=1, le=10**7)
    min_duration: float | None = setting(
        None, "Shortest duration; by default a tenth of the median gap between epochs.", "d", gt=0
    )
    max_duration: float | None = setting(
        None, "Longest duration; by default ten times the survey's span.", "d", gt=0
    )
    area: float | None = setting(
        None,
        "Sky that each image covers, so that of one field, for densities and rates; or give the "
        "table of epochs a column 'area'.",
        "deg2",
        gt=0,
        le=41_253,
    )
    found: int = setting(0, "Transients that the real survey found; 0 gives upper limits.", ge=0)

    @property
    def wanted(self) -> bool:
        """Whether anything is asked for that needs the maps."""
        return bool(self.maps or self.area or self.found)


@dataclass(frozen=True, kw_only=True)
class Matching(Settings):
    """How another pipeline's detections are paired with the truth."""

    radius: float | None = setting(
        None, "Match detections by position, within this radius.", "arcsec", gt=0, le=36_000
    )
    id_column: str | None = setting(
        None, "Match by this column of the detections, which holds the truth table's IDs."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.radius is not None and self.id_column is not None:
            raise InputError("match by `radius` or by `id_column`, not both.")


@dataclass(frozen=True, kw_only=True)
class Check(Settings):
    """What counts as a regression against a baseline."""

    tolerance: float = setting(
        0.02, "Loss of completeness to allow, as a fraction of all injected.", ge=0, lt=1
    )
    false_tolerance: float = setting(
        0.25,
        "Rise in false positives or spurious detections to allow, as a fraction of the baseline's.",
        ge=0,
    )
    flux_tolerance: float = setting(
        0.02, "Drift of the flux scale away from the truth to allow, as a fraction.", ge=0
    )
    scatter_tolerance: float = setting(
        0.25, "Rise in the scatter of fluxes to allow, as a fraction of the baseline's.", ge=0
    )
    position_tolerance: float = setting(
        0.25, "Rise or drift in position offsets to allow, as a fraction of the baseline's.", ge=0
    )
    error_tolerance: float = setting(
        0.25, "Drift of the quoted errors away from the true scatter to allow, as a fraction.", ge=0
    )
    visible_loss: float = setting(
        0.1,
        "A run passes only if losing this share of its detections would have failed it; 0 for any.",
        ge=0,
        le=1,
    )
    significance: float = setting(
        0.01, "Greatest chance that a run within the tolerances fails.", ge=1e-9, le=0.5
    )


@dataclass(frozen=True, kw_only=True)
class CompletenessRecipe(AnyRecipe):
    """A completeness run. The defaults are the survey of Rowlinson et al. (2019).

    Attributes
    ----------
    binning, sampling
        What SNR means, and the sources that are injected.
    survey, noise, detection
        The epochs, the errors, and the pipeline's rules.
    selecting
        The fewest detections that the catalogue keeps, and any thresholds that select from it.
    maps
        Maps over flux and duration, and the densities and rates that they imply.
    matching, check
        How another pipeline's detections are paired with the truth; what counts as a regression.

    Examples
    --------
    >>> CompletenessRecipe().changed(threshold=5, injections=1000).detection.threshold
    5
    """

    kind: Literal["completeness"] = "completeness"
    binning: Binning = field(default_factory=Binning)
    sampling: Sampling = field(default_factory=Sampling)
    survey: Survey = field(default_factory=Survey)
    noise: Noise = field(default_factory=Noise)
    detection: Detection = field(default_factory=Detection)
    selecting: Selecting = field(default_factory=Selecting)
    maps: Mapped = field(default_factory=Mapped)
    matching: Matching = field(default_factory=Matching)
    check: Check = field(default_factory=Check)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Checked here, because one of a pair may come from the file and the other from an option.
        require_order(self.sampling, "min_snr", "max_snr")
        require_order(self.maps, "min_duration", "max_duration")
        if self.sampling.mix and (self.maps.wanted or self.sampling.types != Sampling.types):
            raise InputError("a `mix` takes the place of `types`, and has no maps; leave one out.")

    @property
    def _tables(self) -> dict[str, Any]:
        return {name: one for name, one in vars(self).items() if isinstance(one, Settings)}

    @property
    def settings(self) -> dict[str, Any]:
        """Those of all its tables, by name."""
        return {key: value for one in self._tables.values() for key, value in vars(one).items()}

    def in_use(self, origin: str) -> dict[str, Any]:
        """Give the recipe as plain data, with only the settings that have an effect."""
        kept = plain(self)
        for name in self._tables:
            kept[name] = {key: value for key, value in kept[name].items() if key in USED[origin]}
        return {name: one for name, one in kept.items() if one != {}}

    def changed(self, **settings: Any) -> "CompletenessRecipe":
        """Give a copy with some settings changed, whichever table each belongs to."""
        for key in settings.keys() - self.settings.keys():
            raise unknown("setting", key, self.settings)
        made = {}
        for name, one in self._tables.items():
            own = {key: value for key, value in settings.items() if key in vars(one)}
            made[name] = one.changed(**own) if name == "survey" else replace(one, **own)
        return replace(self, **made)


def _keys(*tables: type[Settings]) -> set[str]:
    return {key.name for one in tables for key in fields(one)}


_JUDGED = _keys(Binning, Check) | {"min_detections", "above", "named", "model", "detector"}
_DRAWN = _JUDGED | _keys(Mapped) | {"seed", "families", "injections", "stable"}
_SEARCHED = _keys(Selecting, Variability) | {"min_snr", "max_snr", "epoch_table", "epoch_columns"}
USED = {
    "injections": _DRAWN | _keys(Sampling, Survey, Noise, Detection),
    "search": (_DRAWN | _SEARCHED) - {"snr", *NOT_DRAWN},
    "light curves": _JUDGED,
    "detections": _keys(Binning, Check, Matching),
}
"""The settings that have an effect, for each origin of the sources."""
