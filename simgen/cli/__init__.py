"""The `simgen` program. Commands parse, call the Python API and print."""

from simgen.cli import curves, radio, stamps
from simgen.cli.common import launch, program

app = program(
    "Simulate transient, variable and stable sources, from catalogues to visibilities.",
    curves.app,
    radio.app,
    stamps.app,
)


def main() -> None:
    """Run `simgen`."""
    launch(app)
