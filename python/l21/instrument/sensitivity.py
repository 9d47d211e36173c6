"""A station's sensitivity, Tsys / Ae: the formula of Semelin et al. (2025), or a table of SEFD."""

import os
import re
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError, finite_array
from l21.core.storage import PathLike
from l21.core.text_table import read_text_table
from l21.cubes.box import LIGHT_SPEED

_TWICE_BOLTZMANN = 2761.298  # Jy m^2 / K
_OTHER_UNITS = {"hz", "khz", "ghz", "mjy", "kjy"}


def temperature_per_area(frequency: float, sefd: Array | None) -> float:
    """Tsys / Ae in K / m^2, at a frequency in Hz."""
    megahertz = frequency / 1e6
    if sefd is None:
        system_temperature = 100 + 300 * (megahertz / 150) ** -2.55
        return float(system_temperature / (256 * min(2.56, (LIGHT_SPEED / frequency) ** 2)))
    if not sefd[0, 0] <= megahertz <= sefd[-1, 0]:
        raise InputError(
            f"the SEFD table covers {sefd[0, 0]:g} to {sefd[-1, 0]:g} MHz, but this redshift is at {megahertz:.1f} MHz"
        )
    return float(np.exp(np.interp(np.log(megahertz), *np.log(sefd).T))) / _TWICE_BOLTZMANN


def read_sefd(source: Any) -> Array:
    """(rows, 2), frequency in MHz and one station's SEFD in Jy, from an array or a text file."""
    if isinstance(source, str | os.PathLike):
        source = _read_file(source)
    rows = finite_array("the SEFD table", source)
    # The observatory's tables give Ae / Tsys beside the SEFD.
    if rows.ndim == 2 and rows.shape[1] == 3 and np.allclose(rows[:, 1] * rows[:, 2], _TWICE_BOLTZMANN, rtol=0.02):
        rows = np.stack([rows[:, 0], rows[:, 1:].max(axis=1)], axis=1)
    if rows.ndim != 2 or rows.shape[1] != 2 or rows.size == 0 or rows.min() <= 0:
        raise InputError(f"the SEFD table must have two positive columns, MHz and Jy, got shape {rows.shape}")
    if rows[:, 1].max() < 20:
        raise InputError(f"the SEFD table must be in Jy for one station, but its largest value is {rows[:, 1].max():g}")
    if len(np.unique(rows[:, 0])) < len(rows):
        raise InputError("the SEFD table lists a frequency twice")
    return rows[np.argsort(rows[:, 0])]


def _read_file(path: PathLike) -> Array:
    table = read_text_table(path)
    if table.numeric_names is None:
        return table.numbers
    words = [set(re.findall("[a-z]+", name.lower())) for name in table.numeric_names]
    frequency, sefd = (
        [i for i, column in enumerate(words) if column & names]
        for names in ({"freq", "frequency", "nu", "mhz"}, {"sefd", "jy"})
    )
    if len(frequency) != 1 or len(sefd) != 1 or (words[frequency[0]] | words[sefd[0]]) & _OTHER_UNITS:
        raise InputError(f"the header of {path} must name a frequency in MHz and an SEFD in Jy: {table.numeric_names}")
    return table.numbers[:, frequency + sefd]
