"""The sampler's public functions."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError, whole_number
from l21.core.chunks import map_chunks, spans
from l21.core.prior import Prior, require_prior
from l21.core.progress import progress
from l21.core.streams import resolve_seed, stream
from l21.sampling.chains import Chains, run_chains
from l21.sampling.ensemble import POPULATIONS
from l21.sampling.pilot import WARM
from l21.sampling.plan import Plan, make_plan
from l21.sampling.posterior import Posterior
from l21.sampling.target import LOG_LIKELIHOOD, LOG_PRIOR, THETA, Member, Target, checked_shape
from l21.sampling.tempering import start_population

_OBSERVATIONS_AT_A_TIME = 16
_DRAWS_AT_A_TIME = 2**16


class ConvergenceWarning(UserWarning):
    """Some observation reached the limit before its draws could be trusted."""


def sample(
    log_likelihood: Callable[[Array], Array], prior: Prior, draws: int = 4000, seed: int | None = None, **options: Any
) -> Posterior:
    """Near-independent draws from prior x likelihood, for any NumPy function (n, parameters) -> (n,).

    The function is called only inside the prior, and may return -inf. The options are those of `sample_batch`.

    >>> sample(lambda theta: -0.5 * theta[:, 0] ** 2, Prior({"a": (-9, 9)}), seed=1).samples.shape
    (1, 4000, 1)
    """
    if not callable(log_likelihood):
        raise InputError(f"log_likelihood must be a function of theta, got {type(log_likelihood).__name__}")

    def member(theta: Array, cases: Array) -> Array:
        points = theta.reshape(-1, theta.shape[2])
        return checked_shape(log_likelihood(points), points).reshape(theta.shape[:2])

    return sample_batch([member], prior, 1, draws=draws, seed=seed, **options)


def sample_batch(
    members: Sequence[Member],
    prior: Prior,
    count: int,
    *,
    draws: int = 4000,
    seed: int | None = None,
    preset: str | None = None,
    threads: int | None = None,
    moves: Mapping[str, int] | None = None,
    walkers: int | None = None,
    limit: int | None = None,
) -> Posterior:
    """Draws from the average of the members' posteriors, for each of `count` observations.

    A member is a thread-safe `f(theta (cases, points, parameters), cases (cases,)) -> (cases, points)` that gives
    log-likelihoods. `cases` holds the index of each row's observation, and may repeat one. `moves` gives the steps of
    each move in a turn, `walkers` the chains of each member, and `limit` the most steps to take for each one kept.
    """
    parameters = len(require_prior(prior).names)
    if not isinstance(members, Sequence) or not members or not all(map(callable, members)):
        raise InputError(f"members must be a list of at least one function, got {members!r}")
    count, draws, seed = whole_number("count", count), whole_number("draws", draws), resolve_seed(seed)
    plan = make_plan(count, len(members), parameters, draws, preset, moves, walkers, limit)
    target = Target(members, prior)
    samples, log_prob = np.empty((count, draws, parameters)), np.empty((count, draws))
    ess, rhat, converged = np.empty(count), np.empty(count), np.empty(count, bool)
    evidence = np.empty((count, len(members)))

    def work(span: slice) -> int:
        cases = range(count)[span]
        for case, chains in zip(cases, _sample_cases(target, plan, seed, cases), strict=True):
            # Members alternate fastest, then populations, then walkers: so every prefix is a fair sample.
            rows = chains.walkers.swapaxes(1, 2).reshape(-1, parameters + 2)[:draws]
            samples[case], log_prob[case] = rows[:, THETA], rows[:, LOG_PRIOR] + rows[:, LOG_LIKELIHOOD]
            ess[case], rhat[case] = chains.quality.effective_share * draws, chains.quality.rhat
            converged[case], evidence[case] = chains.converged, chains.log_evidence
        return len(cases)

    # The chunks do not depend on the threads, since a network's rounding may depend on what else is in its batch.
    chunks = spans(count, min(count // 8, _OBSERVATIONS_AT_A_TIME, _DRAWS_AT_A_TIME // draws))
    with progress("Sampling", count, "observations") as bar, closing(map_chunks(work, chunks, threads)) as done:
        for finished in done:
            bar.update(finished)
    _report_failures(converged, evidence)
    return Posterior(
        samples,
        prior,
        ess=ess,
        rhat=rhat,
        converged=converged,
        log_evidence=np.logaddexp.reduce(evidence, axis=1) - np.log(len(members)),
        member_log_evidence=evidence,
        log_prob=log_prob,
        settings={
            "sampling": {"draws": draws, "seed": seed, "preset": preset, "members": len(members), **asdict(plan)}
        },
    )


def _sample_cases(target: Target, plan: Plan, seed: int, cases: range) -> list[Chains]:
    starts = [(case, population) for case in cases for population in range(POPULATIONS)]
    tasks = [start_population(target, plan.start_walkers, WARM, stream(seed, "sampling", *start)) for start in starts]
    populations = target.run(tasks, [case for case, _ in starts])
    return target.run([run_chains(populations[span], plan) for span in spans(len(starts), POPULATIONS)], cases)


def _report_failures(converged: Array, evidence: Array) -> None:
    if evidence.shape == (1, 1) and evidence.item() == -np.inf:
        raise InputError(
            "the log-likelihood was -inf at all or nearly all points tried: narrow the prior to where it is not"
        )
    failed = np.flatnonzero(~converged).tolist()
    if failed:
        listed = ", ".join(map(str, failed[:10])) + ", ..." * (len(failed) > 10)
        warnings.warn(
            f"sampling did not converge for {len(failed)} of {len(converged)} observations ({listed}), so their draws "
            "may be wrong: see the posterior's converged, ess and rhat",
            ConvergenceWarning,
            stacklevel=3,
        )
