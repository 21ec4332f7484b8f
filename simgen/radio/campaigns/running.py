"""Campaigns: many fields, each with its variables, from sky models to light curves."""

import glob
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.results import Summary, plain
from simgen.core.settings import Survey
from simgen.core.table_arguments import TableArgument, located
from simgen.io.curves import write_curves
from simgen.io.formats import header
from simgen.io.parts.pieces import unpacked
from simgen.io.recipe import find_recipe, load_recipe
from simgen.io.tables.writing import write_table
from simgen.pipeline.merging import merged
from simgen.radio.campaigns.fields import Fields, snapshot_name, snapshots_of
from simgen.radio.campaigns.snapshots import Simulated
from simgen.radio.extraction.series import measure, recorded
from simgen.radio.settings import CampaignRecipe
from simgen.radio.visibilities.arrays import telescope_of, tuned
from simgen.radio.visibilities.measurement_set import casacore, set_bytes
from simgen.runtime.blocks import Block
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.limits import require_disk, require_memory
from simgen.runtime.output import PathLike, check_folder, staged_folder, write_json
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import resumable
from simgen.sources.families import Family
from simgen.sources.populations import constant_rows, grid, population
from simgen.sources.survey import epoch_table
from simgen.sources.truth import Truth, true_flux
from simgen.sources.truth_file import write_truth
from simgen.table import Array, Table

_KEPT = ("images", "sets", "skies")
_SNAPSHOT = "field[0-9][0-9][0-9][0-9]*-[0-9][0-9][0-9]*.*"
RESULTS = ("variables.h5", "stable.h5", "truth.h5", "image-truth.csv", "campaign.json")

_BYTES_PER_MEASUREMENT = 300


@dataclass(frozen=True, kw_only=True)
class CampaignFigures(Summary):
    """What a campaign both returns and writes to campaign.json."""

    level: str
    fields: int
    images: int
    median_rms_jy: float
    beam_arcsec: list[float]
    variables: int
    variables_detected: int
    stable: int
    stable_detected: int
    unmatched_sources: int | None
    seed: int


@dataclass(frozen=True, kw_only=True)
class CampaignSummary(CampaignFigures):
    """What `campaign` made; campaign.json holds the same figures.

    Attributes
    ----------
    level, fields, images
        How the images were made, and how many.
    median_rms_jy, beam_arcsec
        Their noise, and the axes of their beam.
    variables, variables_detected, stable, stable_detected
        The variable and the constant sources, and those detected at least once.
    unmatched_sources
        Sources that were found but not simulated; None on your own images.
    seed, resumed_fields, output
        The seed, any fields taken from an interrupted run, and the folder.
    """

    resumed_fields: int | None
    output: Path


@spares_inputs
def campaign(
    recipe: PathLike | CampaignRecipe,
    output: PathLike,
    *,
    families: Iterable[Family] = (),
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
    **changes: Any,
) -> CampaignSummary:
    """Simulate, image and measure a field for each variable of a recipe's truth table.

    A run that is interrupted carries on from its last finished field.

    Parameters
    ----------
    recipe
        A recipe, its TOML file, or the name of a built-in one, such as rowlinson2019-images.
        The paths in a file start from its folder.
    output
        The folder. It gets `variables.h5` and `stable.h5`, the light curves of the variable and
        the constant sources with their truth; `truth.h5`, the variables with their positions;
        `campaign.json`; and beside kept images or sets, `image-truth.csv`.
    families
        Your own light-curve families, as functions.
    seed
        In place of the recipe's.
    workers
        How the fields are shared among processes.
    overwrite
        Replace an earlier campaign in the folder.
    changes
        Values for the recipe's table `campaign`, such as `level="image"` or `fields=20`.

    Returns
    -------
    CampaignSummary
        The counts of images and sources, and the noise.

    Examples
    --------
    >>> from simgen.radio import CampaignRecipe, Imaging, Observation, Sky, campaign
    >>> recipe = CampaignRecipe(
    ...     sky=Sky(sources=2, radius=0.3, min_flux=1),
    ...     observation=Observation(duration=10, subbands=1),
    ...     imaging=Imaging(size=128, scale=25),
    ... )
    >>> one = simgen.Workers(jobs=1)
    >>> made = campaign(recipe, "run", level="image", fields=1, seed=1, workers=one)
    >>> made.images, made.stable_detected, round(made.median_rms_jy, 2)
    (10, 2, 0.02)
    """
    if not isinstance(recipe, CampaignRecipe):
        folder = find_recipe(recipe).parent
        recipe = located(load_recipe(recipe, CampaignRecipe), folder)
        into = [str(Path(glob.escape(str(folder)), name)) for name in recipe.campaign.into]
        changes = {"into": tuple(into)} | changes
    recipe = replace(recipe, campaign=replace(recipe.campaign, **changes))
    if recipe.campaign.into and changes.get("level") == "visibilities":
        raise InputError("injection into images works in the image plane; leave out `level`.")
    # Folders of these names may hold the user's own files too, so only ours are replaced.
    ours = (path for name in _KEPT for path in Path(output, name).glob(_SNAPSHOT))
    results = [*RESULTS, *(str(path.relative_to(output)) for path in ours)]
    check_folder(output, results, overwrite)
    recipe, survey, real = _resolved(recipe, workers)
    run_id, families = uuid.uuid4().hex, tuple(families)
    snapshots = snapshots_of(recipe, run_id)
    if isinstance(snapshots, Simulated) and recipe.campaign.noise == "thermal":
        survey = replace(survey, rms=snapshots.rms[0])
    # A family or a table in memory can change under its name, so a resumed run compares results.
    draft = _truth(recipe, survey, 0, families)[1]
    _check_room(recipe, snapshots, len(draft), draft.shape[1], output)
    named = [*recipe.campaign.into, recipe.instrument.antennas, survey.epoch_table]
    files = [file for file in named if file and not isinstance(file, TableArgument)]
    identity = [recipe, draft.sum(axis=0), np.nansum(snapshots.view.data)]
    with resumable(output, identity, recipe.seed if seed is None else seed, files) as run:
        assert run.folder is not None
        truth, flux = _truth(recipe, survey, run.seed, families)
        fields = Fields(
            recipe=recipe,
            seed=run.seed,
            run=run_id,
            real=None if real is None else real.sources,
            folder=run.folder,
        )
        step = recipe.campaign.variables_per_field
        tasks = list(enumerate(np.split(flux, range(step, len(flux), step))))
        blocks = list(run.map(fields.make, tasks, workers, label="fields", processes=True))
        snapshots_of.cache_clear()

        resolved = plain(recipe) | {"survey": plain(survey)}
        meta = {"origin": "simulated", "recipe": resolved, "seed": run.seed}
        variables, stable = _light_curves(blocks, truth.columns, meta, recipe)
        stable = stable if real is None else real
        summary = _summary(recipe, variables, stable, blocks)
        summary["seed"] = run.seed
        places = {name: variables.sources[name] for name in ("field", "ra", "dec")}
        with staged_folder(output, results, overwrite) as folder:
            write_curves(variables, folder / "variables.h5")
            write_curves(stable, folder / "stable.h5")
            write_truth(replace(truth, columns=truth.columns | places), folder / "truth.h5")
            if recipe.campaign.keep_images or recipe.campaign.keep_sets:
                each = _image_truth(variables, flux, stable, epoch_table(survey)["rms"])
                write_table(each, folder / "image-truth.csv")
            write_json(folder / "campaign.json", header("campaign") | summary | meta)
            run.finish()
            for name in _KEPT:
                if (run.folder / name).exists():
                    shutil.move(run.folder / name, folder / name)
    return CampaignSummary(**summary, resumed_fields=run.resumed or None, output=Path(output))


def _resolved(
    recipe: CampaignRecipe, workers: Workers | None
) -> tuple[CampaignRecipe, Survey, LightCurves | None]:
    """Give the recipe with defaults filled in, its survey, and with `into` those images' curves."""
    if not recipe.campaign.into:
        observation = tuned(recipe.observation, telescope_of(recipe.instrument.array))
        recipe = replace(recipe, observation=observation)
        return recipe, recipe.survey, None
    real = measure(recipe.campaign.into, None, recipe.extraction, recipe.detection, workers=workers)
    epochs = {name: tuple(values.tolist()) for name, values in real.epochs.items()}
    for reason, names in real.meta["left_out"].items():
        raise InputError(f"{names[0]} is {reason}; leave it out of `into`.")
    if len(set(epochs["band"])) > 1:
        raise InputError("the images to inject into have several frequencies; give those of one.")
    survey = Survey(
        times=epochs["mjd"],
        rms=epochs["rms"],
        exposure=epochs.get("exposure", 0.0),
        bands=epochs.get("frequency", (Survey.bands,))[0],
    )
    settings = replace(recipe.campaign, into=epochs["image"], level="image")
    return replace(recipe, campaign=settings), survey, real


def _truth(
    recipe: CampaignRecipe, survey: Survey, seed: int, families: Iterable[Family]
) -> tuple[Truth, Array]:
    """Give the variables, and their fluxes with axes (variable, epoch)."""
    if recipe.population is not None:
        truth = population(recipe.population, survey, seed=seed, families=families)
    else:
        truth = grid(recipe.grid, survey, families=families)
    if recipe.campaign.fields is not None:
        wanted = recipe.campaign.fields * recipe.campaign.variables_per_field
        rows = ((np.arange(wanted) + 0.5) * len(truth) / wanted).astype(int)
        truth = replace(truth, columns=table.take(truth.columns, rows))
    return truth, true_flux(truth.columns, epoch_table(survey), survey, truth.families)


def _check_room(
    recipe: CampaignRecipe, snapshots: Any, variables: int, epochs: int, output: PathLike
) -> None:
    settings, image_bytes = recipe.campaign, snapshots.view.data.nbytes
    fields = -(-variables // settings.variables_per_field)
    curves = _BYTES_PER_MEASUREMENT * (recipe.sky.sources + settings.variables_per_field)
    require_memory("the light curves", fields * epochs * curves, "use fewer fields in one run")
    require_memory("the images of a field", epochs * image_bytes, "use fewer or smaller images")
    size = curves + settings.keep_images * image_bytes
    if settings.keep_sets:
        casacore()
        size += set_bytes(
            len(snapshots.sigma), 4 * snapshots.sigma.shape[1], recipe.instrument.calibrate
        )
    require_disk(output, fields * epochs * size)


def _light_curves(
    blocks: list[Block], truth: Table, meta: dict[str, Any], recipe: CampaignRecipe
) -> tuple[LightCurves, LightCurves]:
    """Join the fields, and split their sources into the variable and the constant."""
    everything = replace(merged([*map(unpacked, blocks)]), meta=meta)
    varies = everything.sources["variable"]
    variables, stable = everything.select(varies), everything.select(~varies)
    constant = constant_rows(np.arange(len(stable)), stable.sources["flux"], meta["seed"])

    def labelled(curves: LightCurves, columns: Table) -> LightCurves:
        columns = columns | {"source_id": np.arange(len(curves)), "truth_id": columns["source_id"]}
        places = {name: curves.sources[name] for name in ("field", "ra", "dec")}
        return recorded(replace(curves, sources=columns | places), recipe.detection)

    return labelled(variables, truth), labelled(stable, constant)


def _summary(
    recipe: CampaignRecipe, variables: LightCurves, stable: LightCurves, blocks: list[Block]
) -> dict[str, Any]:
    epochs, unmatched = variables.epochs, sum(block["unmatched"][0] for block in blocks)
    figures = {
        "level": recipe.campaign.level,
        "fields": len(blocks),
        "images": table.length(epochs),
        "median_rms_jy": np.median(epochs["rms"]),
        "beam_arcsec": [np.median(epochs[axis]) * 3600 for axis in ("beam_major", "beam_minor")],
        "variables": len(variables),
        "variables_detected": np.count_nonzero(variables.counts),
        "stable": len(stable),
        "stable_detected": np.count_nonzero(stable.counts),
        "unmatched_sources": None if recipe.campaign.into else unmatched,
    }
    return plain(figures)


def _image_truth(variables: LightCurves, flux: Array, stable: LightCurves, rms: Array) -> Table:
    """Give a row for each source in each image, as `trainkit completeness` reads it.

    `flux` is that of the variables, with axes (source, epoch). The sources of a user's own images
    are in every field, and their true flux is not known. `rms` is each epoch's noise: what our
    own images show may hold sidelobes too, which another imager would clean away.
    """
    fields, first = np.unique(variables.epochs["field"], return_index=True)
    epochs, steady = flux.shape[1], stable.sources
    if "peak" not in steady:
        steady = table.take(steady, np.tile(np.arange(len(stable)), len(fields)))
        steady["field"], steady["peak"] = fields.repeat(len(stable)), steady["ra"] * np.nan
    steady = steady | {"family": np.full(len(steady["ra"]), "constant")}
    named = [
        {name: sources[name] for name in ("field", "family", "ra", "dec")}
        | {"source_id": np.strings.add(kind, sources["source_id"].astype(str))}
        for kind, sources in (("variable", variables.sources), ("stable", steady))
    ]
    flux = np.concatenate([flux, np.outer(steady["peak"], np.ones(epochs))])
    source, epoch = np.indices(flux.shape).reshape(2, -1)
    rows = table.take(table.concatenate(named), source)
    field = fields.searchsorted(rows.pop("field"))
    names = np.array([[snapshot_name(one, n) for n in range(epochs)] for one in fields])
    noted = {"mjd": variables.epochs["mjd"][first[field] + epoch], "rms": rms[epoch]}
    return {"image": names[field, epoch], **rows, "flux": flux.ravel(), **noted}
