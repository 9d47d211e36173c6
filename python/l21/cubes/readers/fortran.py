"""Fortran's unformatted files: a record for each cube or each plane, perhaps after a record of three sizes."""

import math
import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from l21.core.checks import InputError
from l21.cubes.readers.keywords import Keywords
from l21.cubes.readers.source import (
    BadCubeError,
    BinaryArray,
    Source,
    c_strides,
    stored_shape,
    truncated,
    written_shape,
)

_MARKERS = [struct.Struct(code) for code in ("<i", ">i", "<q", ">q")]


def recognises(path: Path, head: bytes) -> bool:
    with path.open("rb") as file:
        return _marker(file) is not None


def describe(path: Path, keywords: Keywords) -> Source:
    with path.open("rb") as file:
        marker = _marker(file) or min(_MARKERS[:2], key=lambda guess: abs(_length(file, guess, 0) or 0))
        records = _records(path, file, marker)
        length = max(length for _, length in records)
        starts = [start for start, found in records if found == length]
        step = starts[1] - starts[0] if len(starts) > 1 else length
        if np.any(np.diff(starts) != step):
            raise InputError(f"the longest records of {path} are unevenly spaced, so they cannot be read as cubes")
        file.seek(records[0][0])
        sizes = struct.unpack(f"{marker.format[0]}3i", file.read(12)) if records[0][1] == 12 < length else (0,)
    # Three real numbers, read as integers, would be far too large.
    shape = sizes if min(sizes) > 0 and math.prod(sizes) <= length * len(starts) else written_shape(path, keywords)
    is_reversed = keywords.order != "C"
    cube = stored_shape(shape[-3:], is_reversed)
    kinds = ["f4", "f8"] if keywords.dtype is None else [keywords.dtype.str[1:]]
    for dtype in (np.dtype(marker.format[0] + kind) for kind in kinds):
        strides = c_strides(cube, dtype.itemsize)
        stack, rest = divmod(length, cube[0] * strides[0])
        if stack == 1 and not rest:
            count, strides = len(starts), [step, *strides]
        elif length == strides[0] and len(starts) % cube[0] == 0:
            count, strides = len(starts) // cube[0], [cube[0] * step, step, *strides[1:]]
        elif len(shape) == 4 and len(starts) == 1 and stack == shape[0] and not rest:
            count, strides = stack, [cube[0] * strides[0], *strides]
        else:
            continue
        first = int(count == 1 and len(shape) == 3)
        return Source(path, BinaryArray(path, dtype, (count, *cube)[first:], starts[0], strides[first:]), is_reversed)
    expected = " or ".join(str(math.prod(cube) * int(kind[1:])) for kind in kinds)
    raise BadCubeError(
        f"{path} does not hold cubes of shape {shape}: expected {expected} bytes in one record or in a record for "
        f"each plane, but it has {len(starts)} of {length} bytes"
    )


def _length(file: BinaryIO, marker: struct.Struct, position: int) -> int | None:
    if position + marker.size > os.fstat(file.fileno()).st_size:
        return None
    file.seek(position)
    return int(marker.unpack(file.read(marker.size))[0])


def _marker(file: BinaryIO) -> struct.Struct | None:
    """The kind of marker that closes the first record as it opens it."""
    for marker in _MARKERS:
        length = _length(file, marker, 0)
        if length and length > 0 and _length(file, marker, marker.size + length) == length:
            return marker
    return None


def _records(path: Path, file: BinaryIO, marker: struct.Struct) -> list[tuple[int, int]]:
    """Where each record's data start, and their length."""
    records, position, size = [], 0, path.stat().st_size
    while position < size:
        length = _length(file, marker, position) or 0
        if length < 0:
            raise InputError(f"{path} has a record split in parts, as those over 2 GB are: write it as a stream")
        end = position + length + 2 * marker.size
        if end > size:
            raise truncated(path, end)
        if _length(file, marker, end - marker.size) != length:
            raise BadCubeError(f"{path} is damaged, or is not Fortran's: the record at byte {position} does not close")
        records.append((position + marker.size, length))
        position = end
    return records
