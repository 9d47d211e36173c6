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

    def filter(self, cubes: Array) -> Array:
        """Cubes (..., nx, ny, nz) as the telescope sees them without noise."""
        import scipy.fft

        visibilities = scipy.fft.rfft2(cubes, axes=(-3, -2))
        visibilities *= self.transfer[:, : visibilities.shape[-2], None]
        return np.asarray(scipy.fft.irfft2(visibilities, self.transfer.shape, axes=(-3, -2), overwrite_x=True))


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
