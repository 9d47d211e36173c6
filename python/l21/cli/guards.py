"""What every command that writes shares."""

from pathlib import Path
from typing import Annotated

import typer

from l21.core.checks import InputError

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already there.")]
Seed = Annotated[int, typer.Option(help="The seed of every random draw.")]
Threads = Annotated[int | None, typer.Option(help="By default, every CPU.", show_default=False)]


def require_new(path: Path, overwrite: bool, *inputs: Path) -> None:
    """Refuse to replace a file unless told to, and one of the command's own inputs at all."""
    if any(path.resolve() == source.resolve() for source in inputs):
        raise InputError(f"{path} is an input of this command, so it cannot be its output too")
    if path.is_dir():
        raise InputError(f"{path} is a folder, and the name of a file is needed")
    if path.exists() and not overwrite:
        raise InputError(f"{path} is already there: choose another name, or give --overwrite")
