"""The `trainkit` program. Commands parse, call the Python API and print."""

from simgen.cli.common import program
from trainkit.cli import completeness, features, learning

app = program(
    "Train classifiers on simulated and real sources, and measure what they miss.",
    features.app,
    learning.app,
    completeness.app,
)
