"""From a suite of cubes to a table of statistics."""

import math
import warnings
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from l21.core.checks import Array, InputError, float_array, require_finite, whole_number
from l21.core.chunks import map_chunks, spans, thread_count
from l21.core.progress import progress
from l21.core.room import require_room
from l21.core.storage import PathLike
from l21.core.streams import resolve_seed
from l21.core.table import Table, create_table, statistic_path
from l21.cubes.suite import Suite
from l21.instrument.telescope import Telescope
from l21.statistics.measuring import Measurer, centred, join_runs, responses
from l21.statistics.noise_sources import DrawnNoise, NoiseBank, suite_key
from l21.statistics.registry import StatisticLike, resolve_statistics
from l21.statistics.scores import Scorer


def summarize(
    suite: Suite,
    statistics: StatisticLike | Sequence[StatisticLike] = ("power", "lmoments"),
    *,
    telescope: Telescope | Literal["default"] | None = "default",
    realisations: int | None = None,
    noise: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    out: PathLike | None = None,
    scores: bool | None = None,
) -> Table:
    """The statistics of every simulation under many realisations of noise: (simulations, realisations, redshifts, ...).

    The telescope, by default the paper's, filters the signal and draws 1000 realisations. `noise` is a bank
    (realisations, redshifts, nx, ny, nz) to add as it is instead, and the signal is then filtered only if a telescope
    is given. With neither there is no noise. The mean of each slice is removed, and so is the telescope's wedge, from
    a bank too. `out` streams the table to a file.
    A suite with gradients gives a table with scores if the noise is the telescope's, unless `scores` is False.
    """
    if not isinstance(suite, Suite):
        raise InputError(f"suite must be an l21.Suite, got {type(suite).__name__}; l21.load opens a file")
    if isinstance(telescope, str) and telescope == "default":
        telescope = Telescope() if noise is None else None
    if telescope is not None and not isinstance(telescope, Telescope):
        raise InputError(f"telescope must be an l21.Telescope or None, got {telescope!r}")
    seed, measurer = resolve_seed(seed), Measurer(resolve_statistics(statistics), suite.box)
    source = _noise_source(suite, telescope, noise, realisations, seed)
    job = _Job(suite, measurer, telescope, source, _wants_scores(suite, source, scores))
    scalings = {statistic.name: statistic.scaling for statistic in measurer.statistics}
    settings = {
        **suite.settings,
        "summary": {
            "statistics": list(scalings),
            "box": suite.box.describe(),
            "redshifts": suite.redshifts.tolist(),
            "telescope": None if telescope is None else telescope.describe(),
            "noise": "bank" if noise is not None else "none" if telescope is None else "telescope",
            "realisations": job.noise.realisations,
            "seed": seed,
        },
    }

    rows, examples = (len(suite), job.noise.realisations), job.examples()
    size = math.prod(rows) * sum(example.nbytes for example in examples.values())
    require_room("the table", size, out, remedy="ask for fewer realisations" + ("" if out else ", or give out="))
    with ExitStack() as stack:
        if out is None:
            arrays = [np.empty((*rows, *example.shape), example.dtype) for example in examples.values()]
        else:
            file = stack.enter_context(
                create_table(out, suite.theta, suite.prior, scalings, job.noise.unshared, settings)
            )
            arrays = [
                file.create_dataset(place, (*rows, *example.shape), example.dtype)
                for place, example in examples.items()
            ]
        bar = stack.enter_context(progress("Summarising", len(suite), "simulations"))
        for block, parts in stack.enter_context(closing(job.blocks(thread_count(threads)))):
            for array, values in zip(arrays, parts, strict=True):
                for simulation, row in zip(block, values, strict=True):
                    array[simulation] = row
            bar.update(len(block))
    if out is not None:
        return Table.load(out)
    return Table(
        suite.theta,
        dict(zip(scalings, arrays, strict=False)),
        prior=suite.prior,
        scores=arrays[-1] if job.scored else None,
        scalings=scalings,
        unshared=job.noise.unshared,
        settings=settings,
    )


def _wants_scores(suite: Suite, noise: DrawnNoise | NoiseBank, asked: bool | None) -> bool:
    if not isinstance(asked, bool | np.bool_ | None):
        raise InputError(f"scores must be True, False or None, got {asked!r}")
    if suite.gradients is None:
        if asked:
            raise InputError("scores need a suite with gradients, such as l21.simulate(..., gradients=True) makes")
        return False
    if isinstance(noise, NoiseBank) and (asked or asked is None):
        reason = "scores need the density of the noise, which is known only for noise that a telescope draws"
        if asked:
            raise InputError(reason)
        warnings.warn(f"the suite's gradients are not used: {reason}. scores=False silences this", stacklevel=3)
    return isinstance(noise, DrawnNoise) and bool(asked or asked is None)


def _noise_source(
    suite: Suite, telescope: Telescope | None, bank: Any, realisations: int | None, seed: int
) -> DrawnNoise | NoiseBank:
    count = None if realisations is None else whole_number("realisations", realisations)
    if bank is not None:
        if telescope is not None and telescope.uncertainty:
            raise InputError("a bank of noise is added as it is, so vary its cubes' levels in place of uncertainty")
        return NoiseBank(bank, suite.box, suite.redshifts, count, telescope)
    if telescope is not None:
        return DrawnNoise(telescope, suite.box, suite.redshifts, count or 1000, seed, suite_key(suite.theta))
    if count not in (None, 1):
        raise InputError(f"with no telescope and no noise, all {count} realisations would be the same")
    return NoiseBank(np.zeros((1, *suite.cubes.shape[1:]), np.float32), suite.box, suite.redshifts, 1)


@dataclass(frozen=True)
class _Chunk:
    """An independent piece of work: one block of simulations, at one redshift, for a run of realisations."""

    block: int
    simulations: Array
    redshift: int
    realisations: slice


@dataclass(frozen=True)
class _Job:
    suite: Suite
    measurer: Measurer
    telescope: Telescope | None
    noise: DrawnNoise | NoiseBank
    scored: bool  # if so, each redshift's share of the scores travels as one more statistic, the last

    @cached_property
    def measurers(self) -> list[Measurer]:
        """One for each redshift."""
        return list(map(self.measurer.behind, responses(self.telescope, self.suite.box, self.suite.redshifts)))

    def examples(self) -> dict[str, Array]:
        """A row of each of the table's arrays, for its shape and dtype, under its place in a file."""
        first = self.measure(_Chunk(0, np.zeros(1, int), 0, slice(0, 1)))
        places = [*map(statistic_path, range(len(self.measurer.statistics))), "scores"]
        arrays = self._over_redshifts([first] * len(self.suite.redshifts))
        return {place: values[0, 0] for place, values in zip(places, arrays, strict=False)}

    def blocks(self, threads: int) -> Generator[tuple[Array, list[Array]], None, None]:
        """Each block's simulations, and for each statistic their values (simulations, realisations, redshifts, ...)."""
        blocks, redshifts = self.noise.blocks(len(self.suite)), range(len(self.suite.redshifts))
        # A small job is cut along the realisations too, so that the threads get equal shares.
        whole = len(blocks) * len(redshifts)
        cuts = threads // math.gcd(threads, whole) if whole < 8 * threads else 1
        runs = spans(self.noise.realisations, math.ceil(self.noise.realisations / cuts))
        chunks = [_Chunk(i, block, z, run) for i, block in enumerate(blocks) for z in redshifts for run in runs]
        with closing(map_chunks(self.measure, chunks, threads)) as results:
            for block in blocks:
                yield block, self._over_redshifts([join_runs([next(results) for _ in runs]) for _ in redshifts])

    def _over_redshifts(self, by_redshift: list[list[Array]]) -> list[Array]:
        arrays = [np.stack(parts, axis=2) for parts in zip(*by_redshift, strict=True)]
        if self.scored:
            arrays[-1] = arrays[-1].sum(axis=2).astype(np.float32)
        return arrays

    def measure(self, chunk: _Chunk) -> list[Array]:
        """For each statistic, (simulations, realisations, ...)."""
        signals, shared, parts = self._signals(chunk), chunk.realisations, []
        measurer, scorer = self.measurers[chunk.redshift], self._scorer(chunk)
        if isinstance(self.noise, DrawnNoise) and shared.start == 0:
            streams = self.noise.own(chunk.simulations, chunk.redshift)
            own = np.concatenate([stream(slice(0, 1)) for stream in streams])
            noised = signals + own
            if scorer:
                scorer.add_own(streams, own)
            parts.append([values[:, None] for values in measurer.of_cubes(noised)])
            shared = slice(1, shared.stop)
        if shared.stop > shared.start:
            draw: Any = self.noise.shared(chunk.block, chunk.redshift)
            parts.append(measurer.of_sums(signals, partial(scorer.draw_shared, draw) if scorer else draw, shared))
        results = join_runs(parts)
        for statistic, values in zip(self.measurer.statistics, results, strict=True):
            for simulation in chunk.simulations[~np.isfinite(values).reshape(len(values), -1).all(axis=1)]:
                raise InputError(f"statistic {statistic.name!r} is not finite for {self._name(simulation, chunk)}")
        return [*results, scorer.result()] if scorer else results

    def _signals(self, chunk: _Chunk) -> Array:
        cubes = float_array("cubes", self.suite.cubes[chunk.simulations, chunk.redshift])
        for simulation, cube in zip(chunk.simulations, cubes, strict=True):
            require_finite(self._name(simulation, chunk), cube)
        redshift = self.suite.redshifts[chunk.redshift]
        return centred(cubes, None if self.telescope is None else self.telescope.response(self.suite.box, redshift))

    def _scorer(self, chunk: _Chunk) -> Scorer | None:
        if not self.scored or self.suite.gradients is None or self.telescope is None:
            return None
        gradients = float_array("gradients", self.suite.gradients[chunk.simulations, :, chunk.redshift])
        for simulation, cubes in zip(chunk.simulations, gradients, strict=True):
            require_finite(f"the gradients of {self._name(simulation, chunk)}", cubes)
        return Scorer(gradients, self.telescope.response(self.suite.box, self.suite.redshifts[chunk.redshift]))

    def _name(self, simulation: int, chunk: _Chunk) -> str:
        return f"the cube of simulation {simulation} at z = {self.suite.redshifts[chunk.redshift]:g}"
