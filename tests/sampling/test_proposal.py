"""The C++ proposal: its draws must follow its density exactly, or the fitted move is biased."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from l21 import _native


def fit(theta, low, high, log_target):
    support = _native.Support(low, high, [], [], [])
    return _native.Proposal(support, theta, np.ones(len(theta)), log_target, 8, 1)


def draw(proposal, count, parameters):
    theta, log_density = np.empty((count, parameters)), np.empty(count)
    tries = proposal.draw(1, theta, log_density)
    return theta, log_density, tries


@pytest.mark.parametrize(
    "marginal",
    [stats.norm(3, 2), stats.beta(0.7, 5), stats.uniform(), stats.lognorm(1), stats.weibull_max(1)],
    ids=lambda marginal: marginal.dist.name,
)
@pytest.mark.parametrize("parameters", [1, 2, 5])
def test_importance_weights_of_the_draws_average_to_one(marginal, parameters):
    walkers = marginal.rvs((2000, parameters), random_state=1)
    low, high = ([float(edge)] * parameters for edge in marginal.support())
    proposal = fit(walkers, low, high, marginal.logpdf(walkers).sum(axis=1))
    theta, log_density, tries = draw(proposal, 50_000, parameters)
    weights = np.exp(marginal.logpdf(theta).sum(axis=1) - log_density)
    assert weights.sum() / tries == pytest.approx(1, abs=0.01)
    assert weights.sum() ** 2 / (weights**2).sum() > 0.6 * len(weights)


@settings(max_examples=40)
@given(distinct=st.integers(1, 40), parameters=st.integers(1, 6), scale=st.sampled_from([1e-30, 1e-8, 1]))
def test_a_few_walkers_however_close_give_a_usable_proposal(distinct, parameters, scale):
    walkers = np.repeat(scale * np.random.default_rng(1).random((distinct, parameters)), 3, axis=0)
    proposal = fit(walkers, [0.0] * parameters, [1.0] * parameters, np.zeros(len(walkers)))
    theta, log_density, _ = draw(proposal, 100, parameters)
    assert np.isfinite(proposal.log_density(walkers)).all() and np.isfinite(log_density).all()
    assert ((theta > 0) & (theta < 1)).all()
