"""The draws and the evidence, against posteriors that are known exactly."""

import numpy as np
import pytest
from scipy import stats

import l21
from l21.sampling.sampler import ConvergenceWarning, sample_batch

pytestmark = pytest.mark.filterwarnings("error")


def follows(values, distribution):
    """Kolmogorov's distance exceeds this once in 10,000 times for 3600 independent draws."""
    return stats.kstest(values, distribution.cdf).statistic < 0.037


@pytest.mark.parametrize("parameters", [1, 2, 5, 12])
def test_a_correlated_normal_is_recovered_with_its_evidence(cube, parameters):
    covariance = 0.02**2 * 0.9 ** np.abs(np.subtract.outer(*[np.arange(parameters)] * 2))
    normal = stats.multivariate_normal(np.full(parameters, 0.4), covariance)
    posterior = l21.sample(normal.logpdf, cube(parameters), seed=1)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (posterior.samples[0] - 0.4).T)
    assert posterior.samples.shape == (1, 4000, parameters)
    assert follows(whitened[-1], stats.norm())
    assert follows((whitened**2).sum(axis=0), stats.chi2(parameters))
    assert posterior.log_evidence[0] == pytest.approx(0, abs=0.03)
    assert posterior.converged[0] and 3600 <= posterior.ess[0] <= 4000 and 1 <= posterior.rhat[0] <= 1.01


def test_a_posterior_a_billionth_of_the_prior_wide_is_found(cube, log_normal):
    posterior = l21.sample(lambda theta: log_normal(theta, 0.3, 1e-9), cube(3), seed=1)
    assert follows(posterior.samples[0, :, 1], stats.norm(0.3, 1e-9))
    assert posterior.log_evidence[0] == pytest.approx(0, abs=0.03)


def test_a_thin_straight_ridge_is_filled_from_end_to_end(cube, log_normal):
    posterior = l21.sample(lambda theta: log_normal(theta @ [[1], [2]], 1.5, 1e-5), cube(2), seed=1)
    assert follows(posterior.samples[0, :, 0], stats.uniform())
    assert posterior.log_evidence[0] == pytest.approx(np.log(0.5), abs=0.03)


def test_a_thin_banana_reaches_its_tails(cube, log_normal):
    def banana(theta, cases):
        along, across = theta[..., :1], theta[..., 1:]
        return log_normal(along, 0, 1) + log_normal(across, along**2, 0.02)

    posterior = sample_batch([banana], cube(2, -30, 30), 20, seed=1)
    assert posterior.samples[..., 0].std() == pytest.approx(1, abs=0.012)
    assert posterior.log_evidence == pytest.approx(-2 * np.log(60), abs=0.04)


@pytest.mark.parametrize("rate", [30, 1e8])
def test_a_posterior_piled_in_a_corner_is_recovered(cube, rate):
    posterior = l21.sample(lambda theta: -rate * (theta[:, 0] + 1 - theta[:, 1]), cube(2), seed=1)
    assert follows(posterior.samples[0, :, 0], stats.expon(scale=1 / rate))
    assert follows(1 - posterior.samples[0, :, 1], stats.expon(scale=1 / rate))
    assert posterior.log_evidence[0] == pytest.approx(-2 * np.log(rate), abs=0.03)


def test_a_posterior_far_in_the_tail_of_an_unbounded_prior_is_recovered(log_normal):
    prior = l21.Prior({"a": stats.norm(), "b": stats.norm()})
    posterior = l21.sample(lambda theta: log_normal(theta, 30, 0.5), prior, seed=1)
    assert follows(posterior.samples[0, :, 0], stats.norm(24, 0.2**0.5))
    assert posterior.log_evidence[0] == pytest.approx(2 * stats.norm(0, 1.25**0.5).logpdf(30), abs=0.03)


@pytest.mark.parametrize(
    "marginal",
    [stats.cauchy(), stats.lognorm(3), stats.beta(0.5, 0.5), stats.loguniform(1e-10, 1), stats.weibull_max(2)],
    ids=lambda marginal: marginal.dist.name,
)
def test_a_constant_likelihood_returns_the_prior(marginal):
    posterior = l21.sample(lambda theta: np.full(len(theta), -7), l21.Prior({"a": marginal, "b": (0, 1)}), seed=1)
    assert follows(posterior.samples[0, :, 0], marginal)
    assert posterior.log_evidence[0] == pytest.approx(-7, abs=0.03)


@pytest.mark.parametrize("preset", [None, "paper"])
def test_neither_the_draws_nor_the_calls_leave_a_parallelogram(preset):
    prior = l21.Prior({"a": (0, 1), "b": (0, 1.2)}, constraints=[({"b": 1, "a": -1}, 0, 0.2)])

    def against_the_edge(theta):
        assert prior.contains(theta).all()
        return -100 * (theta[:, 1] - theta[:, 0])

    posterior = l21.sample(against_the_edge, prior, seed=1, preset=preset)
    a, b = posterior.samples[0].T
    assert prior.contains(posterior.samples).all()
    assert follows(a, stats.uniform()) and follows(b - a, stats.expon(scale=0.01))
    assert posterior.log_evidence[0] == pytest.approx(np.log(0.05), abs=0.04)


@pytest.mark.parametrize("zero", [-np.inf, -1e300])
def test_the_likelihood_may_be_zero_over_most_of_the_prior(cube, zero):
    posterior = l21.sample(lambda theta: np.where((abs(theta - 0.3) < 0.05).all(axis=1), 0, zero), cube(2), seed=1)
    assert follows(posterior.samples[0, :, 0], stats.uniform(0.25, 0.1))
    assert posterior.log_evidence[0] == pytest.approx(np.log(0.01), abs=0.03)


@pytest.mark.parametrize("ratio", [1.5, 2])
@pytest.mark.parametrize("observations", [10, 20], ids=["few", "many"])
def test_far_apart_modes_of_unlike_width_get_their_weights(cube, two_modes, ratio, observations):
    likelihood = two_modes(ratio)
    posterior = sample_batch([lambda theta, cases: likelihood(theta)], cube(5, -40, 40), observations, seed=1)
    errors = np.abs((posterior.samples.sum(axis=2) < 0).mean(axis=1) - 0.8)
    assert np.mean(errors < 0.03) >= (1 if ratio == 1.5 else 0.9)


def test_stretch_moves_alone_cannot_mix_modes_and_are_flagged(cube, two_modes):
    with pytest.warns(ConvergenceWarning):
        posterior = l21.sample(two_modes(1), cube(5, -40, 40), draws=1000, seed=1, preset="paper", limit=100)
    assert not posterior.converged[0] and posterior.ess[0] < 100


def test_each_of_twenty_five_modes_gets_its_share(cube, log_normal):
    posterior = l21.sample(lambda theta: log_normal(theta % 1, 0.5, 0.02), cube(2, 0, 5), seed=1)
    counts = np.bincount(posterior.samples[0].astype(int) @ [5, 1], minlength=25)
    assert stats.chisquare(counts).statistic < 65


@pytest.mark.parametrize("move", ["stretch", "differential", "fitted"])
def test_each_move_alone_keeps_a_skewed_posterior(cube, move):
    gamma = stats.gamma(3)
    posterior = l21.sample(
        lambda theta: (2 * np.log(theta) - theta).sum(axis=1), cube(3, 0, 40), seed=1, moves={move: 1}
    )
    assert follows(posterior.samples[0, :, 0], gamma)
    assert follows(posterior.samples[0].sum(axis=1), stats.gamma(9))
    assert posterior.log_evidence[0] == pytest.approx(3 * np.log(2 / 40), abs=0.03)
