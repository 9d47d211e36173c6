"""The sampler's public functions."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logsumexp

from l21.core.checks import Array
from l21.core.prior import Prior
from l21.core.streams import resolve_seed, stream
from l21.sampling.posterior import Posterior

Member = Callable[[Array, Array], Array]


def sample(
    log_likelihood: Callable[[Array], Array], prior: Prior, draws: int = 4000, seed: int | None = None
) -> Posterior:
    """Draws from prior x likelihood, for any NumPy function (n, parameters) -> (n,)."""
    return sample_batch([lambda theta, _: log_likelihood(theta[0])[None]], prior, 1, draws=draws, seed=seed)


def sample_batch(
    members: Sequence[Member],
    prior: Prior,
    count: int,
    *,
    draws: int = 4000,
    seed: int | None = None,
    preset: str | None = None,
    threads: int | None = None,
) -> Posterior:
    """Draws from the members' averaged posterior, for each of `count` observations."""
    seed = resolve_seed(seed)
    samples, evidence = np.empty((count, draws, len(prior.names))), np.empty((count, len(members)))
    for case in range(count):
        generator = stream(seed, "sampling", case)
        walkers = max(500, -(-draws // len(members)))
        runs = [_temper(member, prior, case, walkers, generator) for member in members]
        samples[case] = np.stack([theta for theta, _ in runs], axis=1).reshape(-1, len(prior.names))[:draws]
        evidence[case] = [log_evidence for _, log_evidence in runs]
    return Posterior(
        samples,
        prior,
        log_evidence=logsumexp(evidence, axis=1) - np.log(len(members)),
        member_log_evidence=evidence,
        ess=np.full(count, np.nan),
        rhat=np.full(count, np.nan),
        converged=np.ones(count, bool),
        settings={"sampling": {"draws": draws, "seed": seed, "preset": preset}},
    )


def _temper(member: Member, prior: Prior, case: int, walkers: int, rng: np.random.Generator) -> tuple[Array, float]:
    theta = prior.sample(walkers, seed=int(rng.integers(2**53)))
    value, beta, log_evidence = np.array(member(theta[None], np.array([case]))[0], float), 0.0, 0.0
    for _ in range(60):
        step = 1 - beta
        while 2 * logsumexp(step * value) - logsumexp(2 * step * value) < np.log(walkers / 3):
            step *= 0.7
        total = logsumexp(step * value)
        beta, log_evidence = beta + step, log_evidence + total - np.log(walkers)
        chosen = rng.choice(walkers, walkers, p=np.exp(step * value - total))
        theta, value = theta[chosen], value[chosen]
        log_prior = prior.log_prob(theta)
        for _ in range(10):
            new = theta + (rng.permutation(theta) - rng.permutation(theta)) * rng.random((walkers, 1))
            new_prior = prior.log_prob(new)
            new = np.where(np.isfinite(new_prior)[:, None], new, theta)
            new_value = member(new[None], np.array([case]))[0]
            accept = np.log(rng.random(walkers)) < beta * (new_value - value) + new_prior - log_prior
            theta[accept], value[accept], log_prior[accept] = new[accept], new_value[accept], new_prior[accept]
        if beta >= 1:
            break
    return theta, log_evidence
