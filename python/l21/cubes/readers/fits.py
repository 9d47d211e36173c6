"""FITS images with two axes on the sky and one in frequency, or with three in Mpc."""

import math
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError
from l21.cubes.box import REST_FREQUENCY
from l21.cubes.readers.keywords import Keywords
from l21.cubes.readers.source import (
    BadCubeError,
    BinaryArray,
    Source,
    lacking,
    pick_dataset,
    require_bytes,
    stated_number,
    stated_text,
)
from l21.cubes.readers.units import gaussian_area

_HERTZ = {"": 1.0, "hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_DEGREES = {"": 1.0, "deg": 1.0, "degree": 1.0, "degrees": 1.0, "arcmin": 1 / 60, "arcsec": 1 / 3600}
_SKY = ("RA", "DEC", "GLON", "GLAT", "ELON", "ELAT")
_WARNINGS_LOCK = threading.Lock()  # the filters belong to the whole process


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(b"SIMPLE  =") or path.name.lower().endswith((".fits", ".fit", ".fits.gz"))


def describe(path: Path, keywords: Keywords) -> Source:
    from astropy.io import fits

    try:
        # Astropy only warns of a truncated file, which is refused below.
        with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"), fits.open(path, memmap=False) as file:
            images = {str(number): hdu for number, hdu in enumerate(file) if hdu.is_image}
            wanted = next((key for key, hdu in images.items() if hdu.name == str(keywords.dataset).upper()), None)
            shapes = {key: hdu.shape for key, hdu in images.items()}
            hdu = images[pick_dataset(path, shapes, wanted or keywords.dataset)]
            header = hdu.header.copy()
            source = Source(path, None, unit=stated_text(header.get("BUNIT")))
            axes = _read_axes(source, header, keywords)
            source.array = _array(path, hdu, [header[f"NAXIS{axis}"] for axis in reversed(axes)])
            if "BEAMS" in file:  # CASA's table, in arcseconds, for each channel and polarisation
                beams = file["BEAMS"].data
                beams = beams[beams["POL"] == 0] if "POL" in beams.names else beams
                source.beam_area = gaussian_area(beams["BMAJ"] / 3600, beams["BMIN"] / 3600)
    except (OSError, EOFError, TypeError) as error:
        raise BadCubeError(f"{path} cannot be read as FITS: {error}") from None
    if source.beam_area is None and (major := stated_number(header.get("BMAJ"))):
        source.beam_area = gaussian_area(major, stated_number(header.get("BMIN")) or major)
    return source


def _array(path: Path, hdu: Any, shape: list[int]) -> Any:
    from astropy.io import fits

    header = hdu.header
    if isinstance(hdu, fits.CompImageHDU) or hdu.fileinfo()["file"].compression:
        return hdu.data.reshape(shape)
    offset, bits = hdu.fileinfo()["datLoc"], header["BITPIX"]
    require_bytes(path, offset + math.prod(shape) * abs(bits) // 8)
    if bits > 0 or header.get("BSCALE", 1) != 1 or header.get("BZERO", 0) != 0:
        return hdu.data.reshape(shape)
    return BinaryArray(path, f">f{-bits // 8}", shape, offset)


def _read_axes(source: Source, header: Any, keywords: Keywords) -> list[int]:
    """Fill in what the header says of the axes. Returns their numbers, without those of length one such as Stokes."""
    numbers = range(1, header["NAXIS"] + 1)
    axes = [axis for axis in numbers if header[f"NAXIS{axis}"] > 1 or header["NAXIS"] == 3]
    kinds = [str(header.get(f"CTYPE{axis}", "")).upper().split("-")[0].strip() for axis in axes[:3]]
    units = [str(header.get(f"CUNIT{axis}", "")).lower().strip() for axis in axes[:3]]
    spectral = next((i for i, kind in enumerate(kinds) if kind.startswith("FREQ")), None)
    if spectral is None:
        source.redshift = stated_number(header.get("REDSHIFT"))
        if units == ["mpc"] * 3:
            source.is_reversed = True
            source.size = tuple(abs(_step(source.path, header, axis)) * header[f"NAXIS{axis}"] for axis in axes[:3])
        elif keywords.los_axis is None:
            raise lacking(source.path, "a frequency axis", "los_axis", "counted as in the array that astropy reads")
        return axes
    source.is_reversed, source.los_axis = True, spectral
    source.slice_redshifts = REST_FREQUENCY / _frequencies(source.path, header, axes[spectral], units[spectral]) - 1
    across = [i for i in range(len(kinds)) if i != spectral and kinds[i] in _SKY and units[i] in _DEGREES]
    if len(across) == 2:
        x, y = (math.radians(abs(_step(source.path, header, axes[i])) * _DEGREES[units[i]]) for i in across)
        source.pixel_angles = (x, y)
    return axes


def _step(path: Path, header: Any, axis: int) -> float:
    """The length of one pixel along an axis, also in a rotated image."""
    numbers = range(1, header["NAXIS"] + 1)
    if any(f"CD{row}_{axis}" in header for row in numbers):
        column = [header.get(f"CD{row}_{axis}", 0) for row in numbers]
    elif f"CDELT{axis}" in header:
        column = [header.get(f"CDELT{row}", 1) * header.get(f"PC{row}_{axis}", row == axis) for row in numbers]
    else:
        raise InputError(f"{path} gives no step for axis {axis}: its header needs CDELT{axis}")
    return math.copysign(math.hypot(*column), column[axis - 1])


def _frequencies(path: Path, header: Any, axis: int, unit: str) -> Array:
    """In Hz, for each channel."""
    offsets = np.arange(1, header[f"NAXIS{axis}"] + 1) - header.get(f"CRPIX{axis}", 0)
    values = header.get(f"CRVAL{axis}", 0) + offsets * _step(path, header, axis)
    hertz = values * _HERTZ.get(unit, math.nan)
    if not (hertz.min() > 1e6 and hertz.max() < REST_FREQUENCY) or header[f"CTYPE{axis}"].endswith("-LOG"):
        raise InputError(
            f"{path} must have evenly spaced frequencies between 1 and 1420 MHz, got {values[0]:g} to {values[-1]:g} "
            f"{header.get(f'CUNIT{axis}') or 'Hz'}: check CUNIT{axis}"
        )
    return hertz
