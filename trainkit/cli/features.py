"""The command that computes a catalogue's features."""

import typer

app = typer.Typer()
