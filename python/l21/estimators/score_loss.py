"""The score loss: weight / 2 * |W (gradient of log q in theta - score)|^2, where W whitens the scores' own noise.

So the weight has no units, and at 1 the loss is the Gaussian log-likelihood of the scores.
"""

from dataclasses import dataclass

import numpy as np

from l21.core.checks import Array
from l21.estimators.network import Network
from l21.estimators.rows import Rows, each_row

WEIGHTS = (0.0, 0.3, 3.0)

_LEAST_NOISE = 0.003  # of the scores' mean square, for those that have no noise at all
_STEP = 1e-3
_MOST_ROWS = 2048


def score_whitening(rows: Rows) -> Array:
    """(parameters, parameters): whitens what a linear fit on theta and the features leaves of the scores."""
    inputs, y = each_row(*rows.sample(rows.fitted))
    scores = rows.sample_scores(rows.fitted).astype(np.float64).reshape(len(y), -1)
    total = scores.T @ scores / len(scores)
    noise, design = total, np.column_stack([np.ones(len(y)), (inputs - rows.centre) / rows.spread, y[:, 0]])
    if len(design) > 1.5 * design.shape[1] + 5:
        residuals = scores - design @ np.linalg.lstsq(design, scores)[0]
        noise = residuals.T @ residuals / (len(design) - design.shape[1])
    # No gradient of a density on this scale is known to much better than 1, and scores may be all zero.
    variances, axes = np.linalg.eigh(noise + _LEAST_NOISE * (total + np.eye(len(total))))
    return axes / np.sqrt(variances)


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """The score loss of validation rows, by central differences, which spare a second compiled program."""

    pairs: list[list[tuple[Array, Array]]]
    scores: Array
    metric: Array

    @classmethod
    def of(cls, rows: Rows, fold: Array, weight: float) -> "HeldOutScores":
        """For the simulations of `fold`. `metric` is the whitening times the square root of the weight."""
        metric = (weight**0.5 * score_whitening(rows)).astype(np.float32)
        inputs, y = each_row(*rows.sample(fold))
        some = slice(None, None, len(y) // _MOST_ROWS + 1)
        steps = _STEP * np.eye(len(metric))
        pairs = [[rows.nudged(inputs[some], y[some], sign * step) for sign in (1, -1)] for step in steps]
        return cls(pairs, rows.sample_scores(fold).reshape(len(y), -1)[some], metric)

    def loss(self, network: Network) -> float:
        differences = np.hstack([network.of_rows(*above) - network.of_rows(*below) for above, below in self.pairs])
        return float(np.square((differences / (2 * _STEP) - self.scores) @ self.metric).sum(axis=1).mean() / 2)
