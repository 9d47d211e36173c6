"""Start-up: one population goes from the prior to the posterior through prior x likelihood^beta.

Each member has its own walkers, weights and resampling. The members share the steps in beta and the fitted proposal, so
an ensemble costs little more to start than one network.
"""

import math

import numpy as np

from l21 import _native
from l21.core.checks import Array
from l21.sampling.ensemble import Ensemble
from l21.sampling.moves import differential, fitted
from l21.sampling.target import LOG_LIKELIHOOD, LOG_PRIOR, Target, Task

_EFFECTIVE_SHARE = 0.4  # of the walkers, after each step in beta
_MOVED_SHARE = 0.7  # of the walkers, before the next
_COMPONENTS = 12
_MOST_ROUNDS = 8
_MOST_STEPS = 3000
_SEARCHES = 200


def temper(target: Target, count: int, generator: np.random.Generator) -> Task[Ensemble]:
    """`count` walkers for each member. Their `beta` is below 1 if the limit came first, and 0 if none could start."""
    walkers = yield from _start(target, count, generator)
    ensemble = Ensemble(walkers, target.support, generator, beta=0.0)
    steps = 0
    while ensemble.beta < 1 and steps < _MOST_STEPS and np.isfinite(walkers).all():
        log_likelihood = ensemble.walkers[..., LOG_LIKELIHOOD]
        shortfall = np.maximum(log_likelihood - log_likelihood.max(axis=1, keepdims=True), -np.finfo(float).max)
        rise = _native.tempering_step(shortfall, 1 - ensemble.beta, _EFFECTIVE_SHARE)
        ensemble.beta = 1.0 if rise == 1 - ensemble.beta else ensemble.beta + rise
        weights = np.exp(rise * shortfall)
        weights /= weights.sum(axis=1, keepdims=True)
        ensemble.learn(ensemble.walkers, _COMPONENTS, shared=True, weights=weights)
        ensemble.walkers = _resample(ensemble.walkers, weights, generator)
        steps += yield from _spread_out(ensemble)
    return ensemble


def _start(target: Target, count: int, generator: np.random.Generator) -> Task[Array]:
    """Draws from the part of the prior where the likelihood is not zero. A member that finds none keeps any draws."""
    members = len(target.members)
    found: list[list[Array]] = [[] for _ in range(members)]
    for _ in range(_SEARCHES):
        theta = target.prior.sample(members * count, seed=int(generator.integers(2**63)))
        walkers = yield theta.reshape(members, count, -1)
        possible = np.isfinite(walkers[..., LOG_PRIOR] + walkers[..., LOG_LIKELIHOOD])
        for kept, rows, chosen in zip(found, walkers, possible, strict=True):
            kept.append(rows[chosen])
        if min(sum(map(len, kept)) for kept in found) >= count / 2:
            break
    pools = [np.concatenate(kept) for kept in found]
    return np.stack([np.resize(pool, rows.shape) if len(pool) else rows for pool, rows in zip(pools, walkers, strict=True)])


def _resample(walkers: Array, weights: Array, generator: np.random.Generator) -> Array:
    """Systematic resampling within each member."""
    cumulative = weights.cumsum(axis=1)
    cumulative /= cumulative[:, -1:]
    ends = np.floor(cumulative * weights.shape[1] + 0.999999 * generator.random()).astype(int)
    ends[:, 1:] -= ends[:, :-1].copy()
    return np.repeat(walkers.reshape(-1, walkers.shape[2]), ends.ravel(), axis=0).reshape(walkers.shape)


def _spread_out(ensemble: Ensemble) -> Task[int]:
    """Move until most walkers have left the copies that resampling made. Returns the number of steps."""
    stuck, steps = np.ones(ensemble.walkers.shape[:2], bool), 0
    for attempt in range(_MOST_ROUNDS):
        needed = math.log((1 - _MOVED_SHARE) / stuck.mean()) / math.log1p(-min(max(ensemble.acceptance, 0.01), 0.9))
        before = ensemble.walkers[..., 0].copy()
        steps += len((yield from fitted(ensemble, min(max(round(needed), 1), 4))))
        stuck &= ensemble.walkers[..., 0] == before
        if ensemble.acceptance < 0.25:
            steps += len((yield from differential(ensemble, 2 if ensemble.acceptance > 0.1 else 4)))
        if stuck.mean() <= 1 - _MOVED_SHARE + 0.05:
            break
        if attempt % 2:
            ensemble.learn(ensemble.walkers, _COMPONENTS, shared=True)
    return steps
