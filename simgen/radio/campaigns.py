"""Campaigns: many fields, each with its variables, from sky models to light curves."""

import shutil
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.errors import InputError
from simgen.families import Family
from simgen.io.curves import write_curves
from simgen.io.formats import header
from simgen.io.output import PathLike, plain, staged_folder, write_json
from simgen.io.recipe import load_recipe
from simgen.io.truth import write_truth
from simgen.lightcurves import LightCurves, offsets_of
from simgen.limits import require_disk, require_memory
from simgen.parallel import Workers
from simgen.populations import grid, population
from simgen.radio.extraction import measure, recorded
from simgen.radio.fields import Fields, field_name, snapshots_of
from simgen.radio.measurement_set import casacore
from simgen.radio.new_sets import set_bytes
from simgen.radio.settings import CampaignRecipe
from simgen.radio.snapshots import Simulated
from simgen.resume import Block, resumable
from simgen.settings import Survey
from simgen.survey import epoch_table
from simgen.table import Table
from simgen.truth import Truth, true_flux

_KEPT = ("images", "sets", "skies")
RESULTS = ("variables.h5", "stable.h5", "truth.h5", "campaign.json", *_KEPT)

_BYTES_PER_MEASUREMENT = 300


def campaign(
    recipe: PathLike | CampaignRecipe,
    output: PathLike,
    *,
    families: Iterable[Family] = (),
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Simulate, image and measure a field for each variable of a recipe's truth table.

    The folder `output` gets `variables.h5` and `stable.h5`, the light curves of the variable and
    the constant sources with their truth; `truth.h5`, the variables with their positions; and
    `campaign.json`. A run that is interrupted carries on from its last finished field.

    Parameters
    ----------
    recipe
        A recipe, its TOML file, or the name of a built-in one, such as rowlinson2019-images.
    changes
        Values for the recipe's table `campaign`, such as `level="image"` or `fields=20`.

    Returns
    -------
    The summary that `campaign.json` holds.
    """
    if not isinstance(recipe, CampaignRecipe):
        recipe = load_recipe(recipe, CampaignRecipe)
    recipe = replace(recipe, campaign=replace(recipe.campaign, **changes))
    real, survey, run_id = None, recipe.survey, uuid.uuid4().hex
    with staged_folder(output, RESULTS, overwrite) as folder:
        if recipe.campaign.into:
            real = measure(
                recipe.campaign.into, None, recipe.extraction, recipe.detection, workers=workers
            )
            survey, into = _survey_of(real), tuple(real.epochs["image"].tolist())
            recipe = replace(recipe, campaign=replace(recipe.campaign, into=into, level="image"))
        snapshots = snapshots_of(recipe, run_id)
        if isinstance(snapshots, Simulated) and recipe.campaign.noise == "thermal":
            survey = replace(survey, rms=snapshots.rms[0])
        inputs = [
            *recipe.campaign.into,
            *filter(None, [recipe.instrument.antennas, survey.epoch_table]),
        ]
        with resumable(output, recipe, recipe.seed if seed is None else seed, inputs) as run:
            assert run.folder is not None
            truth = _truth(recipe, survey, run.seed, families)
            flux = true_flux(truth.columns, epoch_table(survey), survey, truth.families)
            step, index = (
                recipe.campaign.variables_per_field,
                np.full(len(flux), survey.spectral_index),
            )
            starts = range(0, len(flux), step)
            tasks = [(f, flux[i : i + step], index[i : i + step]) for f, i in enumerate(starts)]
            _check_room(recipe, snapshots, len(tasks), flux.shape[1], output)
            fields = Fields(
                recipe=recipe,
                seed=run.seed,
                run=run_id,
                real=None if real is None else real.sources,
                folder=run.folder,
            )
            blocks = list(run.map(fields.make, tasks, workers, label="fields", processes=True))
            meta = {
                "origin": "simulated",
                "recipe": plain(recipe) | {"survey": plain(survey)},
                "seed": run.seed,
            }
            variables, stable = _light_curves(blocks, truth.columns, meta, recipe)
            stable = stable if real is None else real
            write_curves(variables, folder / "variables.h5")
            write_curves(stable, folder / "stable.h5")
            places = {name: variables.sources[name] for name in ("field", "ra", "dec")}
            write_truth(replace(truth, columns=truth.columns | places), folder / "truth.h5")
            unmatched = sum(int(block["unmatched"][0]) for block in blocks)
            summary = _summary(recipe, variables, stable, None if real else unmatched) | {
                "seed": run.seed
            }
            write_json(folder / "campaign.json", header("campaign") | summary | meta)
            for name in _KEPT:
                if (run.folder / name).exists():
                    shutil.move(run.folder / name, folder / name)
    snapshots_of.cache_clear()
    return summary | {"resumed_fields": run.resumed or None, "output": Path(output)}


def _survey_of(real: LightCurves) -> Survey:
    epochs = real.epochs
    if len(np.unique(epochs["band"])) > 1:
        raise InputError("the images to inject into have several frequencies; give those of one.")
    survey = Survey(times=epochs["mjd"], rms=epochs["rms"], exposure=epochs.get("exposure", 0.0))
    return replace(survey, bands=epochs["frequency"][0]) if "frequency" in epochs else survey


def _truth(recipe: CampaignRecipe, survey: Survey, seed: int, families: Iterable[Family]) -> Truth:
    if recipe.population is not None:
        truth = population(recipe.population, survey, seed=seed, families=families)
    else:
        truth = grid(recipe.grid, survey, families=families)
    wanted = (recipe.campaign.fields or len(truth)) * recipe.campaign.variables_per_field
    if recipe.campaign.fields is None:
        return truth
    rows = ((np.arange(wanted) + 0.5) * len(truth) / wanted).astype(int)
    return replace(truth, columns=table.take(truth.columns, rows))


def _check_room(
    recipe: CampaignRecipe, snapshots: Any, fields: int, epochs: int, output: PathLike
) -> None:
    settings, image_bytes = recipe.campaign, snapshots.view.data.nbytes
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
    joined = table.concatenate(blocks)
    sources, epochs, rows = (
        {key.removeprefix(kind): values for key, values in joined.items() if key.startswith(kind)}
        for kind in ("sources.", "epochs.", "measurements.")
    )
    names = np.array([field_name(field) for field in range(len(blocks))])
    owner = np.repeat(np.arange(len(blocks)), [len(block["sources.ra"]) for block in blocks])
    images, count = table.length(epochs) // len(blocks), sources.pop("count")
    rows["epoch"] += np.repeat(owner * images, count).astype(np.int32)
    del epochs["image"]
    everything = LightCurves(
        sources=sources | {"field": names[owner]},
        epochs=epochs | {"field": names.repeat(images)},
        measurements=rows,
        offsets=offsets_of(count),
        meta=meta,
    )
    variables, stable = (
        everything.select(sources["variable"]),
        everything.select(~sources["variable"]),
    )
    ids, flux = np.arange(len(stable)), stable.sources["flux"]
    constant = {
        "source_id": ids,
        "group": table.group_keys(ids, flux),
        "family": np.full(len(ids), "constant"),
        "peak": flux,
        "quiescent": flux,
    }

    def labelled(curves: LightCurves, columns: Table) -> LightCurves:
        columns = columns | {"source_id": np.arange(len(curves)), "truth_id": columns["source_id"]}
        places = {name: curves.sources[name] for name in ("field", "ra", "dec")}
        return recorded(replace(curves, sources=columns | places), recipe.detection)

    return labelled(variables, truth), labelled(stable, constant)


def _summary(
    recipe: CampaignRecipe, variables: LightCurves, stable: LightCurves, unmatched: int | None
) -> dict[str, Any]:
    epochs = variables.epochs
    return {
        "level": recipe.campaign.level,
        "fields": len(np.unique(epochs["field"])),
        "images": table.length(epochs),
        "median_rms_jy": np.median(epochs["rms"]),
        "beam_arcsec": [np.median(epochs[axis]) * 3600 for axis in ("beam_major", "beam_minor")],
        "variables": len(variables),
        "variables_detected": np.count_nonzero(variables.counts),
        "stable": len(stable),
        "stable_detected": np.count_nonzero(stable.counts),
        "unmatched_sources": unmatched,
    }
