"""The statistic "power": the default bins of the spherical power spectrum, but for the first two and the last."""

from functools import lru_cache

import numpy as np

from l21 import _native
from l21.core.checks import Array, InputError
from l21.cubes.box import Box
from l21.statistics.shells import default_edges, shells
from l21.statistics.statistic import AddNoise, Statistic

_MODES_A_VECTOR = 8


def kept_edges(box: Box) -> tuple[float, ...]:
    """Cosmic variance spoils the first two bins, and noise the last."""
    edges = default_edges(box)[2:-1]
    if len(edges) < 2:
        raise InputError(f'the statistic "power" needs 8 cells or more across the shortest side, got {box}')
    return edges


def _power(cubes: Array, box: Box) -> Array:
    from l21.statistics.spectrum import power_spectrum

    return power_spectrum(cubes, box, kept_edges(box), threads=1).delta2


def _fused(signals: Array, box: Box) -> AddNoise:
    """The transform is linear, so each cube needs just one, however many sums it enters."""
    columns, modes, weights, bounds = _mode_list(box)

    def transform(cubes: Array) -> Array:
        values = np.empty((len(cubes), bounds[-1]), np.float32)
        _native.weighted_modes(cubes, columns, modes, weights, values)
        return values

    signal_modes = transform(signals)

    def add_noise(noises: Array) -> Array:
        power = np.empty((len(signals), len(noises), len(bounds) - 1), np.float32)
        _native.noised_power(signal_modes, transform(noises), bounds, power)
        return power

    return add_noise


@lru_cache(maxsize=2)
def _mode_list(box: Box) -> tuple[Array, Array, Array, Array]:
    """The kernel's ModeList, bin after bin, with each bin padded to whole vectors, and the bins' bounds in floats."""
    binned = shells(box, kept_edges(box), 1)
    x, y = np.nonzero((binned.bins < len(binned.modes)).any(axis=2))
    bins, weights = binned.bins[x, y].T.ravel(), np.sqrt(binned.weights[x, y].T.ravel())
    members = [np.flatnonzero(bins == index) for index in range(len(binned.modes))]
    padding = [(0, -len(modes) % _MODES_A_VECTOR) for modes in members]
    padded = [np.pad(modes, pad) for modes, pad in zip(members, padding, strict=True)]
    return (
        x * box.cells[1] + y,
        np.concatenate(padded),
        np.concatenate([np.pad(weights[modes], pad) for modes, pad in zip(members, padding, strict=True)]),
        2 * np.cumsum([0, *map(len, padded)]),
    )


POWER: Statistic = Statistic("power", _power, "log", _fused)
