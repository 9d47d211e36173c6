"""Each member's evidence, by bridge sampling between its posterior and its proposal (Meng and Wong 1996)."""

import numpy as np

from l21.core.checks import Array
from l21.sampling.ensemble import Ensemble
from l21.sampling.target import THETA


def log_evidence(ensemble: Ensemble, draws: Array) -> Array:
    """(members,), from posterior `draws` (members, points, parameters + 2) and the fitted move's past proposals.

    Unlike importance sampling, this has a finite variance even where the proposal's tails are too light.
    """
    drawn = ensemble.log_target(draws) - ensemble.log_proposal(draws[..., THETA])
    proposed = np.concatenate([log_ratios for log_ratios, _ in ensemble.importance], axis=1)
    # Tries that fell outside the prior count as proposals of zero weight.
    tries = sum(count for _, count in ensemble.importance)
    shift = np.median(drawn, axis=1, keepdims=True)
    drawn, proposed = (np.exp(np.fmin(np.fmax(ratios - shift, -300), 300)) for ratios in (drawn, proposed))
    odds = (tries / drawn.shape[1])[:, None]
    evidence = np.ones_like(shift)
    for _ in range(100):
        above = (proposed / (proposed + odds * evidence)).sum(axis=1, keepdims=True)
        below = (odds / (drawn + odds * evidence)).sum(axis=1, keepdims=True)
        previous, evidence = evidence, above / below
        if np.abs(evidence / previous - 1).max() < 1e-3:
            break
    return (shift + np.log(evidence))[:, 0]
