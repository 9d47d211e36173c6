"""Chunks of a lightcone about a redshift, on an even comoving grid with the lowest redshift first."""

from dataclasses import replace
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError, choose, finite_array
from l21.cubes.box import Box
from l21.cubes.readers.geometry import agreed_size, given_size
from l21.cubes.readers.keywords import Keywords, lengths, option
from l21.cubes.readers.source import Source, contradiction, lacking
from l21.cubes.readers.units import to_millikelvin
from l21.cubes.readers.values import coarser_cells, file_cells, read_values

# A cone that spans more than this share of 1 + z evolves too much to pass for one cube.
_WIDEST_BAND = 0.15
# Sizes that come from angles and redshifts depend on the cosmology at about this level.
_TOLERANCE = 0.01


def slice_redshifts(source: Source, keywords: Keywords, frame: Box) -> Array | None:
    """The redshift of each slice in the file's order, or None if it is not a lightcone."""
    if keywords.slice_redshifts is None and keywords.redshift_range is None:
        return source.slice_redshifts
    count = file_cells(source, keywords)[2]
    if keywords.slice_redshifts is not None:
        redshifts = finite_array("slice_redshifts", keywords.slice_redshifts)
    else:
        redshifts = _evenly_spaced(source, keywords, frame, count)
    steps = np.diff(redshifts.ravel())
    if redshifts.shape != (count,) or redshifts.min() <= 0 or not (np.all(steps > 0) or np.all(steps < 0)):
        raise InputError(f"the {count} slices of {source.path} need a positive redshift each, rising or falling")
    stated = source.slice_redshifts if source.redshift is None else np.full(count, source.redshift)
    if stated is not None and not np.allclose(redshifts, stated, atol=0.02):
        ends = [f"{values[0]:.3f} to {values[-1]:.3f}" for values in (redshifts, stated)]
        raise contradiction(source.path, "the range of redshifts", *ends)
    return redshifts if source.slice_redshifts is None else source.slice_redshifts


def cut_chunk(
    source: Source, keywords: Keywords, index: tuple[int, ...], frame: Box, redshifts: Array, redshift: float | None
) -> tuple[Array, Box, float]:
    """The values, box and redshift of the chunk about `redshift`, or of the whole of a short cone."""
    grid = file_cells(source, keywords)
    if grid[2] - sum(source.margins) < 2:
        raise InputError(f"{source.path} has too few slices to make a cube")
    # The slices' positions in the file, from near to far.
    order = np.argsort(redshifts)[source.margins[0] : grid[2] - source.margins[1]]
    rising = redshifts[order]
    stated = source.slice_distances
    centres = frame.comoving_distance(rising) if stated is None else stated[order] * frame.h
    middles = (centres[1:] + centres[:-1]) / 2
    edges = np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
    reach = f"z = {rising[0]:.3f} to {rising[-1]:.3f}"
    is_whole = redshift is None
    if redshift is None:
        if rising[-1] - rising[0] > _WIDEST_BAND * (1 + rising.mean()):
            raise InputError(f"{source.path} is a lightcone from {reach}: give {option('redshift')} to cut a chunk")
        redshift = float(np.interp((edges[0] + edges[-1]) / 2, centres, rising))
    if not rising[0] <= redshift <= rising[-1]:
        raise InputError(f"{source.path} is a lightcone from {reach}, which does not include z = {redshift:g}")
    centre = float(np.interp(redshift, rising, centres))
    field, sides, depth = _extent(source, keywords, frame, grid, centre)
    room = 2 * min(centre - edges[0], edges[-1] - centre)
    step = float(np.interp(centre, middles, np.diff(centres)))
    if depth is None:
        # A cube if the cone is deep enough for one, and otherwise as much as there is about the centre.
        full = edges[-1] - edges[0]
        depth = full if is_whole else sides[0]
        if depth > full + step / 2 and room > full / 2:
            depth = min(full, step * round(room / step))
    if depth > room + max(step, _TOLERANCE * depth) * 1.001:
        raise InputError(
            f"{source.path} spans {reach}, which leaves room for a chunk {room:.4g} Mpc/h deep about z = {redshift:g}, "
            f"not {depth:.4g}: choose another redshift or a smaller {option('depth')}"
        )
    low, high = _ends(edges, centre, depth)
    # Whole slices are kept as they are, unless that would stretch the cells.
    first, last = (int(np.abs(edges - end).argmin()) for end in (low, high))
    steps = np.diff(edges)
    is_even = np.ptp(steps) < 1e-4 * step and abs(round(depth / step) * step / depth - 1) < _TOLERANCE
    if is_even:
        first = min(first, len(order) - round(depth / step))
        last = first + round(depth / step)
    if is_even or last - first == len(order):
        along, natural = np.arange(first, last + 1.0), last - first
        cuts = np.arange(len(edges), dtype=float)
    else:
        natural = max(1, min(round(depth * grid[0] / field[0]), last - first))
        along, cuts = np.array([low, high]), edges
    across = [max(1, round(count * side / whole)) for count, side, whole in zip(grid, sides, field, strict=False)]
    cells = coarser_cells(source, (*across, max(natural, last - first)), keywords.cells) if keywords.cells else None
    cells = cells or (*across, natural)
    weights = np.zeros((cells[2], grid[2]))
    weights[:, order] = _overlaps(cuts, along[0], along[-1], cells[2])
    crops = [
        None
        if side == whole
        else _overlaps(np.linspace(0, whole, count + 1), (whole - side) / 2, (whole + side) / 2, new)
        for count, side, whole, new in zip(grid, sides, field, cells, strict=False)
    ]
    scale = to_millikelvin(source, keywords, redshifts)
    data = _resampled(source, keywords, index, [*crops, weights], cells, scale)
    return data, replace(frame, size=(*sides, depth), cells=cells), redshift


def _evenly_spaced(source: Source, keywords: Keywords, frame: Box, count: int) -> Array:
    ends = finite_array("redshift_range", keywords.redshift_range)
    if ends.shape != (2,) or ends.min() <= 0:
        raise InputError(f"redshift_range must be the redshifts of the first and last slice, got {ends.tolist()}")
    if keywords.spacing is None:
        raise lacking(source.path, "how its slices are spaced", "spacing", "one of redshift, frequency, distance")
    measures = {"redshift": np.positive, "frequency": lambda z: -1 / (1 + z), "distance": frame.comoving_distance}
    measure: Any = choose("spacing", keywords.spacing, measures)
    fine = np.linspace(ends.min(), ends.max(), 4097)
    first, last = measure(ends)
    return np.asarray(np.interp(np.linspace(first, last, count), measure(fine), fine))


def _extent(
    source: Source, keywords: Keywords, frame: Box, grid: tuple[int, ...], distance: float
) -> tuple[tuple[float, ...], tuple[float, ...], float | None]:
    """In Mpc/h: the two sides of the file's field, those of the chunk, and its depth if the user chose one."""
    given = given_size(keywords, frame.h)
    stated = source.size and tuple(side * frame.h for side in source.size[:2])
    if source.pixel_angles:
        stated = tuple(angle * count * distance for angle, count in zip(source.pixel_angles, grid, strict=False))
    depth = given[2] if given and len(given) == 3 else None
    if keywords.depth is not None:
        depth = lengths("depth", keywords.depth, frame.h)[0]
    if keywords.width is not None:
        field = agreed_size(source, stated, None if stated and keywords.box else given, _TOLERANCE)[:2]
        width = lengths("width", keywords.width, frame.h)[0]
        if width > min(field):
            raise InputError(f"{source.path} is {min(field):.6g} Mpc/h wide there, less than the width {width:.6g}")
        return field, (width, width), depth
    field = agreed_size(source, stated, given, _TOLERANCE if source.pixel_angles else 1e-3)[:2]
    if source.pixel_angles and given:
        field = given[:2]
    return field, field, depth


def _ends(edges: Array, centre: float, depth: float) -> tuple[float, float]:
    """The ends of a chunk, moved inside the cone where rounding put them just outside."""
    low = max(edges[0], min(centre - depth / 2, edges[-1] - depth))
    return low, min(edges[-1], low + depth)


def _overlaps(edges: Array, low: float, high: float, count: int) -> Array:
    """(count, old cells): the share that each old cell has in each of `count` equal cells from `low` to `high`."""
    new = np.linspace(low, high, count + 1)
    shared = np.minimum(new[1:, None], edges[1:]) - np.maximum(new[:-1, None], edges[:-1])
    shared[shared < 1e-9 * (high - low) / count] = 0
    return shared / shared.sum(axis=1, keepdims=True)


def _resampled(
    source: Source,
    keywords: Keywords,
    index: tuple[int, ...],
    weights: list[Array | None],
    cells: tuple[int, ...],
    scale: Array | float,
) -> Array:
    """The file's values under a matrix for each axis. None stands for the whole axis, coarsened as it is read."""
    window, read_cells = [], []
    for matrix, count, new in zip(weights, file_cells(source, keywords), cells, strict=True):
        used = np.arange(count) if matrix is None else np.flatnonzero(matrix.any(axis=0))
        window.append(slice(int(used[0]), int(used[-1]) + 1))
        read_cells.append(new if matrix is None else len(used))
    factors = scale[window[2]] if isinstance(scale, np.ndarray) else scale
    data = read_values(source, keywords, index, read_cells, factors, window)
    for axis, matrix in enumerate(weights):
        if matrix is not None:
            data = np.moveaxis(np.tensordot(data, matrix[:, window[axis]].astype(data.dtype), (axis, 1)), -1, axis)
    return np.ascontiguousarray(data)
