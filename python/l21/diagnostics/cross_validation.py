"""Judging a small suite on all of its simulations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from l21.core.checks import InputError, whole_number
from l21.core.progress import progress
from l21.core.splitting import repeat_labels
from l21.core.streams import resolve_seed, stream
from l21.core.table import Table
from l21.diagnostics.evaluation import DRAWS, Evaluation, evaluate, require_table
from l21.sampling.posterior import Posterior


def cross_validate(
    table: Table,
    statistics: str | Sequence[str] | None = None,
    *,
    folds: int = 5,
    seed: int | None = None,
    draws: int = DRAWS,
    threads: int | None = None,
    **training: Any,
) -> Evaluation:
    """Evaluate every simulation, in the table's order, with a model trained on the other folds.

    One seed gives the same folds and observations for any statistics. Other options go to `l21.train`.
    """
    from l21.estimators.training import train

    seed, names = resolve_seed(seed), require_table(table).check_names(statistics)
    labels = repeat_labels(table.theta)
    count = labels.max() + 1
    if whole_number("folds", folds, least=2) > count:
        raise InputError(f"{count} simulations cannot be cut into {folds} folds")
    whole_number("draws", draws, least=2)
    fold_of = stream(seed, "folds").permutation(count)[labels] % folds
    parts = []
    with progress("Cross-validating", folds, "folds") as bar:
        for fold in range(folds):
            fold_seed = int(stream(seed, "fold", fold).integers(2**53))
            model = train(table.subset(fold_of != fold), names, seed=fold_seed, threads=threads, **training)
            parts.append(evaluate(model, table.subset(fold_of == fold), seed=fold_seed, draws=draws, threads=threads))
            bar.update(1)
    order = np.argsort(np.argsort(fold_of, kind="stable"))
    return Evaluation(
        Posterior.concatenate([part.posterior for part in parts])[order],
        table.theta,
        np.concatenate([part.log_posterior for part in parts])[order],
        names,
        parts[0].settings | {"evaluation": {"seed": seed, "cases": len(table), "draws": draws, "folds": folds}},
    )
