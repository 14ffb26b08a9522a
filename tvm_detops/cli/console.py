"""Argument types and printing, for every command."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def is_given(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], right_aligned: Iterable[int] = ()) -> None:
    widths, right = [max(map(len, column)) for column in zip(header, *rows, strict=True)], set(right_aligned)
    for row in (header, *rows):
        cells = [(str.rjust if index in right else str.ljust)(cell, widths[index]) for index, cell in enumerate(row)]
        click.echo("  ".join(cells).rstrip())
