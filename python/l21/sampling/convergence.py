"""Effective sample size and R-hat of chains (steps, members, walkers, parameters), many and short."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from l21.core.checks import Array
from l21.sampling.ensemble import POPULATIONS


def normal_scores(chains: Array) -> Array:
    """(parameters, members, steps, walkers): each value's rank within its member, as a standard normal quantile.

    This gives heavy tails a variance, and removes the differences between members (Vehtari et al. 2021).
    """
    values = np.ascontiguousarray(chains.transpose(3, 1, 0, 2))
    rows = values.reshape(-1, values.shape[2] * values.shape[3])
    scores = np.empty(rows.shape)
    np.put_along_axis(scores, rows.argsort(axis=1), _quantiles(rows.shape[1]), axis=1)
    return scores.reshape(values.shape)


def autocorrelations(chains: Array, scores: Array) -> Array:
    """The slowest parameter's correlation at lags 1, 2, ..., for as long as it stands out from the noise.

    It is taken about the mean of all walkers, so walkers that keep to separate modes stay correlated at every lag.
    """
    found = []
    for lag in range(1, len(chains)):
        early, late = scores[:, :, :-lag], scores[:, :, lag:]
        correlation = np.einsum("pmsw,pmsw->p", early, late) / early[0].size
        # Ranks break ties at random, which would make frozen walkers look lively.
        frozen = (chains[:-lag] == chains[lag:]).reshape(-1, len(scores)).mean(axis=0)
        found.append(np.maximum(correlation, frozen))
        if found[-1].max() < 3 / early[0].size ** 0.5:
            break
    each = np.minimum(found, 1)
    return each[:, each.sum(axis=0).argmax()]


def autocorrelation_time(correlations: Array, steps: int) -> float:
    """The factor by which correlations raise the variance of the mean of chains of this many steps."""
    return float(1 + 2 * correlations @ (1 - np.arange(1, len(correlations) + 1) / steps))


def rhat(scores: Array) -> float:
    """The worst R-hat of any parameter's centre or spread, between the early and late halves of each population."""
    half = scores.shape[2] // 2
    groups = [
        scores[:, :, steps, population::POPULATIONS].reshape(len(scores), -1)
        for steps in (slice(half), slice(-half, None))
        for population in range(POPULATIONS)
    ]
    values = np.concatenate([groups, np.abs(groups)], axis=1)
    return float(np.sqrt(1 + values.mean(axis=2).var(axis=0, ddof=1) / values.var(axis=2).mean(axis=0)).max())


@lru_cache(maxsize=8)
def _quantiles(count: int) -> Array:
    quantiles = ndtri((np.arange(count) + 0.5) / count)
    return quantiles / quantiles.std()
