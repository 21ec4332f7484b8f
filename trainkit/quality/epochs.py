"""Bad epochs: what was found of each, and curves with them corrected or dropped."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen import style, table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import MAD_TO_SIGMA, medians
from simgen.core.results import Tabular
from simgen.pipeline.coverage import judge_again
from simgen.pipeline.images import as_images, image_rms
from simgen.table import Array, Table, rows_with
from trainkit.quality.images import MOST_FLOOR, Calibration
from trainkit.quality.references import brightest
from trainkit.variability.settings import Quality

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 12
FATES = (("kept", style.BLUE, "."), ("rejected", style.RED, "x"))
"""How the epochs that are kept, and those that are rejected, are drawn."""
# A gain stands out if it is off by this share, and by this many sigma of its survey's gains.
_LEAST_FAULT, _FAULT_SIGMA = 0.03, 4
_NOISE = ("rms", "rms_min", "rms_max")


@dataclass(frozen=True, eq=False)
class EpochQuality(Tabular):
    """What was found of each epoch.

    Attributes
    ----------
    epochs
        A row for each of the curves' epochs: its `field`, `band` and `mjd`; the number of
        `references`; `gain`, `gain_err` and `scatter` (NaN where they can't be measured);
        `shared`, true where the references vary together; `rms`, `rms_sigma` and, where known,
        `ellipticity`; `rejected`, and the `reason`. A row with `until` stands for all the times
        from its `mjd` to then.
    settings
        The limits by which they were judged.
    notes
        What could not be done or could not be told, in sentences.
    """

    epochs: Table
    settings: Quality
    notes: tuple[str, ...] = ()

    @property
    def corrected(self) -> Array:
        """Mark the epochs whose gain is divided out."""
        return np.isfinite(self.epochs["gain"]) & ~self.epochs["rejected"]

    def summary(self) -> dict[str, Any]:
        """Count the epochs by what is done to them."""
        rejected, gains = self.epochs["rejected"], self.epochs["gain"][self.corrected]
        return {
            "epochs": len(rejected),
            "corrected": len(gains),
            "rejected": int(rejected.sum()),
            "unchanged": int((~rejected).sum()) - len(gains),
            "gain_rms": float(np.sqrt(np.mean((gains - 1) ** 2))) if len(gains) else None,
            "reasons": dict(Counter(self.epochs["reason"][rejected].tolist())),
            "notes": list(self.notes),
        }

    def table(self) -> Table:
        """Give a row for each epoch."""
        return self.epochs

    def plot(self) -> "Figure":
        """Draw the gains against time, for up to twelve fields and bands: those most rejected."""
        epochs, limit = self.epochs, self.settings.max_gain
        keys = [n for n in ("field", "band") if len(np.unique(epochs.get(n, ()))) > 1]
        labels = [", ".join(f"{n} {epochs[n][i]}" for n in keys) for i in range(len(epochs["mjd"]))]
        names, pointing = table.factorise(np.array(labels))
        solved = np.unique(pointing[np.isfinite(epochs["gain"])])
        worst = np.argsort(-np.bincount(pointing, epochs["rejected"])[solved], kind="stable")
        shown = np.sort(solved[worst[:_MOST_PANELS]])
        figure, grid = style.panel_grid(len(shown), 2, 2.1)
        legend = {}
        for axes, one in zip(grid, shown, strict=True):
            for rejected, (label, colour, marker) in enumerate(FATES):
                own = (pointing == one) & (epochs["rejected"] == rejected)
                points = (epochs[name][own] for name in ("mjd", "gain", "gain_err"))
                legend[label] = axes.errorbar(*points, fmt=marker, color=colour, ms=4, lw=0.8)
            for level in (1 / limit, limit):
                axes.axhline(level, color=style.GREY, ls="--", lw=1, zorder=0)
            axes.set(title=style.literal(names[one]), xlabel="MJD", ylabel="gain")
            axes.ticklabel_format(useOffset=False)
            axes.locator_params("x", nbins=5)
        figure.legend([*legend.values()], [*legend], loc="outside upper right", ncols=2)
        return figure

    def faults_only(self) -> "EpochQuality":
        """Keep only gains off by over 3%, and by 4 sigma of all gains and of their own error."""
        off = np.where(self.corrected, np.abs(self.epochs["gain"] - 1), np.nan)
        usual = MAD_TO_SIGMA * medians(off, np.array([0, len(off)]))[0]
        limit = np.maximum(_LEAST_FAULT, _FAULT_SIGMA * np.maximum(usual, self.epochs["gain_err"]))
        gain = np.where(off <= limit, np.nan, self.epochs["gain"])
        return replace(self, epochs=self.epochs | {"gain": gain})

    def describes(self, epochs: Table) -> bool:
        """Say whether these are the very epochs that were assessed."""
        return all(np.array_equal(self.epochs[n], epochs.get(n, ())) for n in _naming(self.epochs))

    def on(self, epochs: Table) -> "EpochQuality | None":
        """Carry the findings over to other curves of the survey; None if no image is shared."""
        if (names := _naming(epochs)) != _naming(self.epochs):
            return None
        ours, theirs = (
            table.group_keys(*(t[n].round(5) if n == "mjd" else t[n] for n in names))
            for t in (self.epochs, epochs)
        )
        row = rows_with(ours, theirs)
        if "until" in self.epochs:
            row = np.where((during := self._during(epochs)) >= 0, during, row)
        if not (known := row >= 0).any():
            return None
        found = table.take(self.epochs, row) | {name: epochs[name] for name in names}
        found.pop("until", None)
        found["gain"] = np.where(known, found["gain"], np.nan)
        return EpochQuality(found | {"rejected": found["rejected"] & known}, self.settings)

    def _during(self, epochs: Table) -> Array:
        """Find the image that lasts from its `mjd` `until` after each epoch's, or give -1."""
        import pandas as pd

        names = _naming(epochs)
        ours, theirs = (pd.DataFrame({n: t[n] for n in names}) for t in (self.epochs, epochs))
        ours = ours.assign(row=ours.index, until=self.epochs["until"]).sort_values("mjd")
        theirs = theirs.sort_values("mjd")
        found = pd.merge_asof(theirs, ours, on="mjd", by=names[:-1] or None).set_index(theirs.index)
        return found["row"].where(found["mjd"] <= found["until"], -1).sort_index().to_numpy(int)


def assess_epochs(curves: LightCurves, quality: Quality | None = None) -> EpochQuality:
    """Measure each epoch's gain, and decide which epochs to reject. Nothing is changed.

    Gains are relative to the median epoch of their field and band, so the flux scale of the
    survey as a whole stays as it is. Where most bright sources vary together by unlike factors,
    they measure no gain, and those epochs are left. Where each source has its own times, close
    ones count as one image.

    Parameters
    ----------
    curves
        A survey's light curves.
    quality
        Which sources measure a gain, and when an epoch is rejected.

    Returns
    -------
    EpochQuality
        What `clean_curves` applies.

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=200), seed=1)
    >>> curves.measurements["flux"][curves.measurements["epoch"] == 3] *= 0.5
    >>> assess_epochs(curves).to_pandas().query("rejected")["gain"].round(1).to_dict()
    {3: 0.5}
    """
    quality = quality or Quality()
    images, image = as_images(curves)
    found = assess_images(images, quality)
    return replace(found, epochs=table.take(found.epochs, image) | {"mjd": curves.epochs["mjd"]})


def assess_images(curves: LightCurves, quality: Quality) -> EpochQuality:
    """Assess curves each of whose epochs is a whole image."""
    rms = {"rms": image_rms(curves)}  # That of all the sources, not of the brightest.
    bright = brightest(replace(curves, epochs=curves.epochs | rms), quality.min_snr)
    calibration = Calibration(bright, quality)
    found, pointing = calibration.images, calibration.pointing
    notes = _noted(
        found["references"] < quality.min_sources,
        found,
        pointing,
        f"are left as they are: they have under {quality.min_sources} sources with three points "
        f"and a signal-to-noise of {quality.min_snr:g}.",
    )
    notes += _noted(
        found["shared"],
        found,
        pointing,
        "are left as they are: the bright sources vary there, and not by one factor as a gain "
        "would make them. A wrong flux scale in those epochs can't be told from that.",
    )
    if faults := np.count_nonzero(np.isin(found["reason"], ("flux scale", "sources scatter"))):
        notes.append(
            f"{faults} of {len(pointing)} epochs are rejected because most bright sources change "
            "in them. Variability that they all truly share can't be told from that; if you expect "
            "any, as in injections of one shape and amplitude, give `clean=False`."
        )
    elif strays := np.count_nonzero(np.abs(found["gain"] - 1) > MOST_FLOOR):
        notes.append(
            f"In {strays} of {len(pointing)} epochs the bright sources change by one factor, of "
            f"over {MOST_FLOOR:.0%}, which is taken for a gain. Variability that they all share "
            "can't be told from it."
        )
    if "ellipticity" not in found and (quality.image_sigma or quality.max_ellipticity):
        notes.append("No beams are known, so no image was judged by its beam.")
    return EpochQuality(found, quality, tuple(notes))


def clean_curves(curves: LightCurves, assessed: EpochQuality) -> LightCurves:
    """Drop the measurements of rejected epochs, and divide the others by their epoch's gain.

    The gain's error is added in quadrature to each flux's.

    Parameters
    ----------
    curves
        Any light curves that have the assessed epochs, such as injections into the survey.
    assessed
        From `assess_epochs`.

    Returns
    -------
    LightCurves
        Every source and epoch stays. The epochs gain `rejected`, and the new-source rule is
        applied again without those.

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=200), seed=1)
    >>> curves.measurements["flux"][curves.measurements["epoch"] == 3] *= 0.5
    >>> np.unique(clean_curves(curves, assess_epochs(curves)).measurements["epoch"]).tolist()
    [0, 1, 2, 4, 5, 6, 7, 8, 9]
    """
    found = assessed.epochs
    if not assessed.describes(curves.epochs):
        raise InputError("these light curves have other epochs than those that were assessed.")
    gain = np.where(assessed.corrected, found["gain"], 1.0)
    doubt = np.where(assessed.corrected, found["gain_err"], 0.0) / gain
    rejected = found["rejected"]
    kept = curves.where(~rejected[curves.measurements["epoch"]]) if rejected.any() else curves
    measured, epoch = dict(kept.measurements), kept.measurements["epoch"]
    scale, doubt = (1 / gain)[epoch], doubt[epoch]
    for name in measured.keys() & {"flux", "flux_err", "peak_flux", "peak_flux_err", "local_rms"}:
        measured[name] = measured[name] * scale
    for name in ("flux", "peak_flux"):
        if {name, f"{name}_err"} <= measured.keys():
            error, added = measured[f"{name}_err"], np.nan_to_num(measured[name]) * doubt
            measured[f"{name}_err"] = np.where(error > 0, np.sqrt(error**2 + added**2), error)
    noise = {name: curves.epochs[name] / gain for name in _NOISE if name in curves.epochs}
    dropped = {"measurements_dropped": int(curves.offsets[-1] - kept.offsets[-1])}
    cleaned = replace(
        kept,
        measurements=measured,
        epochs=curves.epochs | noise | {"rejected": rejected},
        meta=curves.meta | {"quality": assessed.summary() | dropped},
    )
    return judge_again(cleaned) if rejected.any() else cleaned


def _naming(epochs: Table) -> list[str]:
    return [name for name in ("field", "band", "mjd") if name in epochs]


def _noted(marked: Array, found: Table, pointing: Array, remark: str) -> list[str]:
    """Say how many epochs a `remark` holds for, and in which fields and bands, in one note."""
    if not len(rows := np.flatnonzero(marked)):
        return []
    where = ", ".join(f"{n} {found[n][rows[0]]}" for n in ("field", "band") if n in found)
    if others := len(np.unique(pointing[rows])) - 1:
        where += f" and {others:,} more fields or bands"
    return [f"In {where or 'the survey'}, {len(rows):,} of {len(marked):,} epochs {remark}"]
