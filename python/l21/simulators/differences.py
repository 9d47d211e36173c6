"""The gradients of a simulator's cubes, by central differences at a fixed seed."""

import warnings
from collections.abc import Callable

import numpy as np

from l21.core.checks import Array
from l21.core.prior import Prior

_ROUGH = 0.2  # of the change over both steps: how far the middle run may lie from the line between the outer two
_ROUNDING = 1e-4  # of the cubes themselves


class RoughSimulatorWarning(UserWarning):
    """Cubes that are not smooth in theta at a fixed seed, and so have no gradients to speak of."""


def central_differences(run: Callable[[Array], Array], theta: Array, cubes: Array, prior: Prior, step: float) -> Array:
    """(parameters, *cubes.shape), where `cubes` is `run(theta)` and `step` is a share of each parameter's range.

    A step goes at most half way to the prior's edge, beyond which the simulator may not work.
    """
    gradients = np.empty((len(theta), *cubes.shape), cubes.dtype)
    rises, falls = (np.clip(room / 2, 0, step * prior.scale) for room in (prior.high - theta, theta - prior.low))
    for name, gradient, direction, rise, fall in zip(
        prior.names, gradients, np.eye(len(theta)), rises, falls, strict=True
    ):
        above, below = (run(theta + shift * direction) if shift else cubes for shift in (rise, -fall))
        change = above - below
        gradient[...] = change / (rise + fall)
        bend = _size(cubes - below - float(fall / (rise + fall)) * change)
        if bend > _ROUGH * _size(change) and bend > _ROUNDING * _size(cubes):
            warnings.warn(
                f"the cubes are not smooth in {name} over a step of {step:g} of its range, so their gradients are "
                "wrong: the simulator must take all its randomness from the seed, and have no sharp thresholds",
                RoughSimulatorWarning,
                stacklevel=1,
            )
    return gradients


def _size(cubes: Array) -> float:
    return float(np.sqrt(np.square(cubes).sum()))
