"""What a telescope does to one box at one redshift."""

from dataclasses import dataclass

import numpy as np

from l21 import _native
from l21.core.checks import Array


@dataclass(frozen=True)
class Response:
    """Two (nx, ny) maps of the uv plane in FFT order, both zero where nothing is observed."""

    transfer: Array  # the beam, which multiplies the signal
    deviation: Array  # the rms noise in mK, beam included

    def filter(self, cubes: Array, out: Array) -> None:
        """Fill `out`, which may be `cubes` itself, with cubes (count, nx, ny, nz) as they are seen without noise."""
        _native.filter_slices(self.transfer, cubes, out)


@dataclass(frozen=True)
class NoiseStream:
    """Numbered noise cubes. Each depends on the key and its number alone, whichever others are drawn."""

    deviation: Array
    cells: tuple[int, ...]
    key: int
    levels: Array  # each cube's, relative to the nominal one

    def __call__(self, span: slice, out: Array | None = None) -> Array:
        """The cubes numbered `span`, as float32 (count, nx, ny, nz)."""
        levels = self.levels[span]
        cubes = np.empty((len(levels), *self.cells), np.float32) if out is None else out
        _native.draw_noise(self.deviation, self.key % 2**64, self.key >> 64, span.start, levels, cubes)
        return cubes
