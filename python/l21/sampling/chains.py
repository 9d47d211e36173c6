"""From tempered walkers to draws: run with frozen proposals until thinned chains are near independent."""

import math
from dataclasses import dataclass

import numpy as np

from l21.core.checks import Array
from l21.sampling import convergence
from l21.sampling.ensemble import POPULATIONS, Ensemble
from l21.sampling.evidence import log_evidence
from l21.sampling.moves import MOVES, fitted
from l21.sampling.plan import Plan
from l21.sampling.target import Task

EFFECTIVE_SHARE = 0.9  # of the draws
LARGEST_RHAT = 1.01
_AIMED_CORRELATION = 0.04
_PILOT_POINTS = 500
_COMPONENTS = 48
SHARED = False
DEBUG = False


@dataclass
class Chains:
    """`walkers` (steps, members, count, parameters + 2), thinned, and their quality."""

    walkers: Array
    effective_share: float
    rhat: float
    slowness: float  # the factor by which the spacing of the steps should grow
    log_evidence: Array | None = None

    @property
    def converged(self) -> bool:
        return self.effective_share >= EFFECTIVE_SHARE and self.rhat <= LARGEST_RHAT


def run_chains(populations: list[Ensemble], plan: Plan) -> Task[Chains]:
    """One observation's chains. They are converged unless start-up failed or the limit came first."""
    ensemble = _join(populations, plan.chain_walkers)
    started = all(population.beta == 1 for population in populations)
    if not all(population.beta for population in populations):
        frozen = np.repeat(ensemble.walkers[None], plan.kept_steps, axis=0)
        return Chains(frozen, 0.0, math.inf, math.inf, np.full(len(ensemble.walkers), -np.inf))
    left = plan.limit * plan.kept_steps if started else 0
    # A pilot lets the populations' proposals meet, and gives each member the points for a proposal of its own.
    length = max(5, math.ceil(_PILOT_POINTS / plan.chain_walkers))
    path = yield from _advance(ensemble, plan, length, 1)
    wanted = length * _judge(path).slowness / len(path) * plan.kept_steps
    while True:
        ensemble.learn(_by_member(_thinned(path, plan.fitted_steps(length))), _COMPONENTS, shared=SHARED)
        # Where the proposal is still poor, shorter runs improve it before the long one.
        planned = length = max(plan.kept_steps, min(math.ceil(0.7 * wanted), 6 * max(length, plan.kept_steps), left))
        stride = max(1, length // (4 * plan.kept_steps))
        path = yield from _advance(ensemble, plan, length, stride)
        while True:
            chains = _judge(_thinned(path, plan.kept_steps))
            length = len(path) * stride
            wanted = length * chains.slowness
            if DEBUG: print(length, [len(p) for p in ensemble.proposals], round(ensemble.acceptance,2), round(chains.effective_share,2), round(chains.rhat,3), round(wanted))
            if chains.converged or length >= left:
                if not ensemble.importance:
                    yield from fitted(ensemble, 4 * plan.kept_steps)
                chains.log_evidence = log_evidence(ensemble, _by_member(chains.walkers))
                chains.rhat = chains.rhat if started else math.inf
                return chains
            if wanted > 3 * planned and left > length + 2 * wanted:
                break
            more = min(math.ceil(max(min(wanted, 2 * length), 1.15 * length)), left) - length
            path = np.concatenate([path, (yield from _advance(ensemble, plan, more, stride))])
            if len(path) > 16 * plan.kept_steps:
                path, stride = path[len(path) % 2 + 1 :: 2], 2 * stride
        left -= length


def _join(populations: list[Ensemble], count: int) -> Ensemble:
    """`count` walkers for each member, from each population in turn, with a proposal that knows them all."""
    first = populations[0]
    shuffled = [population.generator.permutation(population.walkers, axis=1) for population in populations]
    members, each, row = first.walkers.shape
    walkers = np.stack(shuffled, axis=2).reshape(members, POPULATIONS * each, row)
    ensemble = Ensemble(walkers[:, :count].copy(), first.support, first.generator)
    if np.isfinite(walkers).all():
        ensemble.learn(walkers, _COMPONENTS, shared=True)
    return ensemble


def _advance(ensemble: Ensemble, plan: Plan, steps: int, stride: int) -> Task[Array]:
    """At least `steps` steps of the plan's moves in turn, of which every stride-th is kept."""
    steps = math.ceil(steps / stride) * stride
    done, kept = 0, []
    while done < steps:
        for name, turn in plan.moves.items():
            if done < steps:
                path = yield from MOVES[name](ensemble, min(turn, steps - done))
                kept.append(path[(-done - 1) % stride :: stride].copy())
                done += len(path)
    return np.concatenate(kept)


def _thinned(path: Array, steps: int) -> Array:
    """At most this many evenly spaced steps, the last among them."""
    return path if steps >= len(path) else path[np.arange(1, steps + 1) * len(path) // steps - 1]


def _by_member(path: Array) -> Array:
    """(members, steps x count, parameters + 2)."""
    return path.swapaxes(0, 1).reshape(path.shape[1], -1, path.shape[3])


def _judge(path: Array) -> Chains:
    theta = path[..., :-2]
    scores = convergence.normal_scores(theta)
    correlations = convergence.autocorrelations(theta, scores)
    share = 1 / convergence.autocorrelation_time(correlations, len(path))
    slowness = math.log(_AIMED_CORRELATION) / math.log(min(max(correlations[0], 1e-3), 0.99))
    return Chains(path, share, convergence.rhat(scores), slowness)
