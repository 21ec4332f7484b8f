"""Commands that simulate skies, measurement sets and images, and measure them."""

from pathlib import Path
from typing import Annotated, Any

import typer

import simgen
from simgen.cli.common import Figures, Folder, Output, changes, command
from simgen.core.settings import Detection, Survey
from simgen.radio.settings import (
    Campaign,
    Extraction,
    Imaging,
    Instrument,
    Observation,
    Sky,
    Variable,
)

app = typer.Typer()


@command(
    app,
    "seed",
    "families",
    "overwrite",
    omit=("rms", "rms_spread", "bands", "fields"),
    main="ra dec radius sources min_flux max_flux variable peak quiescent",
)
def sky(
    output: Output, settings: Sky, variable: Variable, survey: Survey, **shared: Any
) -> Figures:
    """Draw a field of point sources, as makesourcedb text or, by extension, as a table.

    With --variable there is one model for each epoch: sky-000.txt, sky-001.txt and so on.

    Example: simgen sky --sources 50 --seed 1 -o sky.txt
    """
    return simgen.radio.sky(output, settings, variable, survey, **shared)


@command(app, "seed", "families", "overwrite", main="array ra dec duration")
def ms(
    sky: Annotated[
        Path, typer.Option(help="Sky model: makesourcedb text, a finder's list or a table.")
    ],
    output: Output,
    observation: Observation,
    instrument: Instrument,
    template: Annotated[
        Path | None, typer.Option(help="Your own set, to copy and fill with simulated data.")
    ] = None,
    into: Annotated[
        Path | None, typer.Option(help="Your own set, to copy with the sources added to its data.")
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(help="The one column to add to; by default DATA and CORRECTED_DATA."),
    ] = None,
    clear_flags: Annotated[
        bool, typer.Option("--clear-flags", help="Unflag the copy of your own set.")
    ] = False,
    separate: Annotated[
        bool, typer.Option("--separate", help="Write a set for each sub-band: obs_SB000.ms, ...")
    ] = False,
    **shared: Any,
) -> Figures:
    """Write a measurement set of a sky model with thermal noise, or add the sky to a real set.

    Example: simgen ms --sky sky.txt --seed 1 -o obs.ms

    Example: simgen ms --sky sky.txt --into real.ms -o injected.ms
    """
    return simgen.radio.ms(
        sky,
        output,
        observation,
        instrument,
        template=template,
        into=into,
        column=column,
        clear_flags=clear_flags,
        separate=separate,
        **shared,
    )


@command(app, "overwrite", main="size scale weighting robust threshold iterations")
def image(
    sets: Annotated[list[Path], typer.Argument(help="Measurement sets of one field.")],
    output: Output,
    imaging: Imaging,
    interval: Annotated[
        float | None,
        typer.Option(help="Make an image for each so many seconds: NAME-t0000.fits, ..."),
    ] = None,
    field: Annotated[int | None, typer.Option(help="FIELD_ID, in a set that has several.")] = None,
    **shared: Any,
) -> Figures:
    """Make a CLEANed Stokes I image, in FITS, of CORRECTED_DATA or else DATA.

    Example: simgen image obs.ms -o image.fits
    """
    return simgen.radio.image(sets, output, imaging, interval=interval, field=field, **shared)


@command(app, "workers", "overwrite", main="threshold policy radius")
def measure(
    images: Annotated[list[Path], typer.Argument(help="FITS images in Jy/beam, or patterns.")],
    output: Output,
    extraction: Extraction,
    detection: Detection,
    **shared: Any,
) -> Figures:
    """Find the point sources in images, and write their light curves.

    Example: simgen measure images/*.fits --radius 1.3 -o curves.h5
    """
    from simgen.radio.extraction.series import describe

    curves = simgen.radio.measure(images, output, extraction, detection, **shared)
    return describe(curves) | {"output": output}


@command(app, "workers", "seed", "families", "overwrite", main="level fields noise keep_images")
def campaign(
    context: typer.Context,
    recipe: Annotated[str, typer.Argument(help="A TOML file, or rowlinson2019-images.")],
    output: Folder,
    settings: Campaign,
    **shared: Any,
) -> Figures:
    """Simulate, image and measure a field for each variable. Options override the recipe.

    The same command carries on with a run that was interrupted. `trainkit completeness FOLDER`
    counts what was recovered. To test your own source finder, add --keep-images, and give its
    catalogues as --detections, with --truth FOLDER/image-truth.csv.

    Example: simgen campaign rowlinson2019-images --level image --fields 8 -o campaign
    """
    return simgen.radio.campaign(recipe, output, **shared, **changes(context, settings))
