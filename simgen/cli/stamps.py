"""Commands for the stamps and the detections of optical difference imaging."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import simgen
from simgen.cli.common import Figures, Folder, Output, changes, command
from simgen.core.errors import InputError
from simgen.stamps.settings import Cuts, Fakes, Imaging, StampCounts, StampReading

app = typer.Typer()

Difference = Annotated[Path, typer.Argument(help="The difference image, as FITS.")]
Science = Annotated[Path | None, typer.Option(help="The science image, on the same pixels.")]
Template = Annotated[Path | None, typer.Option(help="The template, on the same pixels.")]


@command(app, "workers", "seed", "overwrite", main="real bogus seeing depth labels")
def stamps(
    context: typer.Context,
    output: Output,
    counts: StampCounts,
    imaging: Imaging,
    reading: StampReading,
    into: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Your stamps, to put point sources into; repeats."),
    ] = None,
    like: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Your stamps, to take the imaging from; repeats."),
    ] = None,
    copies: Annotated[int, typer.Option(help="Stamps to make from each of --into.")] = 1,
    **shared: Any,
) -> Figures:
    """Simulate science, template and difference stamps of real sources and of artefacts.

    Example: simgen stamps --real 6419 --bogus 25676 --seed 1 -o stamps.h5
    """
    if into and changes(context, counts):
        raise InputError("--into makes real stamps only; give --copies, not --real or --bogus.")
    if not into and (copies != 1 or (changes(context, reading) and not like)):
        raise InputError("--copies, --labels and --channels are for the stamps of --into.")
    fitted = {}
    if like:
        imaging = replace(simgen.stamps.fit_imaging(like, reading), **changes(context, imaging))
        fitted = {"imaging": imaging}
        reading = replace(reading, labels=None) if like != into else reading
    if into:
        write = simgen.stamps.write_injected_stamps
        return {**write(output, into, copies, imaging, reading=reading, **shared), **fitted}
    return {**simgen.stamps.write_stamps(output, counts, imaging, **shared), **fitted}


@command(app, "overwrite")
def cutouts(
    difference: Difference,
    at: Annotated[Path, typer.Option(help="Table with ra and dec, or x and y counted from 0.")],
    output: Output,
    science: Science = None,
    template: Template = None,
    **shared: Any,
) -> Figures:
    """Cut stamps from whole images, at a table of positions.

    Example: simgen cutouts diff.fits --science sci.fits --template ref.fits --at xy.csv -o cut.h5
    """
    return simgen.stamps.write_cut_stamps(
        output, difference, at, science=science, template=template, **shared
    )


@command(app, "seed", "overwrite", main="sources snr seeing")
def fakes(
    difference: Difference,
    output: Folder,
    settings: Fakes,
    science: Science = None,
    template: Template = None,
    at: Annotated[Path | None, typer.Option(help="Table of positions, and perhaps flux.")] = None,
    **shared: Any,
) -> Figures:
    """Add point sources to copies of whole science and difference images, and list them.

    Example: simgen fakes diff.fits --science sci.fits --template ref.fits --seed 1 -o fakes
    """
    return simgen.stamps.inject_images(
        output, difference, settings, science=science, template=template, at=at, **shared
    )


@command(app, "overwrite", main="min_snr min_detections min_filters window")
def cuts(
    detections: Annotated[Path, typer.Argument(help="Table with a time, ra, dec and snr.")],
    output: Output,
    settings: Cuts,
    **shared: Any,
) -> Figures:
    """Mark each detection as a candidate, or with the first of Wright et al.'s cuts that it fails.

    Example: simgen cuts detections.csv --min-filters 1 -o candidates.csv
    """
    result = simgen.stamps.write_cuts(output, detections, settings, **shared)
    return {"output": output} | result.summary()
