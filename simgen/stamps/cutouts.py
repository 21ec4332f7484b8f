"""The one container of stamps, its file and its picture."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen import table
from simgen.core.results import Rows
from simgen.io import hdf5
from simgen.runtime.output import PathLike, staged
from simgen.style import RED, panel_grid
from simgen.table import Array, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = "stamps"

SIZE = 31
"""The side of every stamp in memory, in pixels. The source is on pixel `SIZE // 2`."""

SMALLEST = 20
"""The least side that a stamp can have, which is what Wright et al. use."""

UNLABELLED = -1

DESCRIPTION: dict[str, Any] = {
    "source_id": "",
    "object_id": "",
    "label": np.int8(UNLABELLED),
    "family": "",
    "origin": "real",
    "mjd": np.nan,
    "night": np.nan,
    "mag": np.nan,
    "snr": np.nan,
    "note": "",
}
"""The columns that describe a stamp, each with its value where nothing is known."""


@dataclass(frozen=True, eq=False)
class Stamps(Rows):
    """Postage stamps, each centred on a detection.

    Attributes
    ----------
    images : dict of arrays
        For `difference`, and where there are any `science` and `template`: float32 pixels with
        axes (stamp, y, x), and NaN where they are masked or missing.
    rows : dict of arrays
        `source_id` names the stamp, and `object_id` what it shows. `label` is 1 for real, 0 for
        bogus and -1 if unknown. `note` says why a stamp can't be used, and is otherwise empty.
    meta : dict
        Where they came from.

    Examples
    --------
    >>> stamps = simgen.stamps.simulate_stamps(simgen.stamps.StampCounts(real=2, bogus=3), seed=1)
    >>> stamps.take(stamps.rows["label"] == 0).images["difference"].shape
    (3, 31, 31)
    """

    images: Table
    rows: Table
    meta: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return table.length(self.rows)

    def summary(self) -> dict[str, Any]:
        """Count the stamps of each label, and name their images."""
        counts = np.bincount(self.rows["label"] - UNLABELLED, minlength=3)
        labels = dict(zip(("unlabelled", "bogus", "real"), counts, strict=True))
        return {"stamps": len(self), **labels, "images": list(self.images)}

    def plot(self) -> "Figure":
        """Draw the first twelve stamps, each with its images side by side. `take` picks others."""
        first = self.take(slice(12))
        return gallery(first.images, first.rows["source_id"] + "\n" + first.rows["family"])

    def take(self, rows: Array | slice) -> "Stamps":
        """Select stamps by index, mask or slice."""
        return replace(self, images=table.take(self.images, rows), rows=table.take(self.rows, rows))

    @classmethod
    def concatenate(cls, blocks: Sequence["Stamps"]) -> "Stamps":
        """Join blocks that have the same channels."""
        images, rows = [block.images for block in blocks], [block.rows for block in blocks]
        return cls(table.concatenate(images), table.concatenate(rows), blocks[0].meta)


def described(known: Table) -> Table:
    """Give all the columns of `DESCRIPTION`, with its blank values for those not in `known`."""
    return table.completed(known, DESCRIPTION)


def save_stamps(
    blocks: Iterable[Stamps],
    output: PathLike,
    overwrite: bool,
    scratch: Path | None = None,
    count: str = "family",
) -> Counter[str]:
    """Write blocks of stamps to HDF5, with the first's `meta`; tally the column `count`."""
    counts: Counter[str] = Counter()
    with staged(output, overwrite, scratch) as path, hdf5.create(path, FORMAT, {}) as file:
        for block in blocks:
            if "rows" not in file:
                hdf5.write_meta(file, block.meta)
            hdf5.append_table(file, "rows", block.rows)
            hdf5.append_table(file, "images", block.images)
            counts.update(block.rows[count].tolist())
    return counts


def gallery(images: Table, titles: Sequence[str] | Array) -> "Figure":
    """Draw stamps with their channels side by side, each stretched by arcsinh about its sky."""
    from matplotlib import colormaps

    figure, grid = panel_grid(len(titles), *(6, 1.7) if len(images) == 1 else (4, 1.0))
    shades = colormaps["gray"].with_extremes(bad=RED)
    for number, (axes, title) in enumerate(zip(grid, titles, strict=True)):
        axes.set_axis_off()
        gap = np.ones((images["difference"].shape[1], 1))
        parts = [part for image in images.values() for part in (_stretched(image[number]), gap)]
        axes.imshow(np.hstack(parts[:-1]), shades, vmin=-1, vmax=1, origin="lower")
        axes.set_title(title, size=8, parse_math=False)
    return figure


def _stretched(image: Array) -> Array:
    if np.isnan(image).all():
        return image
    offset = image - np.nanmedian(image)
    stretched = np.arcsinh(offset / (4 * np.nanmedian(np.abs(offset)) or 1))
    return stretched / (np.nanmax(np.abs(stretched)) or 1)
