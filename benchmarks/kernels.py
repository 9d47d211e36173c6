"""The compiled kernels against their peers, each on one thread: python benchmarks/kernels.py"""

import itertools
import subprocess
import sys
import time
from functools import partial

from timing import best_times, compare, header, print_row

# isort: split
import lmo
import numpy as np
import scipy.stats

import l21

ORDERS = [2, 3, 4, 5, 6]


def time_lmoments(rng):
    sizes = (("32^3 values", (32**3,), 2.5), ("10,000 rows of 100", (10_000, 100), 2.5), ("100 values", (100,), None))
    for (name, shape, target), dtype in itertools.product(sizes, ("float64", "float32")):
        x = rng.normal(size=shape).astype(dtype)
        peer = partial(lmo.l_moment, x, ORDERS, axis=-1)
        ours = partial(l21.lmoments, x, ORDERS, threads=1)
        np.testing.assert_allclose(ours(), peer().T, atol=1e-5)
        contenders = {
            "l21": ours,
            "Lmo": partial(peer, cache=False),
            "Lmo cached": partial(peer, cache=True),
            "SciPy": partial(scipy.stats.lmoment, x, ORDERS, axis=-1, standardize=False),
        }
        times = best_times(contenders, repeats=7)
        print_row(f"`lmoments`, {name}, {dtype}", times, target=target)


def time_downsample(rng):
    for dtype, cells, target in (("float32", 32, 1.3), ("float64", 32, 1.3), ("float32", 100, None)):
        cube = rng.random((256, 256, 256), dtype)
        flat = cube.ravel()
        reads = {"max": flat.max, "sum": flat.sum, "BLAS dot": partial(np.dot, flat, flat)}
        contenders = {"l21": partial(l21.downsample, cube, cells, threads=1), **reads}
        compare(f"`downsample`, 256^3 to {cells}^3, {dtype}", contenders, target=target, at_most=True, repeats=7)


def numpy_gridding(positions, weights, box, width):
    """One bincount for each cell of the stencil."""
    start = positions.T / np.array(box.cell_size)[:, None] - (width - 1) / 2
    first = np.floor(start)
    f = start - first
    shares = [1 - f, f] if width == 2 else [(1 - f) ** 2 / 2, 0.5 + f * (1 - f), f**2 / 2] if width == 3 else None
    cells = [(first.astype(int) + step) % np.array(box.cells)[:, None] for step in range(width)]
    grid = np.zeros(np.prod(box.cells))
    for i, j, k in itertools.product(range(width), repeat=3):
        index = (cells[i][0] * box.cells[1] + cells[j][1]) * box.cells[2] + cells[k][2]
        masses = weights if shares is None else weights * shares[i][0] * shares[j][1] * shares[k][2]
        grid += np.bincount(index, masses, grid.size)
    return grid.reshape(box.cells)


def numpy_sph(positions, weights, box, radius):
    """The cubic spline at the centres of nearby cells, normalised for each particle: cruder than l21's integral."""
    size, cells = box.cell_size[0], box.cells[0]
    reach = int(np.ceil(radius / size - 0.5))
    grid = np.zeros(cells**3)
    for start in range(0, len(positions), 2000):
        centres = positions[start : start + 2000, :, None] / size
        near = np.floor(centres).astype(int) + np.arange(-reach, reach + 1)
        x, y, z = ((near + 0.5 - centres) ** 2).transpose(1, 0, 2)
        q = np.sqrt(x[:, :, None, None] + y[:, None, :, None] + z[:, None, None, :]) * (size / radius)
        outer, inner = np.maximum(1 - q, 0), np.maximum(0.5 - q, 0)
        masses = outer * outer * outer - 4 * inner * inner * inner
        masses *= (weights[start : start + 2000] / masses.sum(axis=(1, 2, 3)))[:, None, None, None]
        i, j, k = (near % cells).transpose(1, 0, 2)
        index = (i[:, :, None, None] * cells + j[:, None, :, None]) * cells + k[:, None, None, :]
        grid += np.bincount(index.ravel(), masses.ravel(), grid.size)
    return grid.reshape(box.cells)


def time_gridding(rng):
    box = l21.Box(200.0, 64)
    positions, weights = rng.uniform(0, 200, (10**6, 3)), rng.random(10**6)
    for width, scheme in enumerate(("ngp", "cic", "tsc"), start=1):
        ours = partial(l21.grid_particles, positions, box, weights, scheme=scheme, threads=1)
        plain = partial(numpy_gridding, positions, weights, box, width)
        np.testing.assert_allclose(ours(), plain(), atol=1e-10)
        compare(f"`grid_particles`, {scheme}, 10^6 particles on 64^3", {"l21": ours, "NumPy": plain}, repeats=3)
    positions, weights, radius = positions[: 10**5], weights[: 10**5], 2 * box.cell_size[0]
    contenders = {
        "l21": partial(l21.grid_particles, positions, box, weights, None, "sph", radius, threads=1),
        "NumPy at cell centres": partial(numpy_sph, positions, weights, box, radius),
    }
    compare("`grid_particles`, sph reaching 2 cells, 10^5 particles on 64^3", contenders, repeats=3)


def time_import():
    def run(code):
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    for work, code, target in (
        ("`import l21`", "import l21", 3),
        ("`import l21` and a first `lmoments`", "import l21; l21.lmoments(range(9))", None),
    ):
        contenders = {"l21": run(code), "`import numpy, h5py`": run("import numpy, h5py")}
        print_row(work, best_times(contenders, clock=time.perf_counter), target=target, at_most=True)


if __name__ == "__main__":
    header("Kernels")
    generator = np.random.default_rng(1)
    time_lmoments(generator)
    time_downsample(generator)
    time_gridding(generator)
    time_import()
