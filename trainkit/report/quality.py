"""The account of a survey's epochs: their gains, and which were rejected."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simgen import style, table
from simgen.table import Array, Table
from trainkit.quality.epochs import FATES, EpochQuality
from trainkit.report.page import Listing, Picture, Section, picture, write_page


def quality_answer(assessed: EpochQuality) -> str:
    """Say in a sentence what cleaning does."""
    counts = assessed.summary()
    size = f" (by {counts['gain_rms']:.1%} rms)" if counts["corrected"] else ""
    return (
        f"Of {counts['epochs']:,} epochs, {counts['rejected']:,} are rejected, "
        f"{counts['corrected']:,} have their flux scale corrected{size}, and "
        f"{counts['unchanged']:,} are left as they are."
    )


def quality_section(assessed: EpochQuality) -> Section:
    """Give the section on epochs, for a report on any other subject. It has no figure."""
    parts = [_rejected(assessed.epochs)] if assessed.epochs["rejected"].any() else []
    return Section("Epoch quality", [quality_answer(assessed), *assessed.notes, *parts])


def write_quality_page(path: Path, assessed: EpochQuality, provenance: Mapping[str, Any]) -> None:
    """Write a page on the epochs alone."""
    epochs, counts, sections = assessed.epochs, assessed.summary(), []
    if np.isfinite(epochs["gain"]).any():
        caption = (
            "The flux of each field's bright sources over their usual flux. Near 0 they have "
            "vanished. Epochs beyond the dashed lines are rejected, as are those in which the "
            "sources disagree with each other. Of many fields, the twelve worst are shown."
        )
        sections.append(Section("Gains", [picture(assessed.plot(), caption)]))
    if epochs["rejected"].any():
        sections.append(Section("Rejected epochs", [_rejected(epochs)]))
    if np.isfinite(epochs["rms_sigma"]).any():
        sections.append(Section("Noise and beams", [_images(assessed)]))
    reasons = ", ".join(f"{reason}: {count}" for reason, count in counts["reasons"].items())
    write_page(
        path,
        "Epoch quality",
        quality_answer(assessed),
        sections,
        headline=[
            ("Rejected", f"{counts['rejected']:,}", reasons),
            ("Corrected", f"{counts['corrected']:,}", "divided by their gain"),
            ("Left as they are", f"{counts['unchanged']:,}", "too few steady bright sources"),
        ],
        warnings=assessed.notes,
        provenance=provenance,
    )


def _rejected(epochs: Table) -> Listing:
    rows = table.take(epochs, epochs["rejected"])
    day = np.datetime64("1858-11-17") + np.floor(rows["mjd"]).astype("timedelta64[D]")
    columns: Table = {name: rows[name] for name in ("field", "band") if name in rows}
    columns |= {"MJD": np.strings.mod("%.3f", rows["mjd"]), "date": day.astype(str)}
    columns |= {"reason": rows["reason"], "gain": rows["gain"].round(3) + 0}
    columns |= {"scatter": rows["scatter"].round(1), "rms (mJy)": rows["rms"] * 1e3}
    return Listing(
        columns | {"bright sources": rows["references"]},
        "Scatter is that of the bright sources about the gain, over the usual for the field.",
    )


def _images(assessed: EpochQuality) -> Picture:
    epochs, cut = assessed.epochs, assessed.settings.image_sigma
    known = "ellipticity" in epochs and bool(np.isfinite(epochs["ellipticity"]).any())
    figure, axes = style.panels(1, 1 + known, 3.0, squeeze=False)
    edges, sigma = np.linspace(-6, 6, 37), np.clip(epochs["rms_sigma"], -6, 6)
    drawn: list[tuple[Array, Any, str]] = [
        (sigma, edges, "log rms, in sigma from the mean of its band")
    ]
    if known:
        drawn.append((epochs["ellipticity"], 30, "beam major axis over minor axis"))
    for axis, (values, bins, label) in zip(axes.flat, drawn, strict=True):
        labels, colours, _ = zip(*FATES, strict=True)
        parts = [values[(epochs["rejected"] == fate) & np.isfinite(values)] for fate in (0, 1)]
        axis.hist(parts, bins, stacked=True, color=colours, label=labels)
        axis.set(xlabel=label, ylabel="images")
    x = np.linspace(-6, 6, 200)
    area = (np.abs(sigma) <= 3.5).sum() * (edges[1] - edges[0])
    axes[0, 0].plot(
        x, area * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), color="k", lw=1, label="fit"
    )
    for level in (-cut, cut) if cut else ():
        axes[0, 0].axvline(level, color=style.GREY, ls="--", lw=1)
    axes[0, 0].legend()
    use = "" if cut else " It rejects nothing unless image_sigma is set."
    return picture(
        figure,
        "The image test of Rowlinson et al. (2019): a Gaussian fitted to log rms. Where a "
        f"catalogue has no image rms, its sources' median rms or error stands in.{use}",
    )
