"""NumPy's .npy files."""

import math
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from l21.cubes.readers.keywords import Keywords
from l21.cubes.readers.source import BadCubeError, BinaryArray, Source, c_strides, require_bytes


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(npy_format.MAGIC_PREFIX) or path.suffix.lower() == ".npy"


def describe(path: Path, keywords: Keywords) -> Source:
    with path.open("rb") as file:
        return Source(path, *locate_array(path, file))


def locate_array(path: Path, file: IO[bytes], start: int = 0) -> tuple[BinaryArray, bool]:
    """The array whose header is at byte `start` of `path`, where `file` begins, and whether its axes are reversed."""
    shape, is_reversed, dtype = read_header(path, file)
    offset, strides = start + file.tell(), None
    if not dtype.hasobject:
        require_bytes(path, offset + math.prod(shape) * dtype.itemsize)
    if is_reversed:
        steps = c_strides(shape[::-1], dtype.itemsize)[::-1]
        shape, strides = (*shape[:-3], *shape[-3:][::-1]), (*steps[:-3], *steps[-3:][::-1])
    return BinaryArray(path, dtype, shape, offset, strides), is_reversed


def read_header(path: Path, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran's order, and its dtype."""
    try:
        is_first_version = npy_format.read_magic(file) == (1, 0)
        return (npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0)(file)
    except ValueError as error:
        raise BadCubeError(f"{path} has no valid .npy header: {error}") from None
