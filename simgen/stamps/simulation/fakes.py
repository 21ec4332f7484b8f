"""Point sources put into whole science and difference images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.core.seeds import resolve_seed, stream
from simgen.io.tables.reading import TableLike, read_table
from simgen.io.tables.writing import write_table
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, staged_folder
from simgen.stamps.cutouts import SIZE
from simgen.stamps.reading.frames import Frames, Image
from simgen.stamps.settings import Fakes, Imaging
from simgen.stamps.simulation.fit_imaging import FEWEST_STARS, measure
from simgen.stamps.simulation.profiles import Psf, Shape, moffat
from simgen.stamps.simulation.scene import Dice
from simgen.stamps.simulation.transients import draw_snr
from simgen.table import Array, Table

FILES = ("science.fits", "difference.fits", "injections.csv")

_REACH = SIZE // 2
_HOST_SIGMA, _STAR_SNR, _MOST_STARS = 5, 15, 1000


@dataclass(frozen=True)
class ImagesInjected(Summary):
    """The number of sources put into images, those left out by reason, and their FWHM in pixels."""

    output: PathLike
    sources: int
    skipped: dict[str, int]
    seeing: float
    seed: int


@spares_inputs
def inject_images(
    output: PathLike,
    difference: Image,
    fakes: Fakes | None = None,
    *,
    science: Image | None = None,
    template: Image | None = None,
    at: "TableLike | None" = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> ImagesInjected:
    """Add the same Moffat point sources to copies of a science and a difference image.

    Parameters
    ----------
    output : path
        A folder for `science.fits`, `difference.fits` and `injections.csv`, which `cut_stamps`
        takes. The template doesn't change.
    difference, science, template : path or array
        As for `cut_stamps`.
    fakes : Fakes, optional
        How many sources, how bright and how wide.
    at : path or table, optional
        Their positions, as for `cut_stamps`, and optionally their `flux` in the images' unit.
        By default they are drawn, no two in one stamp.
    seed : int, optional
        By default one is drawn, and stored.
    overwrite : bool
        Whether to replace the files in `output`.

    Returns
    -------
    ImagesInjected
        The counts, the seeing and the seed.

    Examples
    --------
    >>> image = np.random.default_rng(1).normal(size=(200, 200))
    >>> fakes = simgen.stamps.Fakes(sources=3, seeing=2.5)
    >>> _ = simgen.stamps.inject_images("fakes", image, fakes, seed=1)
    >>> stamps = simgen.stamps.cut_stamps("fakes/difference.fits", "fakes/injections.csv")
    >>> stamps.rows["origin"].tolist(), bool(stamps.images["difference"][:, 15, 15].min() > 2)
    (['injected', 'injected', 'injected'], True)
    """
    from astropy.io import fits

    fakes, seed = fakes or Fakes(), resolve_seed(seed)
    with staged_folder(output, FILES, overwrite) as folder:
        frames, rng = Frames(science, template, difference), stream(seed, "fakes")
        seeing = fakes.seeing or _seeing(frames)
        rows = _drawn(frames, fakes, seeing, rng) if at is None else _given(frames, at)
        stamps = frames.cut(rows["x"], rows["y"], {})
        notes = stamps.rows["note"]
        if not (usable := notes == "").any():
            raise InputError(f"no position can take a source: {', '.join(np.unique(notes))}.")
        rows = table.take(rows, usable) | {"noise": measure(stamps)["noise"]}
        changed = {n: i.astype(np.float32) for n, i in frames.images.items() if n != "template"}
        rows = _add_sources(list(changed.values()), rows, fakes, seeing, rng)
        for channel, image in changed.items():
            header = fits.Header(frames.headers.get(channel, ()))
            for stale in ("BLANK", "CHECKSUM", "DATASUM"):
                header.remove(stale, ignore_missing=True)
            header["HISTORY"] = f"simgen added {usable.sum()} point sources, with the seed {seed}"
            fits.writeto(folder / f"{channel}.fits", image, header, "silentfix+ignore")
        if frames.wcs is not None:
            sky = frames.wcs.pixel_to_world(rows["x"], rows["y"]).icrs
            rows |= {"ra": sky.ra.deg, "dec": sky.dec.deg}
        named = {"id": np.strings.add(f"injected-{seed}-", np.flatnonzero(usable).astype("U9"))}
        kind = {"label": "real", "family": "injected", "origin": "injected"}
        rows = named | rows | {name: np.full(usable.sum(), word) for name, word in kind.items()}
        write_table(rows, Path(folder, FILES[-1]))
    skipped = dict(zip(*(a.tolist() for a in np.unique_counts(notes[~usable])), strict=True))
    return ImagesInjected(output, int(usable.sum()), skipped, seeing, seed)


def _peaks(image: Array) -> tuple[Array, Array]:
    """Give the x and y of the local maxima that stand well above the sky."""
    from scipy.ndimage import maximum_filter

    sample = image.ravel()[:: image.size // 10**6 + 1]
    low, sky = np.nanquantile(sample, [0.1587, 0.5])
    known = np.nan_to_num(image, nan=sky).astype(np.float32)
    y, x = np.nonzero(
        (known > sky + _HOST_SIGMA * (sky - low)) & (known == maximum_filter(known, 7))
    )
    return x, y


def _seeing(frames: Frames) -> float:
    """Give the 30th percentile of the FWHMs, in pixels, of the science image's bright stars."""
    widths = np.zeros(0)
    if "science" in frames.images and len((peaks := _peaks(frames.images["science"]))[0]):
        x, y = (axis[:: len(axis) // _MOST_STARS + 1] for axis in peaks)
        found = measure(Frames(None, None, frames.images["science"]).cut(x, y, {}))
        widths = found["fwhm"][found["star"] & (found["snr"] > _STAR_SNR)]
    if len(widths) < FEWEST_STARS:
        raise InputError("give `seeing`, or a `science` image with stars to measure it from.")
    return round(float(np.quantile(widths, 0.3)), 2)  # Galaxies are wider.


def _given(frames: Frames, at: TableLike) -> Table:
    given = read_table(at)
    rows = dict(zip("xy", frames.pixels(given), strict=True))
    if name := given.find("flux"):
        rows["flux"] = given.numbers(name)
        if not np.isfinite(rows["flux"]).all():
            raise InputError(f"{given.path}, column '{name}': every row needs a finite flux.")
    return rows


def _drawn(frames: Frames, fakes: Fakes, seeing: float, rng: np.random.Generator) -> Table:
    """Draw positions, some by the template's sources, of which no two share a stamp."""
    height, width = frames.images["difference"].shape
    if fakes.sources > (room := height * width // (2 * SIZE**2)):
        raise InputError(f"the image has room for {room:,} sources; lower `sources`.")
    places = rng.uniform(0, [width - 1, height - 1], (20 * fakes.sources, 2))
    hosts = np.zeros((0, 2))
    if "template" in frames.images:
        hosts = rng.permutation(np.transpose(_peaks(frames.images["template"])))
        hosts = hosts + rng.normal(size=hosts.shape) * rng.uniform(0, seeing, (len(hosts), 1))
    taken, kept = ~np.isfinite(frames.images["difference"]), list[Array]()
    for tries, most in ((hosts, round(fakes.on_hosts * fakes.sources)), (places, fakes.sources)):
        for place in tries[frames.inside(*tries.T)]:
            x, y = np.rint(place).astype(int)
            if len(kept) < most and not taken[y, x]:
                reach = _REACH + 5
                taken[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1] = True
                kept.append(place)
    if len(kept) < fakes.sources:
        raise InputError(f"the image has room for about {len(kept):,} sources; lower `sources`.")
    return dict(zip("xy", np.transpose(kept), strict=True))


def _add_sources(
    images: list[Array], rows: Table, fakes: Fakes, seeing: float, rng: np.random.Generator
) -> Table:
    """Change the images, and give each source's position, flux and signal-to-noise ratio."""
    psf, size = Psf(Shape.ellipse(seeing, seeing, 0)), 2 * round(8 * seeing) + 1
    unit = rows["noise"] / np.linalg.norm(moffat(size, np.array([[0.0, 0, 1, 0, 0, 0]]), psf))
    dice, imaging = Dice(rng), Imaging(snr=fakes.snr)
    flux = rows["flux"] if "flux" in rows else unit * [draw_snr(dice, imaging) for _ in unit]
    for x, y, total in zip(rows["x"], rows["y"], flux, strict=True):
        source = moffat(size, np.array([[x - round(x), y - round(y), total, 0, 0, 0]]), psf)
        if fakes.gain:
            source = np.sign(total) * rng.poisson(np.abs(source) * fakes.gain) / fakes.gain
        left, bottom = round(x) - size // 2, round(y) - size // 2
        for image in images:
            part = image[max(bottom, 0) : bottom + size, max(left, 0) : left + size]
            part += source[max(-bottom, 0) :, max(-left, 0) :][: len(part), : part.shape[1]]
    return {"x": rows["x"], "y": rows["y"], "flux": flux, "snr": np.abs(flux) / unit}
