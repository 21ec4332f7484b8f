"""Sky models in tables: our own, LSMTool's, and the lists of Selavy, PyBDSF and Aegean."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path

import numpy as np

from simgen.core.errors import InputError
from simgen.io.tables.reading import InputTable, TableLike, read_table
from simgen.radio.skymodels.columns import checked, term_name
from simgen.sources.families import Family
from simgen.sources.registry import parameter_names
from simgen.sources.truth import truth_columns
from simgen.table import UNITS, Array, Table

# Each column of a model, its unit, and what others call it, the most trusted first. A name
# may carry the unit that its program uses where the file states none.
_NAMES = {
    "flux": ("Jy", "flux i total_flux int_flux flux_int:mJy stokes_i flux_density"),
    "frequency": ("Hz", "frequency reference_frequency ref_frequency ref_freq freq"),
    "spectral_index": ("", "spectral_index alpha spix spi spec_indx spec_index sp_index si"),
    "major": ("arcsec", "major major_axis dc_maj:deg maj_axis_deconv"),
    "minor": ("arcsec", "minor minor_axis dc_min:deg min_axis_deconv"),
    "pa": ("deg", "dc_pa pos_ang_deconv orientation pa position_angle"),
    **{name: ("Jy", f"{name} stokes_{name} total_{name} flux_{name}") for name in "quv"},
    "rotation_measure": ("", "rotation_measure rm"),
    "polarized_fraction": ("", "polarized_fraction polarised_fraction"),
    "polarization_angle": ("rad", "polarization_angle polarisation_angle"),
}
# Columns that are left over, and look as if they would change the answer.
_TELLING = {
    "a size": r"^(s|b|e)?(maj|min(or|_?ax|$))|^[ab]$|fwhm|size|extent|diameter|shape",
    "a spectrum": r"spec(?!z)|alpha|curv|^beta|^sp_?ind|^spi",
    "polarisation": r"stokes|polar|^pol|pol$|^(peak_?)?[quv](_?flux|_?jy)?$|faraday",
    "variability": r"^(t0|duration|period|quiescent|light_?curve|mjd|time|epoch_?mjd)",
}
_ERROR = re.compile(r"^e_|^err|_err|error|uncert|_from_tt$")
_NO_VALUE = -99  # Selavy's, for a spectrum that it did not fit.


def read_list(source: TableLike, families: Mapping[str, Family]) -> Table:
    """Read a table's sources. A column that would change them is used, or refused by name."""
    found, fix = (
        read_table(source),
        "start makesourcedb text with 'FORMAT = Name, Type, Ra, Dec, I'",
    )
    ra = found.require("the RA", "ra", "raj2000", "ra_deg_cont", fix=fix)
    dec = found.require("the Dec", "dec", "decl", "dej2000", "decj2000", "dec_deg_cont")
    found.require("the flux", *re.sub(r":\w+", "", _NAMES["flux"][1]).split(), "quiescent")
    label = found.find("name", "component_id", "source_id")
    numbered = np.strings.add("source", np.arange(len(found)).astype(str))
    sky = {"name": found.text(label) if label else numbered}
    sky |= {"ra": found.degrees(ra, hours=True), "dec": found.degrees(dec)}
    sky["flux"] = _numbers(found, *_NAMES["flux"], missing=np.nan)
    for name in list(_NAMES)[6:]:
        sky[name] = _numbers(found, *_NAMES[name])
    sky |= _spectra(found) | _shapes(found) | _histories(found, sky["flux"], families)
    _refuse_unread(found)
    return checked(sky, found.path)


def _numbers(found: InputTable, unit: str, aliases: str, missing: float = 0.0) -> Array:
    """Read the first of these columns that there is, with `missing` where it is empty."""
    for alias, _, assume in (word.partition(":") for word in aliases.split()):
        if name := found.find(alias):
            values = found.numbers(name, unit, assume=assume or None)
            return np.where(np.isnan(values), missing, values)
    return np.full(len(found), missing)


def _refuse_unread(found: InputTable) -> None:
    """Refuse a column that was not read, but whose name suggests that it changes the sources."""
    for name in found.names:
        key = re.sub(r"\W+", "_", re.sub(r"[\[(].*", "", name.lower()).strip())
        for what, pattern in _TELLING.items():
            if name not in found.used and re.search(pattern, key) and not _ERROR.search(key):
                raise InputError(
                    f"{found.path}: the column '{name}' seems to give {what}, but not in a form "
                    "that can be simulated; rename it as the manual's table of sky models shows, "
                    "or remove it."
                )


def _spectra(found: InputTable) -> Table:
    rows = len(found)
    name = found.find(*_NAMES["spectral_index"][1].split())
    if name and (lists := found.lists(name)):
        try:
            orders = zip_longest(*lists, [0])  # So that there is at least one.
            terms = [np.array([term or 0 for term in order[:-1]], float) for order in orders]
        except ValueError as error:
            raise InputError(f"{found.path}, column '{name}': {error}.") from error
    else:
        terms = [_numbers(found, *_NAMES["spectral_index"])]
    while found.find(term_name(len(terms) + 1)):
        terms.append(_numbers(found, "", term_name(len(terms) + 1)))
    selavy = found.find("ra_deg_cont")
    if selavy and len(terms) == 1:
        terms.append(_numbers(found, "", "spectral_curvature"))
    terms = [np.where(term == _NO_VALUE, 0, term) for term in terms]
    if selavy:
        terms[1] *= np.log(10)  # Its curvature multiplies a natural logarithm.
    unit, aliases = _NAMES["frequency"]
    frequency = _numbers(found, unit, aliases + ":MHz" * bool(selavy), _noted_frequency(found))
    if np.any(terms) and np.isnan(frequency).all():
        found.require("the frequency of its fluxes", *aliases.split())
    flag = found.find("logarithmic", "logarithmic_si", "log_spec_idx")
    logarithmic = found.flags(flag) | (found.text(flag) == "") if flag else np.ones(rows, bool)
    named = {term_name(order): term for order, term in enumerate(terms, 1)}
    return named | {"frequency": frequency, "logarithmic": logarithmic}


def _noted_frequency(found: InputTable) -> float:
    """Give the reference frequency in a PyBDSF list's FITS card or comment, or NaN."""
    if not found.find("total_flux") or not Path(found.path).is_file():
        return np.nan
    with Path(found.path).open(encoding="latin-1") as file:
        noted = re.search(r"(?:Reference frequency.*:|FREQ0 *=) *'?([\d.eE+]+)", file.read(2**16))
    return float(noted[1]) if noted else np.nan


def _shapes(found: InputTable) -> Table:
    """Give deconvolved `major` and `minor` (arcsec; 0 for a point), `pa` (deg) and its frame."""
    major, pa = _numbers(found, *_NAMES["major"]), _numbers(found, *_NAMES["pa"])
    minor = _numbers(found, *_NAMES["minor"], missing=np.nan)
    if found.find("psf_a") and not major.any():
        major, minor, pa = _deconvolved(found)
    if found.find("dc_maj", "maj_axis_deconv"):  # The sizes as fitted are then not needed.
        found.used |= {n for n in found.names if re.match(r"(?i)(dc_)?(maj|min)", n)}
    minor, point = np.where(np.isnan(minor), major, minor), np.zeros(len(found), bool)
    if name := found.find("type"):
        kinds = np.strings.lower(found.text(name))
        point = kinds == "point"
        faulty = np.isin(kinds, ("shapelet", "disk")) | (kinds == "gaussian") & (
            found.find(*re.sub(r":\w+", "", _NAMES["major"][1]).split()) is None
        )
        for row in np.flatnonzero(faulty):
            raise InputError(
                f"{found.path}, source {row + 1}: its {name} is {kinds[row]}, and only points, "
                "and Gaussians with a major axis, can be simulated."
            )
    flag = found.find("orientation_is_absolute")
    absolute = found.flags(flag) if flag else np.full(len(found), not found.find("orientation"))
    sizes = {"major": np.where(point, 0, major), "minor": np.where(point, 0, minor)}
    return sizes | {"pa": pa, "orientation_is_absolute": absolute}


def _deconvolved(found: InputTable) -> tuple[Array, Array, Array]:
    """Give major, minor (arcsec) and pa (deg) of Aegean's fitted covariance less its beam's.

    The axes are the roots of its eigenvalues, or 0 where those are negative.
    """

    def covariance(prefix: str) -> Array:
        a, b = (_numbers(found, "arcsec", prefix + axis) for axis in "ab")
        angle = _numbers(found, "rad", f"{prefix}pa:deg")
        axes = np.array(
            [[a * np.sin(angle), b * np.cos(angle)], [a * np.cos(angle), -b * np.sin(angle)]]
        )
        return np.einsum("iks,jks->sij", axes, axes)

    squares, directions = np.linalg.eigh(covariance("") - covariance("psf_"))
    minor, major = np.sqrt(squares.clip(0)).T
    return major, minor, np.degrees(np.arctan2(*directions[..., 1].T)) % 180


def _histories(found: InputTable, flux: Array, families: Mapping[str, Family]) -> Table:
    """Read the `family`, levels and parameters of sources that vary; the others' family is ''."""
    if (name := found.find("family")) is None:
        return {}
    family = found.text(name)
    numbers = {
        key: _numbers(found, UNITS.get(key, ""), key, np.nan)
        for key in ("peak", "quiescent", *parameter_names(families.values()))
    }
    varies = ~np.isin(np.strings.lower(family), ("", "constant"))
    peak = numbers["peak"]
    quiescent = numbers["quiescent"] = np.where(
        np.isnan(numbers["quiescent"]), flux, numbers["quiescent"]
    )
    for row in np.flatnonzero((abs(flux) > 0) & (flux != quiescent) & (flux != peak)):
        raise InputError(
            f"{found.path}, source {row + 1}: its flux is neither its peak nor its quiescent "
            "level; make it one of them, or leave it empty."
        )
    for row in np.flatnonzero(~varies & (peak > quiescent)):
        raise InputError(f"{found.path}, source {row + 1} has a peak, so it needs a family.")
    if not varies.any():
        return {"flux": quiescent}
    steady = {key: np.where(varies, numbers[key], 0) for key in ("peak", "quiescent")}
    steady["family"] = np.where(varies, family, "constant")
    truth = truth_columns(numbers | steady, families, str(found.path))
    needed = parameter_names(families[kind] for kind in np.unique(truth["family"]).tolist())
    varies &= peak > 0
    return {key: truth[key] for key in ("peak", "quiescent", *needed)} | {
        "family": np.where(varies, truth["family"], ""),
        # Spectra and polarisation refer to `flux`, and follow it as it varies.
        "flux": np.where(varies, np.where(flux > 0, flux, peak), quiescent),
    }
