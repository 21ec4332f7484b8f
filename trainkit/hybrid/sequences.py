"""Ragged light curves, in a file or in memory, as the padded arrays that a network takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from simgen.core.compiled import kernel
from simgen.core.lightcurves import LightCurves, offsets_of
from simgen.io import hdf5
from simgen.table import Array, Table

_TYPES = {
    "time": np.float32,
    "flux": np.float32,
    "flux_err": np.float32,
    "band": np.int32,
    "mask": bool,
    "limit": bool,
}
_CHEAP_BYTES = 2**15  # To read as much costs no more than to start another read.


class Sequences:
    """The light curves of a set's inputs, which are numbered.

    Attributes
    ----------
    bands
        The names that the numbers in `band` stand for.
    """

    def __init__(self, inputs: Mapping[int, LightCurves | h5py.Group]) -> None:
        self._offsets, self._measured, epochs = {}, {}, {}
        for number, curves in inputs.items():
            if isinstance(curves, LightCurves):
                parts = curves.offsets, curves.measurements, curves.epochs
            else:
                stored = hdf5.read_table(curves["epochs"], columns=("mjd", "band"))
                parts = curves["offsets"], dict(curves["measurements"]), stored
            self._offsets[number], self._measured[number], epochs[number] = parts
        self._mjd = {number: own["mjd"] for number, own in epochs.items()}
        names = {n: own.get("band", np.full(len(own["mjd"]), "")) for n, own in epochs.items()}
        self.bands: list[str] = np.unique(np.concatenate(list(names.values()))).tolist()
        self._band = {number: np.searchsorted(self.bands, own) for number, own in names.items()}

    def lengths(self, inputs: Array, curves: Array) -> Array:
        """Count the measurements of some curves, each given by its input and its row there."""
        counts = np.zeros(len(inputs), int)
        for number in np.unique(inputs).tolist():
            counts[inputs == number] = self._runs(number, curves[inputs == number])[1]
        return counts

    def padded(self, length: int, index: Table) -> Table:
        """Give arrays with axes (curve, point): all bands in order of time, and then zeros.

        `index` gives each curve's `input`, and its row there as `curve`.
        """
        inputs, curves = index["input"], index["curve"]
        out = {name: np.zeros((len(inputs), length), kind) for name, kind in _TYPES.items()}
        for number in np.unique(inputs).tolist():
            rows, measured = np.flatnonzero(inputs == number), self._measured[number]
            starts, counts = self._runs(number, curves[rows])
            columns = [measured[name] for name in ("epoch", "flux", "flux_err")]
            if not isinstance(columns[0], np.ndarray):
                columns, starts = gather(columns, starts, counts), offsets_of(counts)[:-1]
            epochs = self._mjd[number], self._band[number], len(self.bands) > 1
            _fill(tuple(out.values()), (rows, starts, counts), tuple(columns), epochs)
        return out

    def _runs(self, number: int, curves: Array) -> tuple[Array, Array]:
        (bounds,) = gather([self._offsets[number]], curves, np.full(len(curves), 2))
        return bounds[::2], bounds[1::2] - bounds[::2]


@kernel
def _fill(out: Any, runs: Any, measured: Any, epochs: Any) -> None:
    times, fluxes, errors, bands, masks, limits = out
    (epoch, flux, error), (mjd, band, unsorted) = measured, epochs
    for row, start, count in zip(*runs):  # noqa: B905
        order = np.arange(start, start + count)
        if unsorted:
            order = order[np.argsort(mjd[epoch[order]], kind="mergesort")]
        for point, i in enumerate(order):
            times[row, point] = mjd[epoch[i]] - mjd[epoch[order[0]]]
            bands[row, point] = band[epoch[i]]
            if 0 < error[i] < np.inf:
                errors[row, point] = error[i]
                if np.isfinite(flux[i]):
                    fluxes[row, point], masks[row, point] = flux[i], True
                else:
                    limits[row, point] = True


def stored_sequences(file: h5py.File) -> Sequences:
    """Open the light curves in a set's file."""
    return Sequences({int(number): group for number, group in file["curves"].items()})


def gather(columns: Sequence[Any], starts: Array, counts: Array) -> list[Array]:
    """Read and join the rows start to start + count of each column; close runs in one read."""
    rows = (starts - offsets_of(counts)[:-1]).repeat(counts)
    rows += np.arange(len(rows))
    if isinstance(columns[0], np.ndarray):
        return [column.take(rows) for column in columns]
    if not len(rows):
        return [column[:0] for column in columns]
    low, high = starts.min(), (starts + counts).max()
    if (high - low - len(rows)) * columns[0].nbytes < _CHEAP_BYTES * len(starts) * len(columns[0]):
        return [column[low:high][rows - low] for column in columns]
    spans = list(map(slice, starts.tolist(), (starts + counts).tolist()))
    return [np.concatenate([column[span] for span in spans]) for column in columns]
