"""Sky models, drawn at random, read and written."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.core.seeds import power_law, resolve_seed, stream
from simgen.core.settings import Grid, Survey
from simgen.core.table_arguments import TableLike
from simgen.radio.settings import Sky, Variable
from simgen.radio.skymodels import makesourcedb
from simgen.radio.skymodels.columns import COLUMNS
from simgen.radio.sphere import Centre, direction_cosines, in_cap
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, staged, staged_folder
from simgen.sources.families import Family
from simgen.sources.populations import grid
from simgen.sources.registry import known_families
from simgen.sources.survey import epoch_table
from simgen.sources.truth import true_flux
from simgen.table import Array, Table

_TABLES = (".csv", ".ecsv", ".fits", ".parquet", ".h5", ".hdf5", ".vot", ".mrt")
_TRIES = 1000


@dataclass(frozen=True, kw_only=True)
class DrawnSky(Summary):
    """What `sky` wrote.

    Attributes
    ----------
    sources, total_flux_jy
        The number of constant sources, and their summed flux.
    seed
        The seed that was given or drawn.
    variable
        Its `ra` and `dec`, and its `flux_jy` at each epoch; None without one.
    output
        The file, or with a variable the file of each epoch.
    """

    sources: int
    total_flux_jy: float
    seed: int
    variable: dict[str, Any] | None = None
    output: Path | list[Path]


@spares_inputs
def sky(
    output: PathLike,
    settings: Sky | None = None,
    variable: Variable | None = None,
    survey: Survey | None = None,
    *,
    families: Iterable[Family] = (),
    seed: int | None = None,
    overwrite: bool = False,
) -> DrawnSky:
    """Draw a field of point sources and write it, as makesourcedb text or as a table.

    Parameters
    ----------
    output
        The file. With a variable there is one for each epoch: sky-000.txt and so on, for sky.txt.
    settings
        The field, and the fluxes and spectra of its constant sources.
    variable
        One variable source to add.
    survey
        The epochs at which the variable is seen.
    families
        Your own light-curve families, as functions.
    seed
        By default one is drawn, and stored in the file.
    overwrite
        Replace existing files.

    Returns
    -------
    DrawnSky
        A summary, with the variable's position and its flux at each epoch.

    Examples
    --------
    >>> from simgen.radio import Sky, sky
    >>> sky("sky.txt", Sky(sources=3, min_flux=2, max_flux=2), seed=1).total_flux_jy
    6.0
    """
    settings, seed, path = settings or Sky(), resolve_seed(seed), Path(output)
    rng = stream(seed, "sky")
    field = draw_sky(settings, rng)
    meta: dict[str, Any] = {"recipe": {"sky": settings}, "seed": seed}
    total = float(field["flux"].sum())
    summary = DrawnSky(sources=settings.sources, total_flux_jy=total, seed=seed, output=path)
    if variable is None or variable.variable is None:
        epochs_set = survey and replace(survey, spectral_index=Survey.spectral_index) != Survey()
        if epochs_set or variable not in (None, Variable()):
            raise InputError("name the variable's family with `variable`, such as flare.")
        if settings.sources == 0:
            raise InputError("the sky would be empty; raise `sources`, or add a `variable`.")
        write_sky(field, path, meta=meta, overwrite=overwrite)
        return summary

    survey = survey or Survey()
    shape = Grid(types=(variable.variable,), peaks=variable.peak, quiescent=variable.quiescent)
    truth, epochs = grid(shape, survey, families=families), epoch_table(survey)
    if len(truth) > 1:
        raise InputError(f"`variable` takes one family, not '{variable.variable}'.")
    flux = true_flux(truth.columns, epochs, survey, truth.families)[0]
    centre = (settings.ra, settings.dec)
    ra, dec = isolated(rng, centre, settings.radius, 1, field, variable.isolation)
    added = point_sources(
        "variable", ra, dec, flux[:1], settings.spectral_index, settings.frequency
    )
    meta["recipe"] |= {"variable": variable, "survey": survey}
    names = [f"{path.stem}-{epoch:03}{path.suffix}" for epoch in range(len(flux))]
    with staged_folder(path.parent, names, overwrite) as folder:
        for name, now, mjd in zip(names, flux, epochs["mjd"], strict=True):
            model = table.concatenate([field, added | {"flux": np.array([now])}])
            write_sky(model, folder / name, meta=meta | {"mjd": mjd})
    where = {"ra": ra[0], "dec": dec[0], "flux_jy": flux}
    return replace(summary, variable=where, output=[path.with_name(name) for name in names])


def draw_sky(settings: Sky, rng: np.random.Generator) -> Table:
    """Draw points evenly within `radius`, with dN/dS = k S^`flux_slope` and normal indices."""
    count = settings.sources
    ra, dec = in_cap(rng, (settings.ra, settings.dec), settings.radius, count)
    flux = power_law(rng, settings.flux_slope, settings.min_flux, settings.max_flux, count)
    index = rng.normal(settings.spectral_index, settings.index_scatter, count)
    return point_sources("source", ra, dec, flux, index, settings.frequency)


def point_sources(
    stem: str, ra: Array, dec: Array, flux: Array, index: float | Array, frequency: float | Array
) -> Table:
    """Make a sky model of points with power-law spectra, named stem0, stem1 and so on."""
    names = np.strings.add(stem, np.arange(len(ra)).astype(str))
    columns = (names, ra, dec, flux, np.full(len(ra), index), np.full(len(ra), frequency))
    return dict(zip(COLUMNS, columns, strict=True))


def isolated(
    rng: np.random.Generator,
    centre: Centre,
    radius: float,
    count: int,
    others: Table,
    distance: float,
    allowed: Callable[[Array, Array], Array] | None = None,
) -> tuple[Array, Array]:
    """Draw `allowed` (ra, dec) within `radius`, `distance` degrees from `others` and each other."""
    taken = direction_cosines(others["ra"], others["dec"], centre).T
    chosen = []
    for _ in range(_TRIES + 20 * count):
        ra, dec = in_cap(rng, centre, radius, 1)
        vector = direction_cosines(ra, dec, centre)
        clear = (taken @ vector <= np.cos(np.radians(distance))).all()
        if clear and (allowed is None or allowed(ra, dec)[0]):
            taken = np.concatenate([taken, vector.T])
            chosen.append((ra[0], dec[0]))
            if len(chosen) == count:
                return tuple(np.array(chosen).T)
    raise InputError(
        f"the field has no room for {count} more sources {distance:.2g} degrees from all "
        "others; use fewer sources or a wider field."
    )


def write_sky(
    model: "Table | TableLike",
    path: PathLike,
    *,
    meta: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a sky model: as a table if the extension names one, or else as makesourcedb text.

    Parameters
    ----------
    model
        What `read_sky` gives, or a table that it takes.
    path
        The file to write.
    meta
        Provenance, which is stored with the model.
    overwrite
        Replace an existing file.

    Examples
    --------
    >>> simgen.radio.write_sky({"ra": [135.0], "dec": [52.5], "flux": [2.0]}, "sky.txt")
    >>> print(open("sky.txt").readlines()[-1].strip())
    source0, POINT, 09:00:00.0000000, +52.30.00.0000000, 2.0, [0.0], 1.0
    """
    whole = isinstance(model, dict) and all(isinstance(model.get(n), np.ndarray) for n in COLUMNS)
    sources: Any = model if whole else read_sky(model)
    if Path(path).suffix.lower() in _TABLES:
        from simgen.io.tables.writing import write_table

        write_table(sources, path, meta=meta, overwrite=overwrite)
        return
    with staged(path, overwrite) as scratch:
        makesourcedb.write_text(sources, scratch, meta or {})


def read_sky(path: "Table | TableLike", families: Iterable[Family] = ()) -> Table:
    """Read makesourcedb text, a source finder's list, or a table of `ra`, `dec` and `flux`.

    Parameters
    ----------
    path
        A file, a DataFrame, an astropy Table or a dictionary of columns.
    families
        Your own light-curve families, for a table whose column `family` names them.

    Returns
    -------
    dict of arrays
        `name`, `ra` and `dec` (degrees), `flux` (Jy) at `frequency` (Hz), and `spectral_index`;
        then the columns of any shapes, curved spectra, polarisation and variability.

    Examples
    --------
    >>> source = {"RA": ["09:00:00"], "Dec": [52], "Flux (mJy)": [250], "Major (arcmin)": [2]}
    >>> sky = simgen.radio.read_sky(source)
    >>> [float(sky[name][0]) for name in ("ra", "flux", "major", "minor")]
    [135.0, 0.25, 120.0, 120.0]
    """
    if isinstance(path, str | os.PathLike) and makesourcedb.is_makesourcedb(path):
        return makesourcedb.read_text(path)
    from simgen.radio.skymodels.source_lists import read_list

    return read_list(path, known_families(families))
