"""A survey's table of epochs: when each image is taken, in which band, and how deep it is."""

import logging
import multiprocessing
import re
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from simgen import table
from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.photometry import flux_of, named_filter
from simgen.core.results import Result, plain
from simgen.core.seeds import stream
from simgen.core.settings import MAX_IMAGES, Detection, Grid, Noise, Population, Stable, Survey
from simgen.core.settings_base import Floats, refuse_changes
from simgen.core.table_arguments import column_pairs, located
from simgen.io.recipe import find_recipe, read_toml, validate
from simgen.pipeline.association import separation
from simgen.runtime.output import PathLike
from simgen.table import Array, Table

# For each setting that a log can give: its column, and how an unread one might be named.
_OF_A_LOG = {
    "exposure": ("exposure", r"(?i)expos|exptime|integ|durat"),
    "rms": ("rms", r"(?i)rms|noise|sensitiv|sigma|depth|jy\b"),
    "bands": ("frequency", r"(?i)(?!.*(width|bw)).*(freq|[kmg]hz\b)"),
}
YEAR = 365.25
_OPTICAL_EXPOSURE = 30.0


@dataclass(frozen=True)
class Observing(Result):
    """How a survey observes: the `survey`, `noise` and `detection` that `inject` takes."""

    survey: Survey = field(default_factory=Survey)
    noise: Noise = field(default_factory=Noise)
    detection: Detection = field(default_factory=Detection)

    def summary(self) -> dict[str, Any]:
        """Give the settings that are not at their defaults."""
        return {
            name: plain({k: v for k, v in vars(part).items() if v != getattr(type(part), k)})
            for name, part in vars(self).items()
        }


def read_survey(recipe: PathLike) -> Observing:
    """Read the tables [survey], [noise] and [detection] of a recipe.

    Parameters
    ----------
    recipe
        A TOML file, or a built-in name: `ztf`, `rubin`, `vast` or `meerkat`.

    Returns
    -------
    Observing
        With the attributes `survey`, `noise` and `detection`.

    Examples
    --------
    >>> ztf = simgen.read_survey("ztf")
    >>> ztf.survey.filters, ztf.survey.depth, ztf.detection.threshold
    (('zr', 'zg'), (20.6, 20.8), 5.0)
    """
    path = find_recipe(recipe)
    content = read_toml(path)
    if "survey" not in content:
        raise InputError(f"{path} has no [survey] table.")
    found = validate({n: content.get(n, {}) for n in vars(Observing())}, Observing, path)
    return located(found, path.parent)


def fluxes_for(recipe: PathLike, kind: type[Grid | Population | Stable]) -> dict[str, Any]:
    """Give the settings of flux with which to draw a `kind` of sources on a recipe's survey.

    They are those in the recipe's table of that name. Where it states no range, the default one
    keeps its signal-to-noise ratio: it is multiplied by (median rms of the survey) / 20 mJy.
    """
    path = find_recipe(recipe)
    factor = np.median(epoch_table(read_survey(path).survey)["rms"]) / Survey.rms
    scaled = {"min_flux": kind.min_flux * factor, "max_flux": kind.max_flux * factor}
    stated = {
        n: v for n, v in read_toml(path).get(kind.__name__.lower(), {}).items() if "flux" in n
    }
    checked = validate(scaled | stated, kind, path)
    return {name: getattr(checked, name) for name in scaled | stated}


def epoch_table(survey: Survey, *, with_field: bool = False) -> Table:
    """List the images of one field, sorted by band and time.

    The columns are `mjd`, `exposure`, `band`, `frequency`, `rms`, `rms_min` and `rms_max`;
    in an optical survey, `depth` and `gamma`; and `with_field`, the `field` of a table of
    epochs that has one.
    """
    images, account = _given(survey)
    for note in account.notes:
        _announce(f"{survey.epoch_table}: {note}")
    if not with_field:
        images.pop("field", None)
    count = table.length(images)
    optical = "depth" in images or survey.depth != ()
    exposure, spread = survey.exposure, survey.rms_spread
    if optical:
        exposure = _OPTICAL_EXPOSURE if exposure == Survey.exposure else exposure
        spread = 1 if spread == Survey.rms_spread else spread
    images.setdefault("exposure", _for_each("exposure", exposure, count))
    if not optical:
        images.setdefault("rms", _for_each("rms", survey.rms, count))

    bands = 1 if "frequency" in images else len(survey.filters or np.unique(survey.bands))
    if not 0 < count * bands * survey.fields <= MAX_IMAGES:
        raise InputError(
            f"a survey needs from 1 to {MAX_IMAGES:,} images (epochs x bands x fields)."
        )
    if "frequency" not in images:
        images = _in_each_band(images, survey)
    if optical:
        images |= _optical_noise(images, survey)
    images.setdefault("rms_min", images["rms"] / np.sqrt(spread))
    images.setdefault("rms_max", images["rms"] * np.sqrt(spread))
    if "band" not in images:
        frequencies, code = np.unique(images["frequency"], return_inverse=True)
        images["band"] = np.array([f"{f / 1e6:.9g}" for f in frequencies])[code]
    return table.take(images, np.lexsort((images["mjd"], images["frequency"])))


def _in_each_band(images: Table, survey: Survey) -> Table:
    """Repeat the epochs in each band, or in each filter those that it `visits`."""
    count, filters = table.length(images), dict(map(named_filter, survey.filters))
    if len(set(filters.values())) < len(survey.filters):
        raise InputError("`filters` names a filter, or a wavelength, twice.")
    bands = np.array([*filters.values()] or np.unique(survey.bands), float)
    visits = _for_each("visits", survey.visits or count, len(bands), "filters").astype(int)
    if visits.max() > count:
        raise InputError(f"`visits` can't be more than the survey's {count} epochs.")
    rows = [np.sort(stream(0, "visits", n).permutation(count)[:k]) for n, k in enumerate(visits)]
    images = table.take(images, np.concatenate(rows)) | {"frequency": bands.repeat(visits)}
    return images | ({"band": np.repeat([*filters], visits)} if filters else {})


def _optical_noise(images: Table, survey: Survey) -> Table:
    """Give each image's depth, gamma and sky noise: sqrt(gamma) F5, for the 5-sigma flux F5.

    The variance of a flux F is gamma F5^2 + (0.04 - gamma) F5 F (Ivezic et al. 2019).
    """
    order = [named_filter(name)[1] for name in survey.filters]
    code = (images["frequency"][:, np.newaxis] == (order or [0])).argmax(axis=1)
    found = {
        name: images[name]
        if name in images
        else _for_each(name, getattr(survey, name), len(order) or 1, "filters")[code]
        for name in ("depth", "gamma")
    }
    found["depth"] = found["depth"] + stream(0, "depth").normal(0, survey.depth_scatter, len(code))
    return found | {"rms": np.sqrt(found["gamma"]) * flux_of(found["depth"])}


def epoch_times(survey: Survey) -> Array:
    """Give the distinct start times, in days since the first."""
    mjd = np.unique((epoch_table(survey) if survey.visits else _given(survey)[0])["mjd"])
    return mjd - mjd[0]


def epochs_of_log(survey: Survey) -> tuple[Table, Account]:
    """Read a survey's table of epochs, or a truth file's copy, and keep those of its `position`."""
    from simgen.io import hdf5
    from simgen.io.readers.epochs import read_epochs

    path = survey.epoch_table or ""
    if hdf5.format_of(path) == "truth":
        with hdf5.open_file(path) as file:
            if "epochs" in file:
                return _at_position(hdf5.read_table(file["epochs"]), survey), Account()
    images, account = read_epochs(path, survey.epoch_columns, survey.position)
    return _at_position(images, survey), account


def _at_position(images: Table, survey: Survey) -> Table:
    """Keep the images that cover the survey's `position`. Without one, a mosaic is refused."""
    if not {"centre_ra", "centre_dec"} <= images.keys():
        refuse_changes(survey, ["position"], f"when {survey.epoch_table} has no RA and Dec")
        return images
    ra, dec = images["centre_ra"], images["centre_dec"]
    ra0, dec0 = np.array(survey.position or (ra[0], dec[0]))
    apart = separation(ra, dec, ra0, dec0)
    if not survey.position:
        if "depth" in images and "field" not in images and np.any(apart > 2 * survey.field_radius):
            raise InputError(
                f"{survey.epoch_table} has images of places {np.nanmax(apart):.0f} degrees apart; "
                f"choose one with `position`, such as {ra0:.2f},{dec0:.2f}."
            )
        return images
    if not (near := apart <= survey.field_radius).any():
        raise InputError(
            f"no image of {survey.epoch_table} is centred within {survey.field_radius:g} degrees "
            "of `position`; change it, or `field_radius`."
        )
    return {name: column[near] for name, column in images.items() if name != "field"}


def log_account(survey: Survey | None) -> Account | None:
    """Say how a survey's table of epochs was read, and which defaults stand in."""
    if survey is None or survey.epoch_table is None:
        return None
    images, account = _given(survey)
    if (fields := len(np.unique(images.get("field", "")))) > 1:
        account.notes.append(f"It has {fields} fields, and each source is put in all of them.")
    return account


def _given(survey: Survey) -> tuple[Table, Account]:
    """Give the images' times and any other columns of a log, without defaults, and its account."""
    survey.require_whole()
    if survey.epoch_table is None:
        days = survey.cadence * np.arange(survey.epochs)
        days = days[days % YEAR < survey.season]
        regular = survey.start + days + stream(0, "jitter").uniform(0, survey.jitter, len(days))
        mjd = np.atleast_1d(np.array(survey.times, float)) if np.size(survey.times) else regular
        return {"mjd": mjd}, Account()
    images, account = epochs_of_log(survey)
    images = {name: column for name, column in images.items() if not name.startswith("centre_")}
    if "rms" not in images and {"rms_min", "rms_max"} <= images.keys():
        images["rms"] = np.sqrt(images["rms_min"] * images["rms_max"])
    notes = list(account.notes)
    optical = "depth" in images or survey.depth != ()
    gives = f"when {survey.epoch_table} gives each image's"
    if "band" in images and survey.filters:
        chosen = np.isin(images["band"], [named_filter(name)[0] for name in survey.filters])
        if not chosen.any():
            raise InputError(f"{survey.epoch_table} has no image in any of the `filters`.")
        images = table.take(images, chosen)
    if "frequency" in images:
        refuse_changes(survey, ["visits", *["filters"] * ("band" not in images)], gives)
    refuse_changes(survey, ["gamma"] * ("gamma" in images), gives)
    refuse_changes(survey, ["depth", "rms"] * bool({"depth", "rms"} & images.keys()), gives)
    if optical and "frequency" not in images and not survey.filters:
        raise InputError(f"{survey.epoch_table} names no filter; add a column, or give `filters`.")
    if not optical and "rms" not in images and (survey.filters or "band" in images):
        raise InputError(
            f"{survey.epoch_table} gives no five-sigma depth; add it, or give `depth`."
        )
    for name, (column, likely) in _OF_A_LOG.items():
        if column in images:
            refuse_changes(survey, [name], gives)
        elif optical or (name == "bands" and survey.filters):
            continue
        elif getattr(survey, name) == getattr(Survey, name):
            unread = [other for other in account.unused if re.search(likely, other)]
            if unread and column not in column_pairs(survey.epoch_columns):
                raise InputError(
                    f"{survey.epoch_table}: column '{unread[0]}' was not understood, and may be "
                    f"the {column}. If so, name it with `epoch_columns={column}=NAME`; if not, "
                    f"give `{name}`."
                )
            value, unit = getattr(Survey, name), table.UNITS[column]
            default = f"{value / 1e6:g} MHz" if unit == "Hz" else f"{value:g} {unit}"
            notes += [f"No {column} is given, so LOFAR's {default} stands in; set `{name}`."]
    return images, replace(account, notes=notes)


@cache
def _announce(text: str) -> None:
    """Log a warning once, and only from the main process."""
    if multiprocessing.parent_process() is None:
        logging.getLogger("simgen").warning(text)


def _for_each(name: str, values: Floats, count: int, what: str = "epochs") -> Array:
    if np.size(values) not in (1, count):
        raise InputError(
            f"`{name}` has {np.size(values)} values for {count} {what}; give one, or one for each."
        )
    return np.resize(np.array(values, float), count)
