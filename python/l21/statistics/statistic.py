"""A summary statistic: its name, its function and its scaling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from l21.core.checks import Array, InputError, choose, float_array
from l21.core.table import SCALINGS
from l21.cubes.box import Box
from l21.instrument.response import Response

# Takes noise cubes (noises, nx, ny, nz) to the values (signals, noises, ...) of every signal plus every one of them.
AddNoise = Callable[[Array], Array]


@dataclass(frozen=True)
class Statistic:
    """`function(cubes, box)` takes noised cubes (batch, nx, ny, nz), slice means removed, to values (batch, ...).

    `scaling` says what kind of values those are: one of `l21.core.table.SCALINGS`. `fused(signals, box)` is an
    optional faster way to the same values, for when each signal meets many noise cubes. `for_response(response)`
    is optional too, and gives the statistic to use behind a telescope at one redshift, with values of the same shape.
    """

    name: str
    function: Callable[[Array, Box], ArrayLike]
    scaling: str = "linear"
    fused: Callable[[Array, Box], AddNoise] | None = None
    for_response: Callable[[Response], "Statistic"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not callable(self.function):
            raise InputError(f"a Statistic needs a name and a function, got {self.name!r} and {self.function!r}")
        choose("scaling", self.scaling, SCALINGS)

    @classmethod
    def from_fused(
        cls,
        name: str,
        fused: Callable[[Array, Box], AddNoise],
        scaling: str,
        for_response: Callable[[Response], "Statistic"] | None = None,
    ) -> "Statistic":
        """A statistic whose function is its fused way, with no noise to add."""

        def function(cubes: Array, box: Box) -> Array:
            return fused(cubes, box)(np.zeros((1, *box.cells), np.float32))[:, 0]

        return cls(name, function, scaling, fused, for_response)

    def prepare(self, signals: Array, box: Box) -> AddNoise:
        """Do what can be done once for these signals (signals, nx, ny, nz)."""
        if self.fused is not None:
            return self.fused(signals, box)
        return lambda noises: np.stack([self._values(signal + noises, box) for signal in signals])

    def _values(self, cubes: Array, box: Box) -> Array:
        values = float_array(f"statistic {self.name!r}", self.function(cubes, box))
        if values.shape[:1] != (len(cubes),) or values.size == 0:
            raise InputError(
                f"statistic {self.name!r} must take cubes {cubes.shape} to values ({len(cubes)}, ...), "
                f"got shape {values.shape}"
            )
        return values if values.ndim > 1 else values[:, None]


def pixel_rows(cubes: Array) -> Array:
    """(cubes, cells) float32, as the pixel kernels take them."""
    return cubes.reshape(len(cubes), -1).astype(np.float32, copy=False)
