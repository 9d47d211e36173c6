import itertools

import numpy as np
import pytest

import l21
from l21.cubes.importing.inferred_prior import describe_inferred, infer_prior

NAMES = ["fX", "tau", "rHS", "Mmin", "fesc"]


def loreli_grid():
    pairs = [(4.02139 - 0.38298 * (m - 8) - 0.108 * i, m) for m in np.linspace(8, 9.6, 7) for i in range(6)]
    rows = itertools.product(np.linspace(-1, 1, 13), pairs, np.linspace(0, 1, 6), (0.05, 0.275, 0.5))
    return np.array([(fx, tau, ratio, mass, escape) for fx, (tau, mass), ratio, escape in rows])


def loreli_prior():
    grid = loreli_grid()
    bounds = dict(zip(NAMES, zip(grid.min(axis=0), grid.max(axis=0), strict=True), strict=True))
    top = 4.02139 + 8 * 0.38298
    return l21.Prior(bounds, [({"tau": 1, "Mmin": 0.38298}, top - 0.54, top)])


def overlap(inferred, true):
    """The share of each prior that lies in the other."""
    return min(inferred.contains(true.sample(4000, seed=1)).mean(), true.contains(inferred.sample(4000, seed=1)).mean())


@pytest.mark.parametrize("count", [9828, 500])
def test_the_band_of_loreli_is_recovered_from_its_grid_rounded_as_in_a_table(count):
    theta = np.random.default_rng(1).permutation(loreli_grid().round(4))[:count]
    prior = infer_prior(theta, NAMES)
    assert [set(weights) for weights, *_ in prior.constraints] == [{"tau", "Mmin"}]
    assert prior.contains(theta).all()
    assert overlap(prior, loreli_prior()) > 0.998
    assert "<= tau + 0.383 Mmin <=" in describe_inferred(prior)


@pytest.mark.parametrize("seed", range(3))
def test_the_band_of_loreli_is_recovered_from_random_draws(seed):
    theta = loreli_prior().sample(500, seed=seed)
    prior = infer_prior(theta, NAMES)
    assert [set(weights) for weights, *_ in prior.constraints] == [{"tau", "Mmin"}]
    assert prior.contains(theta).all()
    assert overlap(prior, loreli_prior()) > 0.95


@pytest.mark.parametrize("parameters", [5, 8, 12])
def test_a_box_sampled_500_times_keeps_95_percent_of_fresh_draws(parameters):
    generator = np.random.default_rng(parameters)
    theta, fresh = (generator.uniform(1, 3, (count, parameters)) for count in (500, 10_000))
    prior = infer_prior(theta, list("abcdefghijkl")[:parameters])
    assert not prior.constraints
    assert prior.contains(fresh).mean() > 0.95


def test_an_empty_triangle_is_cut_off():
    true = l21.Prior({"a": (0, 1), "b": (0, 1e9)}, [({"a": 1, "b": -1e-9}, 0, None)])
    assert overlap(infer_prior(true.sample(300, seed=1), ["a", "b"]), true) > 0.9


@pytest.mark.parametrize("count", [2, 3, 5, 12, 30, 200])
def test_small_uneven_or_repeated_samples_get_no_cuts(count):
    generator = np.random.default_rng(count)
    uneven = np.column_stack([10 ** generator.uniform(0, 3, (count, 2)), generator.normal(size=(count, 2))])
    for theta in (uneven, np.repeat(generator.random((count, 4)), 50, axis=0)):
        prior = infer_prior(theta, list("abcd"))
        assert not prior.constraints
        assert prior.contains(theta).all()


def test_a_grid_keeps_its_own_bounds():
    theta = np.array(list(itertools.product([0.1, 1, 10], [0, 1], np.linspace(-1, 1, 30))))
    assert infer_prior(theta[1:], list("abc")) == l21.Prior({"a": (0.1, 10), "b": (0, 1), "c": (-1, 1)})


def test_a_column_that_follows_from_another_is_named():
    column = np.linspace(0, 1, 20)
    with pytest.raises(l21.InputError, match="b follows from a"):
        infer_prior(np.column_stack([column, 3 - 2 * column]), ["a", "b"])
