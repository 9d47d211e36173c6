"""From a file's unit to mK."""

import math
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError, unknown_name
from l21.cubes.box import LIGHT_SPEED, REST_FREQUENCY
from l21.cubes.readers.keywords import Keywords
from l21.cubes.readers.source import Source, contradiction, lacking

_BOLTZMANN = 1.380649e-23  # J/K
# Each unit's kind, and its worth in the first of that kind.
_UNITS = {
    "mK": ("mK", 1.0),
    "K": ("mK", 1e3),
    "uK": ("mK", 1e-3),
    "Jy/beam": ("beam", 1.0),
    "mJy/beam": ("beam", 1e-3),
    "uJy/beam": ("beam", 1e-6),
    "Jy/pixel": ("pixel", 1.0),
    "Jy/sr": ("sr", 1.0),
}
_SPELLINGS = {name.lower(): name for name in _UNITS} | {
    "kelvin": "K",
    "millikelvin": "mK",
    "jy/pix": "Jy/pixel",
    "jybeam-1": "Jy/beam",
    "beam-1jy": "Jy/beam",
}


def gaussian_area(major: Any, minor: Any) -> Any:
    """The solid angle of a beam with these full widths at half maximum, in degrees."""
    return math.pi / (4 * math.log(2)) * major * minor * math.radians(1) ** 2


def to_millikelvin(source: Source, keywords: Keywords, redshifts: Array | float | None) -> Array | float:
    """What to multiply the file's values by: for a flux, one factor for each of `redshifts`."""
    stated, given = _known(source.unit), _known(keywords.unit)
    if keywords.unit is not None and given is None:
        raise unknown_name("unit", keywords.unit, _UNITS)
    if stated and given and stated != given:
        raise contradiction(source.path, "unit", given, stated)
    if not (name := stated or given):
        what = f"a known unit (it has {source.unit!r})" if source.unit else "its unit"
        raise lacking(source.path, what, "unit", "such as mK, K or Jy/beam")
    kind, worth = _UNITS[name]
    if kind == "mK":
        return worth
    if redshifts is None:
        raise lacking(source.path, f"the redshift at which to convert {name}", "redshift", "such as 8.18")
    wavelength = LIGHT_SPEED / REST_FREQUENCY * (1 + redshifts)
    return 1e3 * worth * 1e-26 * wavelength**2 / (2 * _BOLTZMANN * _solid_angle(source, keywords, kind))


def _known(unit: Any) -> str | None:
    spelling = str(unit).casefold().replace(" ", "").replace("\N{GREEK SMALL LETTER MU}", "u")
    return _SPELLINGS.get(spelling)


def _solid_angle(source: Source, keywords: Keywords, kind: str) -> Any:
    if kind == "sr":
        return 1.0
    if kind == "pixel":
        if source.pixel_angles is None:
            raise InputError(f"{source.path} does not state the angle of a pixel, which Jy/pixel needs")
        return math.prod(source.pixel_angles)
    if keywords.beam is None:
        if source.beam_area is None:
            raise lacking(source.path, "its beam", "beam", "the full width at half maximum in arcminutes")
        return source.beam_area
    area = gaussian_area(keywords.beam / 60, keywords.beam / 60)
    if source.beam_area is not None and not np.allclose(area, source.beam_area, rtol=1e-3, atol=0):
        stated = keywords.beam * math.sqrt(np.mean(source.beam_area) / area)
        raise contradiction(source.path, "beam", keywords.beam, f"{stated:.4g} arcminutes")
    return area
