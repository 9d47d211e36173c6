"""A simulator whose likelihood is known: 5 parameters and 30 features, with nonlinear means.

Each simulation draws a scatter of rank 3, which all its realisations share, as they share a density field. That and
the correlated noise depend on theta. `skewed` bends each feature, which makes the likelihood far from Gaussian and
leaves the posterior as it was.
"""

import numpy as np

import l21

PRIOR = l21.Prior(dict.fromkeys("abcde", (0, 1)))

_fixed = np.random.default_rng(0)
_WAVES, _PHASES = 1.2 * _fixed.normal(size=(5, 40)), _fixed.uniform(0, 6.3, 40)
_AMPLITUDES = 4 * _fixed.normal(size=(40, 30)) / 6
_NOISE = 0.7 * (_fixed.normal(size=(30, 30)) / 8 + np.eye(30))
_NOISE_SLOPES = 0.4 * _fixed.normal(size=(5, 30))
_SCATTER = 0.35 * _fixed.normal(size=(6, 30, 3)).swapaxes(1, 2).reshape(6, 90)
_BEND = 0.25


def _moments(theta):
    """The mean, the log of the noise's size, and the scatter's three directions."""
    u = theta - 0.5
    directions = (np.column_stack([2 * u, np.ones(len(u))]) @ _SCATTER).reshape(-1, 3, 30)
    return np.sin(u @ _WAVES + _PHASES) @ _AMPLITUDES, u @ _NOISE_SLOPES, directions


def simulate(simulations, realisations, seed, skewed=False):
    theta, generator = PRIOR.sample(simulations, seed=seed), np.random.default_rng(seed)
    mean, log_size, directions = _moments(theta)
    signal = mean[:, None] + generator.normal(size=(simulations, 1, 3)) @ directions
    x = signal + generator.normal(size=(simulations, realisations, 30)) @ _NOISE * np.exp(log_size)[:, None]
    return l21.Table(theta, {"x": np.exp(_BEND * x) if skewed else x}, prior=PRIOR)


def log_likelihood(theta, x, skewed=False):
    """For theta (n, 5) and x (n, 30) or (30,), by Woodbury's identity."""
    if skewed:
        return log_likelihood(theta, np.log(x) / _BEND) - np.log(_BEND * x).sum(axis=-1)
    mean, log_size, directions = _moments(theta)
    whiten, inverse_size = np.linalg.inv(_NOISE), np.exp(-log_size)
    residual = (x - mean) * inverse_size @ whiten
    directions = ((directions * inverse_size[:, None]).reshape(-1, 30) @ whiten).reshape(-1, 3, 30)
    inner, along = np.eye(3) + directions @ directions.swapaxes(1, 2), directions @ residual[..., None]
    square = (residual**2).sum(axis=1) - (along * np.linalg.solve(inner, along)).sum(axis=(1, 2))
    log_det = np.linalg.slogdet(inner)[1] + 2 * (log_size.sum(axis=1) + np.linalg.slogdet(_NOISE)[1])
    return -(square + log_det + 30 * np.log(2 * np.pi)) / 2
