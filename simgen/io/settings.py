"""What a user can say about a catalogue that its files leave open."""

from dataclasses import dataclass
from typing import Literal

from simgen.core.errors import unknown
from simgen.core.settings_base import Settings, refuse_changes, setting, table_setting
from simgen.core.table_arguments import column_pairs
from simgen.io.units import conversion, is_magnitude, is_relative


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """How to read a catalogue. A known pipeline's export needs none of these.

    `columns` and `epoch_columns` may be mappings, and `epoch_table` a DataFrame or an astropy
    table.

    Examples
    --------
    >>> reading = simgen.Reading(columns={"source_id": "Star", "flux": "S"}, flux_unit="mJy")
    >>> rows = {"Star": ["A", "A"], "mjd": [59000, 59007], "S": [310, 420], "err": [20, 20]}
    >>> simgen.read_catalogue(rows, reading).measurements["flux"]
    array([0.31, 0.42])
    """

    layout: str | None = setting(
        None,
        "A known layout (trap, vast, selavy, generic, ...) or a TOML file of your own; by "
        "default recognised from the columns.",
    )
    columns: tuple[str, ...] = setting(
        (),
        "Your names for the catalogue's columns, as in source_id=Name,flux=S,flux_err=eS. "
        "Leave a name out, as in field=, to ignore that column.",
    )
    ignore_columns: tuple[str, ...] = setting(
        (), "Columns of the catalogue that make no difference."
    )
    flux_unit: str | None = setting(
        None, "Jy, mJy, uJy, nJy, mag (AB), vega or relative, where the catalogue doesn't say."
    )
    zero_point: float | None = setting(
        None, "AB magnitude of a flux of 1, for counts.", gt=0, le=50
    )
    epoch_table: str | None = table_setting(
        "Table of the catalogue's images: a time, for single-epoch catalogues the file, and "
        "optionally field, frequency, exposure, rms, rms_min, rms_max, beam_major, beam_minor.",
    )
    epoch_columns: tuple[str, ...] = setting(
        (), "Your names for the epoch table's columns, as in time=Start,rms=Noise."
    )
    simultaneous: bool = setting(
        False, "Accept several measurements of a source in one band at one time."
    )
    match_radius: float | None = setting(
        None,
        "Associate detections by position within this distance; for source finders' catalogues "
        "by default half the median major axis.",
        "arcsec",
        gt=0,
        le=36000,
    )
    policy: Literal["auto", "trap", "trap1", "vast"] = setting(
        "auto", "Forced-fit policy of the pipeline; auto takes the layout's."
    )
    threshold: float | None = setting(
        None, "The pipeline's blind detection threshold in sigma, where it isn't stored.", ge=0
    )
    margin: float | None = setting(
        None,
        "Added to the threshold in the new-source rule, in rms; by default as stored, or 0.",
        ge=0,
    )
    date_order: Literal["auto", "dmy", "mdy"] = setting(
        "auto", "Day or month first in dates such as 05/09/2018; auto refuses to guess."
    )
    time_format: Literal["auto", "mjd", "jd", "unix", "spreadsheet"] = setting(
        "auto", "What numeric times count; auto refuses to guess."
    )
    time_offset: float = setting(0.0, "The JD or MJD that times count from, such as 2450000.", ge=0)

    def __post_init__(self) -> None:
        if self.flux_unit is not None:
            object.__setattr__(self, "flux_unit", str(self.flux_unit))
        super().__post_init__()
        unit = self.flux_unit or "Jy"
        if not (conversion(unit, "Jy") or is_magnitude(unit) or is_relative(unit)):
            raise unknown("flux unit", unit, ("Jy", "mJy", "uJy", "nJy", "mag", "vega", "relative"))
        column_pairs(self.columns)
        column_pairs(self.epoch_columns)
        if self.epoch_table is None:
            refuse_changes(self, ["epoch_columns"], "without an `epoch_table`")
