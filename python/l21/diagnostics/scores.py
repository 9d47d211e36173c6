"""How tight and how informative the posteriors of a set of statistics are, alone and against other sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from l21.core.checks import Array
from l21.core.chunks import spans
from l21.diagnostics.bootstrap import Estimate, bootstrap
from l21.diagnostics.calibration import Calibration
from l21.diagnostics.evaluation import Evaluation


@dataclass(frozen=True, eq=False)
class Score:
    """One set's medians of `volume` and `widths`, and means of `log_posterior` and `information`.

    Volumes and widths are in units of the prior's range. The arrays hold each case's value.
    """

    statistics: list[str]
    volume: Estimate
    widths: dict[str, Estimate]
    log_posterior: Estimate
    information: Estimate
    calibration: Calibration
    case_volumes: Array
    case_widths: Array
    case_gains: Array


@dataclass(frozen=True)
class Contrast:
    """One set against another, case by case. Its posteriors are `shrinkage` times smaller in the median case."""

    information: Estimate
    shrinkage: Estimate
    share_smaller: Estimate


@dataclass(frozen=True)
class Combination:
    """The share of cases in which a set is tighter than every one of its `parts`: in volume, and in each width."""

    parts: list[str]
    share_improved: Estimate
    share_narrower: dict[str, Estimate]


def score(evaluation: Evaluation, parameters: list[str]) -> Score:
    """V = det(covariance)^(1/2) over `parameters`, their standard deviations, and the held-out log posterior."""
    prior, samples = evaluation.prior, evaluation.posterior.samples
    columns = [prior.names.index(name) for name in parameters]
    covariances = np.empty((len(samples), len(columns), len(columns)))
    for span in spans(len(samples), 64):
        scaled = samples[span][..., columns] / prior.scale[columns]
        scaled -= scaled.mean(axis=1, keepdims=True)
        covariances[span] = scaled.mT @ scaled / (samples.shape[1] - 1)
    # A stuck chain has no volume. The floor keeps its ratios finite, and medians ignore it.
    volumes = np.maximum(np.exp(np.linalg.slogdet(covariances).logabsdet / 2), 1e-150)
    widths = np.maximum(np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)), 1e-150)
    return Score(
        list(evaluation.statistics),
        bootstrap(volumes, np.median),
        {name: bootstrap(width, np.median) for name, width in zip(parameters, widths.T, strict=True)},
        bootstrap(evaluation.log_posterior[evaluation.inside]),
        bootstrap(evaluation.gains),
        evaluation.calibration,
        volumes,
        widths,
        evaluation.gains,
    )


def contrast(ours: Score, theirs: Score) -> Contrast:
    """`ours` against `theirs`."""
    with np.errstate(invalid="ignore"):
        gained = ours.case_gains - theirs.case_gains
    ratios = theirs.case_volumes / ours.case_volumes
    return Contrast(bootstrap(gained), bootstrap(ratios, np.median), bootstrap(ratios > 1))


def combinations(scores: dict[str, Score]) -> dict[str, Combination]:
    """Each set that holds all the statistics of others, against the largest of those."""
    held = {name: set(entry.statistics) for name, entry in scores.items() if entry.statistics}
    found = {}
    for name, whole in held.items():
        within = [other for other in held if held[other] < whole]
        parts = [part for part in within if not any(held[part] < held[other] for other in within)]
        if parts:
            ours = scores[name]
            smaller = np.all([ours.case_volumes < scores[part].case_volumes for part in parts], axis=0)
            narrower = np.all([ours.case_widths < scores[part].case_widths for part in parts], axis=0)
            shares = dict(zip(ours.widths, map(bootstrap, narrower.T), strict=True))
            found[name] = Combination(parts, bootstrap(smaller), shares)
    return found


def described(value: Any) -> Any:
    """Any of this file's results as plain data, without the arrays."""
    if isinstance(value, Estimate | Calibration):
        return value.describe()
    if isinstance(value, Score | Contrast | Combination):
        value = {key: entry for key, entry in vars(value).items() if not isinstance(entry, np.ndarray)}
    return {key: described(entry) for key, entry in value.items()} if isinstance(value, dict) else value
