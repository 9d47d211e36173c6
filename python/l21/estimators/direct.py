"""Draws straight from posterior networks, in a fixed time each."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from l21.core.checks import Array, whole_number
from l21.core.chunks import map_chunks, spans
from l21.core.progress import progress
from l21.core.streams import resolve_seed, stream
from l21.estimators.network import Network
from l21.estimators.normal_map import NormalMap
from l21.sampling.posterior import Posterior

_DRAWS_AT_A_TIME = 2**15


def draw_directly(
    networks: Sequence[Network], normal_map: NormalMap, y: Array, draws: int, seed: int | None, threads: int | None
) -> Posterior:
    """Independent draws from the mean of the networks' densities, for scaled features y (observations, features)."""
    draws, seed, prior = whole_number("draws", draws), resolve_seed(seed), normal_map.prior
    count, parameters = len(y), len(prior.names)
    samples = np.empty((count, draws, parameters))

    def work(span: slice) -> int:
        generators = [stream(seed, "direct draws", case) for case in range(count)[span]]
        u = np.empty((len(generators), draws, parameters))
        for member, network in enumerate(networks[:draws]):  # Members alternate, so every prefix is a fair sample.
            own = u[:, member :: len(networks)]
            own[:] = network.draw(y[span], own.shape[1], generators)
        samples[span] = normal_map.from_normal(u)
        return len(generators)

    chunks = spans(count, _DRAWS_AT_A_TIME // draws)
    with progress("Sampling", count, "observations") as bar, closing(map_chunks(work, chunks, threads)) as done:
        for finished in done:
            bar.update(finished)
    return Posterior(
        samples,
        prior,
        ess=np.full(count, float(draws)),
        rhat=np.ones(count),
        converged=np.ones(count, bool),
        settings={"sampling": {"draws": draws, "seed": seed, "members": len(networks), "direct": True}},
    )
