"""Where the noise of a table's rows comes from: a telescope or a user's bank of cubes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError, float_array, require_finite
from l21.core.streams import fingerprint, stream
from l21.cubes.box import Box
from l21.instrument.response import NoiseStream
from l21.instrument.telescope import Telescope
from l21.statistics.measuring import centred, responses

# With N distinct noise cubes and p features, posteriors come out too narrow by about p / 2N.
DISTINCT_CUBES = 2048
_LARGEST_BLOCK, _CELLS_A_BLOCK = 64, 2**23


@dataclass(frozen=True)
class DrawnNoise:
    """Each simulation's first realisation is its own, for testing. A block of simulations shares the others."""

    telescope: Telescope
    box: Box
    redshifts: Array
    realisations: int
    seed: int
    suite_key: int  # differs between suites, so that one seed never gives a test suite its training suite's noise
    unshared = 1

    def blocks(self, simulations: int) -> list[Array]:
        """The simulations that share noise: few enough that the table holds thousands of distinct cubes."""
        shared = self.realisations - 1
        fewest = max(1, math.ceil((DISTINCT_CUBES - simulations) / max(1, shared)))
        # With few realisations, preparing the signals is most of the work, and larger blocks would save little.
        size = min(simulations // fewest, max(8, shared // 4)) if shared else 16
        # At random, or neighbours on a grid of parameters would share their noise.
        order = stream(self.seed, "noise blocks").permutation(simulations)
        return [np.sort(block) for block in _cut(order, size, self.box)]

    def own(self, simulations: Array, redshift: int) -> list[NoiseStream]:
        """For each simulation, a stream of one cube."""
        return [self._stream(redshift, 1, 0, simulation) for simulation in simulations]

    def shared(self, block: int, redshift: int) -> NoiseStream:
        """From a run of realisations to their cubes."""
        return self._stream(redshift, self.realisations, 1, block)

    def _stream(self, index: int, count: int, *position: int) -> NoiseStream:
        redshift = self.redshifts[index]
        repeats = int(np.count_nonzero(self.redshifts[:index] == redshift))
        return self.telescope.noise_stream(self.box, redshift, count, self.seed, self.suite_key, *position, repeats)


class NoiseBank:
    """A user's cubes (realisations, redshifts, nx, ny, nz), each added to every simulation, less any wedge."""

    unshared = 0

    def __init__(
        self, cubes: Any, box: Box, redshifts: Array, realisations: int | None, telescope: Telescope | None = None
    ) -> None:
        self.box = box
        self.responses = responses(telescope, box, redshifts)
        # Anything that already slices like an array, such as an HDF5 dataset, stays where it is.
        self.cubes = cubes if hasattr(cubes, "shape") else float_array("noise", cubes)
        if self.cubes.shape[1:] != (len(redshifts), *box.cells) or len(self.cubes) == 0:
            expected = ", ".join(map(str, (len(redshifts), *box.cells)))
            raise InputError(f"noise must have shape (realisations, {expected}), got {self.cubes.shape}")
        self.realisations = len(self.cubes) if realisations is None else realisations
        if self.realisations > len(self.cubes):
            raise InputError(f"realisations={realisations}, but noise holds only {len(self.cubes)}")

    def blocks(self, simulations: int) -> list[Array]:
        """The simulations that are worked on together."""
        return _cut(np.arange(simulations), _LARGEST_BLOCK, self.box)

    def shared(self, block: int, redshift: int) -> Callable[[slice], Array]:
        """From a run of realisations to their cubes."""

        def read(span: slice) -> Array:
            given = float_array("noise", self.cubes[span, redshift])
            cubes = centred(given, self.responses[redshift], has_beam=True)
            # A bad value spoils its slice's mean, and so shows in the first pixel.
            for bad in np.flatnonzero(~np.isfinite(cubes[:, 0, 0]).all(axis=1)):
                require_finite(f"noise[{span.start + bad}, {redshift}]", given[bad])
            return cubes

        return read


def suite_key(theta: Array) -> int:
    """A number that tells suites apart."""
    return fingerprint(np.ascontiguousarray(theta).tobytes())


def _cut(simulations: Array, size: int, box: Box) -> list[Array]:
    size = max(1, min(size, _LARGEST_BLOCK, _CELLS_A_BLOCK // math.prod(box.cells)))
    return list(np.array_split(simulations, math.ceil(len(simulations) / size)))
