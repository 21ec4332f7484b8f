"""One field of a campaign, from its sky to its light curves."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from simgen import table
from simgen.core.lightcurves import offsets_of
from simgen.core.seeds import stream
from simgen.io.parts.pieces import packed
from simgen.pipeline.association import match
from simgen.radio.campaigns.snapshots import InImagePlane, OnImages, ThroughVisibilities
from simgen.radio.extraction.finder import covers
from simgen.radio.extraction.series import follow
from simgen.radio.images.fits import Image
from simgen.radio.settings import CampaignRecipe
from simgen.radio.skymodels.components import draw_sky, isolated, point_sources, write_sky
from simgen.runtime.blocks import Block
from simgen.runtime.output import staged
from simgen.table import Array, Table

# A variable keeps this many beams from other sources, so that no label belongs to a blend.
_ISOLATION = 3.0


@lru_cache(maxsize=1)
def snapshots_of(recipe: CampaignRecipe, run: str) -> ThroughVisibilities | InImagePlane | OnImages:
    """Give the maker of images for the recipe's level or `into`; cached for each `run` ID."""
    if recipe.campaign.into:
        return OnImages(recipe.campaign.into)
    return (InImagePlane if recipe.campaign.level == "image" else ThroughVisibilities)(recipe)


def field_name(field: int) -> str:
    """Give the name of a field by its number, as in field0007."""
    return f"field{field:04}"


def snapshot_name(field: str, epoch: int) -> str:
    """Name a field's image, set and sky model at one epoch, without their extensions."""
    return f"{field}-{epoch:03}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Fields:
    """What all the fields of a campaign share.

    Attributes
    ----------
    run
        Tells this run from an earlier one whose input files have since changed.
    real
        The positions of the sources in the user's images, if those are injected into.
    folder
        Where images, sets and sky models are kept.
    """

    recipe: CampaignRecipe
    seed: int
    run: str
    real: Table | None
    folder: Path

    def make(self, task: tuple[int, Array]) -> Block:
        """Simulate and measure a field, given its number and its variables' fluxes.

        Returns
        -------
        The light curves of every simulated source, `packed`, and the number of `unmatched` ones:
        those that were found but not simulated.
        """
        (field, flux), recipe = task, self.recipe
        snapshots = snapshots_of(recipe, self.run)
        sky, epochs = self._sky(field, flux, snapshots.view), range(flux.shape[1])
        names = [snapshot_name(field_name(field), epoch) for epoch in epochs]
        meta = {"recipe": recipe, "seed": self.seed, "field": field_name(field)}
        if recipe.campaign.keep_sets:
            assert isinstance(snapshots, ThroughVisibilities)
            (self.folder / "sets").mkdir(exist_ok=True)
            sets = [self.folder / "sets" / f"{name}.ms" for name in names]
            images = list(snapshots.series(sky, flux, self.seed, field, sets))
        else:
            images = list(snapshots.series(sky, flux, self.seed, field))
        for name, image, now in zip(names, images, flux.T, strict=True):
            if recipe.campaign.keep_images:
                (self.folder / "images").mkdir(exist_ok=True)
                with staged(self.folder / "images" / f"{name}.fits", True, self.folder) as path:
                    image.write(path, meta)
            if recipe.campaign.keep_images or recipe.campaign.keep_sets:
                model = sky | {"flux": np.r_[sky["flux"][: -len(now)], now]}
                write_sky(model, self.folder / "skies" / f"{name}.txt", meta=meta, overwrite=True)

        found = follow(images, recipe.extraction, recipe.detection.threshold)
        radius = recipe.extraction.association * snapshots.view.beam.major
        row = match(sky["ra"], sky["dec"], found.sources["ra"], found.sources["dec"], radius)
        matched = found.select(row[row >= 0])
        count = np.zeros(len(row), np.int64)
        count[row >= 0] = matched.counts
        sources = {name: sky[name] for name in ("ra", "dec", "flux")}
        sources["variable"] = np.arange(len(row)) >= len(row) - len(flux)
        curves = replace(matched, sources=sources, offsets=offsets_of(count))
        for part in (curves.sources, curves.epochs):
            part["field"] = np.full(table.length(part), field_name(field))
        del curves.epochs["image"]
        return packed(curves) | {"unmatched": np.array([len(found) - len(matched)])}

    def _sky(self, field: int, flux: Array, view: Image) -> Table:
        """Draw the constant sources, and then places for the variables."""
        recipe, rng = self.recipe, stream(self.seed, "sky", field)
        constant = [draw_sky(recipe.sky, rng)] if self.real is None else []
        radius = recipe.sky.radius
        if self.real is not None:
            radius = min(view.data.shape) / 2 * abs(view.wcs.pixel_scale_matrix).max()
        ra, dec = isolated(
            rng,
            view.middle,
            min(radius, recipe.extraction.radius or radius),
            len(flux),
            self.real or constant[0],
            _ISOLATION * view.beam.major,
            partial(covers, view, radius=None) if self.real else None,
        )
        frequency = np.nan_to_num(view.frequency, nan=recipe.sky.frequency)
        variables = point_sources(
            "variable", ra, dec, flux[:, 0], recipe.survey.spectral_index, frequency
        )
        return table.concatenate([*constant, variables])
