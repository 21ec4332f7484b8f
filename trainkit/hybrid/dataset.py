"""A labelled set of rows, of light curves or of stamps, and its file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.results import Rows
from simgen.core.settings import Policy
from simgen.io import hdf5
from simgen.io.curves import curves_in
from simgen.runtime.output import PathLike, staged
from simgen.style import panels
from simgen.table import Array, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = "dataset"

LEAST_VISIBILITY = 1.0
"""In sigma, over a whole light curve. Below it even a known shape can hardly be told from none."""

_MOST_GRID_LEVELS = 40
_MOST_DRAWN = 20_000


@dataclass(frozen=True, eq=False)
class Dataset(Rows):
    """Labelled rows with their features.

    Attributes
    ----------
    rows
        `label` (1 for variable or real, 0 for stable or bogus), `group`, `source_id`, `family`,
        `origin`, the features, and whatever else describes a row.
    features
        The columns that a model may learn from. The others, such as position and number of
        points, could tell it where a row came from, so they are never offered.
    kind
        `curves` or `stamps`.
    meta
        `inputs`, with the provenance and the counts of each; and the `cleaning` of their epochs.
    path
        The file, which also holds the light curves or the stamps.
    """

    rows: Table
    features: tuple[str, ...]
    kind: str = "curves"
    policy: Policy | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None

    def __len__(self) -> int:
        return table.length(self.rows)

    @property
    def classes(self) -> tuple[str, str]:
        """The names of the labels 0 and 1."""
        return ("stable", "variable") if self.kind == "curves" else ("bogus", "real")

    def summary(self) -> dict[str, Any]:
        """Count the rows of each class, and say how they were made."""
        labels = self.rows.get("label", np.zeros(0))
        counts = {
            name: np.count_nonzero(labels == label) for label, name in enumerate(self.classes)
        }
        made = {"features": self.features, "policy": self.policy, "quality": self.treated()}
        return {"rows": len(self)} | counts | made

    def treated(self) -> dict[str, dict[str, Any]]:
        """Count the rejected and corrected epochs of each input whose epochs were assessed."""
        inputs = [one for one in self.meta.get("inputs", ()) if "quality" in one.get("meta", {})]
        return {f"{one['label']}: {one['path']}": one["meta"]["quality"] for one in inputs}

    def plot(self) -> "Figure":
        """Draw both classes in the plane of the first two features: for light curves, eta and V."""
        figure, axes = panels(height=5)
        x = self.features[0]
        y = self.features[1] if len(self.features) > 1 else x
        scale = "log" if self.kind == "curves" else "linear"
        axes.set(xlabel=x, ylabel=y, xscale=scale, yscale=scale)
        for label, name in enumerate(self.classes):
            chosen = np.flatnonzero(self.rows["label"] == label)
            chosen = chosen[:: len(chosen) // _MOST_DRAWN + 1]
            axes.scatter(self.rows[x][chosen], self.rows[y][chosen], 4, label=name)
        axes.legend(markerscale=3)
        return figure

    def light_curve(self, row: int) -> LightCurves | None:
        """Read the source behind a row, if its input had light curves."""
        if self.path is None or self.rows["curve"][row] < 0:
            return None
        with hdf5.open_file(self.path, FORMAT) as file:
            if "curves" not in file:  # A model's copy of its training rows.
                return None
            source = int(self.rows["curve"][row])
            return curves_in(file[f"curves/{self.rows['input'][row]}"], slice(source, source + 1))

    def header(self) -> dict[str, Any]:
        """Give what the file stores beside the rows."""
        return self.meta | {"kind": self.kind, "features": self.features, "policy": self.policy}


def invisible(sources: Table) -> Array:
    """Mark injections with a `visibility` under 1 sigma, other than those of zero amplitude."""
    if not {"visibility", "peak", "quiescent"} <= sources.keys():
        return np.zeros(table.length(sources), bool)
    return (sources["visibility"] < LEAST_VISIBILITY) & (sources["peak"] > sources["quiescent"])


def grid_levels(rows: Table) -> Array | None:
    """Give each variable's peak level, or None if the variables don't lie on a grid."""
    variable = rows["label"] == 1
    if not variable.any() or np.any(rows["origin"][variable] == "real"):
        return None
    peak, measured = rows["peak"][variable], rows["max_flux"][variable]
    # A table of features has no truth, but on the paper's ladder a factor of two is a level.
    level = np.where(np.isnan(peak), np.round(np.log2(measured / measured.max())), peak)
    return level if len(np.unique(level)) <= min(_MOST_GRID_LEVELS, len(level) / 2) else None


def read_dataset(path: PathLike) -> Dataset:
    """Read the rows of a file from `trainkit build`.

    Parameters
    ----------
    path
        The HDF5 file. Its light curves or stamps stay there.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=50), seed=1)
    >>> _ = trainkit.write_build("hybrid.h5", stable, simgen.inject(simgen.grid(), seed=1))
    >>> read_dataset("hybrid.h5").features
    ('eta', 'v', 'max_flux', 'flux_ratio')
    """
    with hdf5.open_file(path, FORMAT) as file:
        meta = hdf5.read_meta(file)
        if "rows" not in file or "features" not in meta:
            raise InputError(f"{path} lacks its rows; build it again.")
        rows = hdf5.read_table(file["rows"])
    features, kind, policy = tuple(meta.pop("features")), meta.pop("kind"), meta.pop("policy")
    return Dataset(rows, features, kind, policy, meta, Path(path))


def write_dataset(dataset: Dataset, output: PathLike) -> None:
    """Write a dataset's rows, without any light curves or stamps."""
    with staged(output) as path, hdf5.create(path, FORMAT, dataset.header()) as file:
        hdf5.append_table(file, "rows", dataset.rows)
