"""The training loop: compiled rounds of steps, with validation and early stopping between them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from l21.core.checks import Array
from l21.core.chunks import run_chunks
from l21.estimators.architecture import Architecture
from l21.estimators.backend import ops, tf
from l21.estimators.mixture import MixtureDensity, decay_rates, export, first_weights
from l21.estimators.network import Network
from l21.estimators.optimisers import OPTIMISERS
from l21.estimators.rows import Batches, Rows, Window
from l21.estimators.schedule import Schedule
from l21.estimators.tails import fit_tails


class Fit:
    """One network in training. `network` has the weights that did best on its validation simulations."""

    def __init__(
        self, architecture: Architecture, schedule: Schedule, rows: Rows, fold: Array, generator: np.random.Generator
    ) -> None:
        self.architecture, self.schedule, self._rows = architecture, schedule, rows
        self.validation = rows.sample(fold)
        self._batches = Batches(rows, fold, schedule, generator)
        self._optimiser = OPTIMISERS[schedule.optimiser]
        self._matrices = self._best_matrices = first_weights(architecture, rows.scatter, generator)
        self._states = [self._optimiser.start(matrix) for matrix in self._matrices]
        self._decays = [schedule.decay * rate for rate in decay_rates(architecture)]
        self._run = _compiled_round(architecture, schedule.optimiser)
        self._round, self._best_round, self._pace = 0, 0, 1
        self._best_loss = math.inf
        self._log: list[tuple[int, float, float]] = []
        self.network = self._export(self._matrices)

    @property
    def done(self) -> bool:
        return self._round >= self.schedule.rounds

    @property
    def history(self) -> dict[str, Array]:
        """The losses after each round, in nats a row in physical units."""
        step, training, validation = map(np.array, zip(*self._log, strict=True))
        return {"step": step, "training": training - self._rows.offset, "validation": validation - self._rows.offset}

    def advance(self, window: Window) -> None:
        """Train for one round on these rows."""
        schedule = self.schedule
        taken = len(self._log) * schedule.round_steps
        steps = np.arange(taken + 1, taken + 1 + schedule.round_steps, dtype=np.float32)
        rates = schedule.rates(self._round).astype(np.float32)
        with tf.device("CPU"):  # Networks this small gain nothing from a GPU, and would lose their repeatability.
            matrices, states, training = self._run(
                self._matrices, self._states, self._decays, *self._batches.draw(window), steps, rates
            )
        self._matrices = [np.asarray(matrix) for matrix in matrices]
        self._round += self._pace
        validation = math.nan
        if all(np.isfinite(matrix).all() for matrix in self._matrices):
            self._states = [self._optimiser.refresh(state) for state in states]
            network = self._export(self._matrices)
            validation = -network.of_rows(*self.validation).mean()
            if validation < self._best_loss:
                self.network, self._best_matrices = network, self._matrices
                self._best_loss, self._best_round = validation, len(self._log)
        self._log.append((int(steps[-1]), float(training), validation))
        if math.isnan(validation) or self._overfits():
            self._finish_early()

    def finish(self) -> None:
        """Correct the best network's tails and width, which training rows flatter."""
        if math.isinf(self._best_loss):
            raise FloatingPointError("training diverged from the start: look for absurd values in the table")
        self.network = fit_tails(self.network, *self.validation)

    def _overfits(self) -> bool:
        """Whether, for a third of the schedule, only the training loss has improved."""
        waited = len(self._log) - 1 - self._best_round
        improved = self._log[-1][1] < self._log[self._best_round][1]
        return self.schedule.anneals and self._pace == 1 and waited > max(self.schedule.rounds / 3, 4) and improved

    def _finish_early(self) -> None:
        """Go back to the best weights, and run through the falling rates that are left in a few rounds."""
        self._matrices = self._best_matrices
        self._states = [self._optimiser.start(matrix) for matrix in self._matrices]
        self._round = max(self._round, 3 * self.schedule.rounds // 4)
        self._pace = max(2, self.schedule.rounds // 16)

    def _export(self, matrices: list[Array]) -> Network:
        return export(self.architecture, matrices, self._rows.centre, self._rows.spread)


def run_fits(fits: Sequence[Fit], rows: Rows, threads: int | None, on_round: Callable[[int], object]) -> None:
    """Train the networks side by side, so that a table on disk is read once for all of them."""
    for window in rows.windows(fits[0].schedule.rounds, threads):
        run_chunks(functools.partial(Fit.advance, window=window), [fit for fit in fits if not fit.done], threads)
        on_round(len(fits))
    run_chunks(Fit.finish, fits, threads)


@functools.lru_cache(maxsize=16)
def _compiled_round(architecture: Architecture, optimiser_name: str) -> Callable[..., Any]:
    """A round of steps as one XLA program. It is kept, since compiling takes longer than a small training."""
    density, optimiser = MixtureDensity(architecture), OPTIMISERS[optimiser_name]

    def run(matrices: Any, states: Any, decays: Any, theta: Any, y: Any, steps: Any, rates: Any) -> Any:
        def step(i: Any, matrices: Any, states: Any, total: Any) -> Any:
            loss = -ops.mean(density.stateless_call(matrices, [], theta[i], y[i])[0])
            gradients = tf.gradients(loss, matrices, unconnected_gradients="zero")
            moves = [optimiser.direction(*pair, steps[i]) for pair in zip(gradients, states, strict=True)]
            matrices = [
                matrix - rates[i] * (direction + decay * matrix)
                for matrix, (direction, _), decay in zip(matrices, moves, decays, strict=True)
            ]
            return i + 1, matrices, [state for _, state in moves], total + loss

        _, matrices, states, total = tf.while_loop(lambda i, *_: i < steps.shape[0], step, (0, matrices, states, 0.0))
        return matrices, states, total / steps.shape[0]

    return tf.function(run, jit_compile=True, autograph=False)
