"""The gradient in theta of a noised cube's log density, with the density field and the noise level held fixed.

For a signal S and Gaussian noise n of covariance N, it is (dS/dtheta)^T N^-1 n over the observed modes.
"""

import math
from dataclasses import replace

import numpy as np

from l21 import _native
from l21.core.checks import Array
from l21.instrument.response import NoiseStream, Response
from l21.statistics.measuring import centred

# Where the beam leaves less than this share of the noise's rms, a float32 cube holds little but rounding.
_FAINTEST = 1e-5


class Scorer:
    """The scores of a few simulations at one redshift, from their `gradients` (simulations, parameters, nx, ny, nz)."""

    def __init__(self, gradients: Array, response: Response) -> None:
        deviation = response.deviation.astype(float)
        # N is diagonal in the uv plane, and the mean of a slice is among the modes that are not observed.
        variance = np.where(deviation > _FAINTEST * np.linalg.norm(deviation), deviation.size * deviation**2, np.inf)
        weighting = replace(response, transfer=response.transfer / variance)
        self._templates = np.empty((*gradients.shape[:2], math.prod(gradients.shape[2:])), np.float32)
        for templates, cubes in zip(self._templates, gradients, strict=True):
            templates[:] = centred(cubes, weighting).reshape(templates.shape)
        self._runs: list[Array] = []

    def add_own(self, streams: list[NoiseStream], noises: Array) -> None:
        """Score one realisation, in which each simulation has the first cube of its own stream."""
        pairs = enumerate(zip(streams, noises, strict=True))
        rows = [_scores(self._templates[i, None], cube[None], stream.levels[:1]) for i, (stream, cube) in pairs]
        self._runs.append(np.concatenate(rows))

    def draw_shared(self, stream: NoiseStream, span: slice) -> Array:
        """`stream(span)`, scored on its way to the statistics so that no cube is drawn twice."""
        noises = stream(span)
        self._runs.append(_scores(self._templates, noises, stream.levels[span]))
        return noises

    def result(self) -> Array:
        """(simulations, realisations, parameters), in the order in which they were scored."""
        return np.concatenate(self._runs, axis=1)


def _scores(templates: Array, noises: Array, levels: Array) -> Array:
    products = np.empty((math.prod(templates.shape[:2]), len(noises)))
    _native.inner_products(templates.reshape(len(products), -1), noises.reshape(len(noises), -1), products)
    return (products / levels.astype(float) ** 2).reshape(*templates.shape[:2], -1).swapaxes(1, 2)
