"""Series of images of a field: through visibilities, in the image plane, or on the user's own.

Each kind has `series(sky, flux, seed, field)`. `sky` lists the constant sources and then
the variables, whose `flux` has axes (variable, epoch).
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import fft

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import stream
from simgen.radio.images.beam import add_beams
from simgen.radio.images.fits import Image, new_image, read_image
from simgen.radio.imaging.imager import Imager, with_pixels
from simgen.radio.imaging.samples import Samples, uv_cells
from simgen.radio.settings import CampaignRecipe
from simgen.radio.visibilities.arrays import beam_of
from simgen.radio.visibilities.new_sets import from_track
from simgen.radio.visibilities.noise import (
    GainSolver,
    baseline_gains,
    draw_gains,
    thermal_sigma,
    unit_noise,
)
from simgen.radio.visibilities.observing import write_corrected
from simgen.radio.visibilities.predict import predict
from simgen.radio.visibilities.stations import stations_of
from simgen.radio.visibilities.tracks import plan_track
from simgen.runtime.limits import require_memory
from simgen.runtime.output import staged
from simgen.sources.survey import epoch_table
from simgen.sources.truth import DAY
from simgen.table import Array, Table

_BYTES_PER_VISIBILITY = 200


class Simulated:
    """One observation's samples, weights and beam, which serve every snapshot, as in the paper.

    Attributes
    ----------
    rms
        The noise that each epoch's image should have, in Jy.
    """

    def __init__(self, recipe: CampaignRecipe) -> None:
        self.recipe = recipe
        self.track = track = plan_track(recipe.observation, stations_of(recipe.instrument))
        needed = track.visibilities * (
            _BYTES_PER_VISIBILITY + 8 * recipe.campaign.variables_per_field
        )
        require_memory("a snapshot", needed, "use fewer channels or longer integrations")
        self.rows = rows = track.rows()
        self.sigma = thermal_sigma(rows, track.stations) / np.float32(np.sqrt(2))
        block = Samples(rows, np.empty(0), 1 / self.sigma**2)
        across = 2 * np.degrees(np.sin(np.radians(recipe.sky.radius)))
        imaging = with_pixels(recipe.imaging, block.longest, 1.01 * across)
        assert imaging.size and imaging.scale
        if across > (imaging.size - 4) * imaging.scale / 3600:
            raise InputError("the sky reaches beyond the image; lower `radius`, or raise `size`.")
        self.beam = beam_of(recipe.instrument, rows.frequency.mean())
        imaging = replace(imaging, correct_beam=True)
        self.imager = Imager([block], imaging, rows.frequency.mean(), self.beam)
        epochs = epoch_table(recipe.survey)
        if len(np.unique(epochs["frequency"])) > 1:
            raise InputError(
                "a campaign has one band; take the frequencies out of the epoch table."
            )
        self.mjd, self.rms = epochs["mjd"], epochs["rms"]
        if recipe.campaign.noise == "thermal":
            self.rms = np.full(
                len(self.mjd), recipe.instrument.noise_scale * self.imager.thermal_rms
            )
        self.view = new_image(
            self.imager.psf,
            track.centre,
            np.degrees(self.imager.scale),
            self.imager.beam,
            mjd=track.start,
            exposure=track.duration,
            band=(rows.frequency[0] - rows.width[0] / 2, rows.frequency[-1] + rows.width[0] / 2),
            telescope=track.stations.telescope,
        )


class ThroughVisibilities(Simulated):
    """Predicts every visibility, adds gains and noise, calibrates, and CLEANs from nothing."""

    def series(
        self, sky: Table, flux: Array, seed: int, field: int, sets: list[Path] | None = None
    ) -> Iterator[Image]:
        """Yield each epoch's image, and write its measurement set if `sets` names one."""
        instrument, rows, beam = self.recipe.instrument, self.rows, self.beam
        steady, stations = table.length(sky) - len(flux), len(self.track.stations)
        constant = predict(table.take(sky, slice(steady)), rows, beam)["I"]
        variables = [
            predict(table.take(sky, slice(row, row + 1)) | {"flux": np.ones(1)}, rows, beam)["I"]
            for row in range(steady, table.length(sky))
        ]
        for epoch, (mjd, rms) in enumerate(zip(self.mjd, self.rms, strict=True)):
            rng, scale = stream(seed, f"snapshot {epoch}", field), rms / self.imager.thermal_rms
            model = constant.copy()
            for unit, now in zip(variables, flux[:, epoch], strict=True):
                model += np.float32(now) * unit
            gains, solved = draw_gains(rng, instrument, stations), None
            data = unit_noise(rng, *model.shape)
            data *= np.float32(scale) * self.sigma
            data += model if gains is None else model * baseline_gains(gains, rows)
            if instrument.calibrate:
                solver = GainSolver(stations)
                solver.add(rows, data, model, 1 / self.sigma**2)
                solved = solver.solve()
            if sets:
                self._write(sets[epoch], mjd, data, scale, solved, rng, seed)
            if solved is not None:
                data /= baseline_gains(solved, rows)
            restored = self.imager.restore([data], rms)
            yield replace(self.view.at(mjd, restored.pixels), fitted=restored.fitted)

    def _write(
        self,
        path: Path,
        mjd: float,
        data: Array,
        scale: float,
        solved: Array | None,
        rng: np.random.Generator,
        seed: int,
    ) -> None:
        """Write the very visibilities that are imaged, with their times moved to the epoch's."""
        moved = replace(self.track, delay=(mjd - self.track.start) * DAY)
        meta = {"recipe": self.recipe, "seed": seed, "primary_beam_deg_hz": self.beam}
        with (
            staged(path, True, path.parents[1], is_set=True) as scratch,
            from_track(scratch, moved, meta) as made,
        ):
            first = 0
            for block in made.blocks():
                part = slice(first, first := first + len(block.rows.time))
                block.fill({"I": data[part]}, self.sigma[part] * np.float32(np.sqrt(2)), scale, rng)
            if solved is not None:
                write_corrected(made, solved)


class InImagePlane(Simulated):
    """Adds beams to noise that is drawn in the occupied uv cells: no sidelobes, no CLEAN bias."""

    def __init__(self, recipe: CampaignRecipe) -> None:
        super().__init__(recipe)
        imager = self.imager
        size, width = imager.size, imager.size // 2 + 1
        u, v = uv_cells(imager.uvw, size * imager.scale)
        variance = np.bincount(-v % size * width + u, imager.weight**2 * imager.variance)
        self._rows, self._columns = np.divmod(np.flatnonzero(variance), width)
        # A real transform counts each column twice, except that of u = 0.
        share = np.sqrt(variance[variance > 0] / variance.sum()) / np.where(self._columns, 2, 1)
        self._share = share.astype(np.float32)

    def series(self, sky: Table, flux: Array, seed: int, field: int) -> Iterator[Image]:
        """Yield each epoch's image: a restoring beam for each source, plus correlated noise."""
        size, steady = self.imager.size, table.length(sky) - len(flux)
        (x, y), form = self.view.to_pixels(sky["ra"], sky["dec"]), self.view.form
        constant = np.zeros((size, size), np.float32)
        add_beams(constant, x[:steady], y[:steady], sky["flux"][:steady], form)
        for epoch, (mjd, rms) in enumerate(zip(self.mjd, self.rms, strict=True)):
            drawn = unit_noise(stream(seed, f"snapshot {epoch}", field), len(self._share))
            cells = np.zeros((size, self._columns.max() + 1), np.complex64)
            cells[self._rows, self._columns] = drawn * self._share * np.float32(rms)
            cells = fft.ifft(cells, axis=0, norm="forward", overwrite_x=True)
            pixels = self.imager.corrected(fft.irfft(cells, size, norm="forward"))
            pixels += constant
            add_beams(pixels, x[steady:], y[steady:], flux[:, epoch].copy(), form)
            yield self.view.at(mjd, pixels)


class OnImages:
    """Adds the variables to the user's images, which are given in order of time."""

    def __init__(self, paths: tuple[str, ...]) -> None:
        self.paths, self.view = paths, read_image(paths[0])

    def series(self, sky: Table, flux: Array, seed: int, field: int) -> Iterator[Image]:
        """Yield each image, with the variables as its own beam would show them."""
        for path, now in zip(self.paths, flux.T, strict=True):
            image = read_image(path)
            x, y = image.to_pixels(sky["ra"], sky["dec"])
            for row, form in enumerate(image.forms(x, y)):
                add_beams(image.data, x[[row]], y[[row]], now[[row]], form)
            yield image
