"""Training an ensemble on a table."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from l21.core.checks import Array, InputError, choose, positive_number, whole_number
from l21.core.chunks import thread_count
from l21.core.progress import progress
from l21.core.streams import resolve_seed, stream
from l21.core.table import Table
from l21.estimators import architecture
from l21.estimators.architecture import Architecture
from l21.estimators.coverage import Coverage
from l21.estimators.features import Groups, feature_names, group_labels, listed
from l21.estimators.model import Model
from l21.estimators.rows import Rows, read_sample
from l21.estimators.scalers import fit_scaling, paper_scaling
from l21.estimators.scaling import network_inputs
from l21.estimators.schedule import Schedule, default_schedule, paper_schedule
from l21.estimators.temperature import fit_temperature

if TYPE_CHECKING:
    from l21.estimators.fitting import Fit

_FEWEST_SIMULATIONS = 10
_LARGEST_FOLD = 1000
_MOST_FOR_SCALING = 8192
_LEAST_GAIN = 0.02  # nats a row, below which a costlier architecture is not worth having


def train(
    table: Table,
    statistics: str | Sequence[str] | None = None,
    *,
    target: str = "likelihood",
    density: str = "mixture",
    members: int | None = None,
    components: int = 2,
    form: str = "auto",
    groups: Groups = None,
    preset: str | None = None,
    steps: int | None = None,
    memory: float = 2**29,
    seed: int | None = None,
    threads: int | None = None,
) -> Model:
    """Fit p(statistics | theta) with `members` networks (5 by default), each with its own validation simulations.

    `form` is "full" for a mixture of `components` in which everything depends on theta, "simple" for one Student-t with
    shared correlations, or "auto" to let validation choose. `groups` makes the likelihood a product over independent
    groups of features: "redshifts" for the first axis of every statistic, or a label for each feature. `preset="paper"`
    gives the scalings, network and schedule of Semelin et al., and one member. `steps` overrides the length of
    training, and `memory` is the most bytes of the table to hold at once.
    """
    if not isinstance(table, Table):
        raise InputError(f"train needs an l21.Table, got {type(table).__name__}")
    names = table.check_names(statistics)
    choose("target", target, {"likelihood": None})
    choose("density", density, {"mixture": None})
    is_paper = preset is not None and choose("preset", preset, {"paper": True})
    members = (1 if is_paper else 5) if members is None else whole_number("members", members)
    components, seed, threads = whole_number("components", components), resolve_seed(seed), thread_count(threads)
    steps = None if steps is None else whole_number("steps", steps)
    shapes = {name: table.shapes[name] for name in names}
    labels = group_labels(shapes, groups)
    folds, fitted = validation_folds(len(table), members, seed)

    with threadpool_limits(1):  # The members have the threads, and BLAS would round differently on more.
        inputs, sample = network_inputs(table.prior, table.theta[fitted]), read_sample(table, names, fitted)
        scaling = (paper_scaling if is_paper else fit_scaling)(inputs, sample, shapes, table.scalings, labels)
        ignored = [name for index, name in enumerate(feature_names(shapes)) if index not in scaling.kept]
        sizes = tuple(np.unique(labels[scaling.kept], return_counts=True)[1].tolist())
        candidates = _candidates(table, sizes, components, form, is_paper)
        if ignored:
            warnings.warn(f"ignoring features that are constant or repeat others: {listed(ignored)}", stacklevel=2)
        rows = Rows(table, names, scaling, fitted, int(positive_number("memory", memory)))
        planner = paper_schedule if is_paper else default_schedule
        schedule = planner(len(table) - len(folds[0]), table.realisations, steps)
        fits = _train_members(candidates, schedule, rows, folds, seed, threads)

    seen = [sample, *(read_sample(table, names, fold) for fold in folds)]
    coverage = Coverage.fit(
        np.concatenate([scaling.standardised(x).reshape(-1, len(labels)) for x in seen]),
        np.concatenate([fit.network.of_rows(*fit.validation, misfit=True).ravel() for fit in fits]),
    )
    networks, history = [fit.network for fit in fits], [fit.history for fit in fits]
    # The first realisation is the one whose noise other simulations are least likely to share.
    held_out = [(table.theta[fold], fit.validation[1][:, 0]) for fold, fit in zip(folds, fits, strict=True)]
    temperature = 1.0 if is_paper else fit_temperature(table.prior, networks, held_out, seed, threads)
    training = {
        "statistics": names,
        "target": target,
        "density": density,
        "form": fits[0].architecture.name,
        "stiffness": fits[0].architecture.stiffness,
        "members": members,
        "components": fits[0].architecture.components,
        "groups": None if groups is None else labels.tolist(),
        "preset": preset,
        "steps": schedule.steps,
        "simulations": len(table),
        "temperature": temperature,
        "ignored": ignored,
        "seed": seed,
    }
    settings = table.settings | {"training": training}
    return Model(table.prior, shapes, scaling, networks, temperature, coverage, table.theta, history, settings)


def validation_folds(simulations: int, members: int, seed: int) -> tuple[list[Array], Array]:
    """Each member's tenth of the simulations, and simulations that are in no fold, to fit the scaling on."""
    if simulations < _FEWEST_SIMULATIONS:
        raise InputError(f"training needs at least {_FEWEST_SIMULATIONS} simulations, got {simulations}")
    order = stream(seed, "folds").permutation(simulations)
    size = min(max(simulations // 10, 2), _LARGEST_FOLD)
    pool = min(members * size, simulations // 2)  # Past half of the simulations, the folds start to overlap.
    starts = np.arange(members) * pool // members
    folds = [np.sort(order[(start + np.arange(size)) % pool]) for start in starts]
    return folds, np.sort(order[pool:][:_MOST_FOR_SCALING])


def _candidates(table: Table, sizes: tuple[int, ...], components: int, form: str, is_paper: bool) -> list[Architecture]:
    """The architectures to try, the usual one first."""
    parameters = len(table.prior.names)
    if is_paper:
        choose("form for the paper's preset", form, dict.fromkeys(["auto", "full"]))
        return [architecture.paper(parameters, sizes, components)]
    simple = architecture.simple(parameters, sizes, len(table))
    full = architecture.full(parameters, sizes, len(table), components)
    stiff = replace(simple, stiffness=5.0)  # for noisy features, in which a flexible network finds patterns by chance
    return choose("form", form, {"auto": [simple, stiff, full], "simple": [simple], "full": [full]})


def _train_members(
    candidates: list[Architecture], schedule: Schedule, rows: Rows, folds: list[Array], seed: int, threads: int
) -> list["Fit"]:
    """The first member tries every candidate, and the others follow its choice."""
    from l21.estimators.fitting import Fit, run_fits  # TensorFlow takes seconds to load, so bad input is refused first.

    def start(chosen: Architecture, member: int) -> Fit:
        return Fit(chosen, schedule, rows, folds[member], stream(seed, "member", member))

    with progress("Training", (len(candidates) + len(folds) - 1) * schedule.rounds, "rounds") as bar:
        first = []
        if len(candidates) > 1:
            trials = [start(candidate, 0) for candidate in candidates]
            run_fits(trials, rows, threads, bar.update)
            first = [_preferred(trials)]
        chosen = first[0].architecture if first else candidates[0]
        others = [start(chosen, member) for member in range(len(first), len(folds))]
        if others:
            run_fits(others, rows, threads, bar.update)
    return first + others


def _preferred(trials: list["Fit"]) -> "Fit":
    """The first, unless a later one wins by more than chance, counting each simulation once."""
    best = trials[0]
    for rival in trials[1:]:
        gains = (rival.network.of_rows(*rival.validation) - best.network.of_rows(*best.validation)).mean(axis=1)
        chance = stdtrit(len(gains) - 1, 0.975) * gains.std(ddof=1) / math.sqrt(len(gains))
        if gains.mean() > _LEAST_GAIN + chance:
            best = rival
    return best
