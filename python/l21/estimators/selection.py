"""Training the members, and letting their validation simulations choose the form and the weight of the scores."""

import math
from collections.abc import Sequence

import numpy as np

from l21.core.checks import Array
from l21.core.progress import progress
from l21.core.streams import stream
from l21.estimators.architecture import Architecture, linear_at_first
from l21.estimators.fitting import Fit, gain_by_chance, run_fits
from l21.estimators.rows import Rows
from l21.estimators.schedule import Schedule

Option = tuple[Architecture, float]  # with the weight of the scores

_LEAST_GAIN = 0.02  # nats a row, below which a costlier architecture is not worth having
_FEW_SIMULATIONS = 1000  # below which scores are also tried on a network that starts linear
_ENOUGH_JUDGES = 200  # validation simulations, to choose a weight


def train_members(
    candidates: list[Architecture],
    weights: Sequence[float],
    schedule: Schedule,
    rows: Rows,
    folds: list[Array],
    seed: int,
    threads: int,
) -> list[Fit]:
    """The first member tries every architecture, the first few every weight, and the others follow their choice."""
    judges = range(min(math.ceil(_ENOUGH_JUDGES / len(folds[0])), len(folds)))

    with progress("Training", 0, "rounds") as bar:
        fits: dict[tuple[Architecture, float, float, int], Fit] = {}

        def trained(options: Sequence[Option], members: Sequence[int]) -> list[list[Fit]]:
            """(options, members), of which only the new ones are trained."""
            keys = [[(form, form.stiffness, weight, member) for member in members] for form, weight in options]
            new = [key for row in keys for key in row if key not in fits]
            for key in new:
                form, _, weight, member = key
                fits[key] = Fit(form, schedule, rows, folds[member], stream(seed, "member", member), weight)
            if new:
                bar.total = (len(fits) + len(folds) - len(members)) * schedule.rounds
                run_fits([fits[key] for key in new], rows, threads, bar.update)
            return [[fits[key] for key in row] for row in keys]

        form = candidates[0]
        if len(candidates) > 1:
            form = _preferred([fit for (fit,) in trained([(one, weights[0]) for one in candidates], [0])])
        options = [(form, weight) for weight in weights]
        if len(candidates) > 1 and not form.thaws and len(rows.theta) < _FEW_SIMULATIONS:
            options += [(linear_at_first(form), weight) for weight in weights if weight]
        if len(options) > 1:
            held_out = [np.mean([fit.held_out() for fit in row]) for row in trained(options, judges)]
            options = [options[np.argmax(held_out)]]
        return trained(options, range(len(folds)))[0]


def _preferred(trials: list[Fit]) -> Architecture:
    """The first, unless a later one wins by more than chance, counting each simulation once."""
    best = trials[0]
    for rival in trials[1:]:
        gains = rival.held_out() - best.held_out()
        if gains.mean() > _LEAST_GAIN + gain_by_chance(gains, 0.975):
            best = rival
    return best.architecture
