import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l21.diagnostics.ranks import mean_p_value, rank_among, simultaneous_band, variance_p_value


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=20), st.integers(-4, 4))
def test_a_rank_counts_the_draws_below_and_some_of_the_ties(draws, truth):
    rank = rank_among(np.array([truth]), np.array([draws]), np.random.default_rng(1))[0]
    assert sum(draw < truth for draw in draws) <= rank <= sum(draw <= truth for draw in draws)


def test_ties_leave_ranks_uniform():
    generator = np.random.default_rng(1)
    ranks = rank_among(generator.integers(2, size=20000), generator.integers(2, size=(20000, 4)), generator)
    np.testing.assert_allclose(np.bincount(ranks) / 20000, 0.2, atol=0.01)


@pytest.mark.parametrize("draws", [5, 30, 4000])
@pytest.mark.parametrize("p_value", [mean_p_value, variance_p_value])
def test_p_values_are_uniform_for_any_number_of_draws(p_value, draws):
    values = p_value(np.random.default_rng(1).integers(draws + 1, size=(300, 8000)), draws)
    assert np.mean(values < 0.5) == pytest.approx(0.5, abs=0.02)
    assert np.mean(values < 0.01) == pytest.approx(0.01, abs=0.004)


@pytest.mark.parametrize(("cases", "draws"), [(100, 999), (900, 20)])
def test_uniform_ranks_leave_the_band_as_often_as_its_level_says(cases, draws):
    band = simultaneous_band(cases, draws, 0.05)
    trials = np.random.default_rng(1).integers(draws + 1, size=(6000, cases))
    assert np.mean([not band.holds(ranks) for ranks in trials]) == pytest.approx(0.05, abs=0.01)
