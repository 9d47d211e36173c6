import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import l21
from l21.cubes import gridding

BOX = l21.Box((8.0, 9.0, 5.0), (8, 6, 10))
SCHEMES = ["ngp", "cic", "tsc", "sph"]
WINDOWS = {
    "ngp": lambda d: 1.0 * ((d >= -0.5) & (d < 0.5)),
    "cic": lambda d: np.maximum(1 - abs(d), 0),
    "tsc": lambda d: np.where(abs(d) < 0.5, 0.75 - d**2, np.maximum(1.5 - abs(d), 0) ** 2 / 2),
}
grids = st.tuples(*[st.integers(1, 6)] * 3)


def slow_spline(positions, box, weights, scheme):
    shares = []
    for x, size, cells in zip(positions.T, box.cell_size, box.cells, strict=True):
        centres = np.arange(-20 * cells, 20 * cells) + 0.5
        shares.append(WINDOWS[scheme](x[:, None] / size - centres).reshape(len(x), -1, cells).sum(axis=1))
    return np.einsum("p,pi,pj,pk->ijk", weights, *shares)


def slow_sph(position, radius, box):
    """Gauss's rule on small pieces, none of which crosses a cell's face."""
    nodes, node_weights = np.polynomial.legendre.leggauss(3)
    squares, shares = [], []
    for x, size, cells in zip(position, box.cell_size, box.cells, strict=True):
        faces = size * np.arange(np.ceil((x - radius) / size), (x + radius) / size)
        cuts = np.union1d(faces, x + radius * np.linspace(-1, 1, 9))
        half = np.diff(cuts)[:, None] / 2
        points = (cuts[:-1, None] + half * (1 + nodes)).ravel()
        squares.append((points - x) ** 2)
        shares.append((half * node_weights).reshape(-1, 1) * (points[:, None] // size % cells == np.arange(cells)))
    q = np.sqrt(sum(np.ix_(*squares))) / radius
    density = 8 / np.pi / radius**3 * np.where(q < 0.5, 1 - 6 * q**2 + 6 * q**3, 2 * np.maximum(1 - q, 0) ** 3)
    return np.einsum("abc,ai,bj,ck->ijk", density, *shares, optimize=True)


def grid(positions, scheme, lengths=1.7, box=BOX, **options):
    return l21.grid_particles(
        positions, box, scheme=scheme, smoothing_lengths=lengths if scheme == "sph" else None, **options
    )


@given(arrays(int, (7, 3), elements=st.integers(-640, 640)), grids, st.sampled_from(list(WINDOWS)))
def test_splines_agree_with_their_windows(steps, cells, scheme):
    box = l21.Box(np.multiply(cells, (1, 2, 4)), cells)
    positions, weights = steps / 64, np.linspace(-1, 3, 7)  # Many lie exactly on faces and centres.
    found = l21.grid_particles(positions, box, weights, scheme=scheme)
    np.testing.assert_allclose(found, slow_spline(positions, box, weights, scheme), rtol=0, atol=1e-13)


@given(arrays(float, 3, elements=st.floats(-12, 12)), st.floats(-2, 0.9).map(lambda power: 10**power))
def test_sph_integrates_the_cubic_spline_over_each_cell(position, radius):
    exact = slow_sph(position, radius, BOX)
    np.testing.assert_allclose(grid([position], "sph", radius), exact, rtol=0, atol=0.01 * exact.max())


@given(
    arrays(float, (5, 3), elements=st.floats(allow_nan=False, allow_infinity=False) | st.floats(-9, 9)),
    arrays(float, 5, elements=st.floats(0, 30) | st.floats(0, allow_infinity=False)),
    grids,
    st.sampled_from(SCHEMES),
)
def test_mass_is_conserved_and_never_negative(positions, lengths, cells, scheme):
    masses = grid(positions, scheme, lengths, l21.Box((0.3, 7, 1), cells), weights=[1, 2, 3, 4, 5])
    assert masses.sum() == pytest.approx(15, rel=1e-13)
    assert masses.min() >= 0


def test_sph_runs_from_one_cell_to_the_whole_box():
    position = [[2.3, 0.4, 4.9]]
    np.testing.assert_array_equal(grid(position, "sph", 0), grid(position, "ngp"))
    np.testing.assert_allclose(grid(position, "sph", 1e3), 1 / 480, rtol=1e-12)


def test_sph_puts_nothing_beyond_the_smoothing_length():
    masses = grid([[20.5, 20.5, 20.5]], "sph", 17, l21.Box(41.0, 41))
    nearest = np.linalg.norm(np.maximum(abs(np.indices(masses.shape) - 20) - 0.5, 0), axis=0)
    assert 15 < nearest[masses > 0].max() <= 17


@pytest.mark.parametrize("scheme", SCHEMES)
def test_values_give_their_weighted_mean_and_empty_cells_their_own_value(scheme):
    rng = np.random.default_rng(1)
    positions, weights, values = rng.uniform(0, 2, (50, 3)), rng.random(50), rng.normal(size=50)
    mass, total = grid(positions, scheme, weights=weights), grid(positions, scheme, weights=weights * values)
    means = grid(positions, scheme, weights=weights, values=values)
    np.testing.assert_allclose(means * mass, total, atol=1e-13)
    assert np.unique(means[mass == 0]).tolist() == [0]
    assert (np.isnan(grid(positions, scheme, values=values, empty=np.nan)) == (mass == 0)).all()
    assert not grid(np.zeros((0, 3)), scheme).any()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_threads_batches_and_layout_do_not_change_a_bit(scheme, monkeypatch):
    rng = np.random.default_rng(2)
    positions, (weights, values, lengths) = rng.normal(0, 9, (700, 3)).astype("f4"), 4 * rng.random((3, 700))
    whole = grid(positions.astype(float), scheme, lengths, weights=weights, values=values, threads=1)
    monkeypatch.setattr(gridding, "THREAD_PARTICLES", 1)
    monkeypatch.setattr(gridding, "BATCH_PARTICLES", 300)
    monkeypatch.setattr(gridding, "BATCH_CELLS", 40_000)
    for threads, points in itertools.product((2, 3, 20), (positions.astype(">f8"), np.asfortranarray(positions))):
        found = grid(points, scheme, lengths, weights=weights, values=values, threads=threads)
        np.testing.assert_array_equal(found, whole)


def test_astropy_lengths_are_converted():
    from astropy import units

    positions = np.array([[2.3, 0.4, 4.9]])
    found = grid(positions / BOX.h * units.Mpc, "sph", 1700 / BOX.h * units.kpc)
    np.testing.assert_allclose(found, grid(positions, "sph", 1.7), atol=1e-13)
    with pytest.raises(l21.InputError, match="positions must be lengths"):
        grid(positions * units.s, "cic")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": np.ones((3, 2))}, r"\(particles, 3\)"),
        ({"positions": [[0, 0, 0], [0, np.nan, 0]]}, r"NaN at index \(1, 1\)"),
        ({"box": 8.0}, "l21.Box"),
        ({"scheme": "cci"}, "unknown scheme"),
        ({"scheme": "sph"}, "smoothing_lengths"),
        ({"smoothing_lengths": 1}, "smoothing_lengths"),
        ({"scheme": "sph", "smoothing_lengths": [1, -1]}, "not be negative"),
        ({"weights": [1, 2, 3]}, "each of 2 particles"),
        ({"weights": [1, -1], "values": [1, 2]}, "not be negative"),
        ({"values": [1, np.inf]}, "values must be finite"),
        ({"weights": 1e308, "scheme": "ngp"}, "overflow"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(l21.InputError, match=message):
        l21.grid_particles(**{"positions": np.ones((2, 3)), "box": BOX, **change})
