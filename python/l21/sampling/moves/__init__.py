"""Moves. Each is a task `move(ensemble, steps)` that returns the path (steps, members, count, parameters + 2)."""

from l21.sampling.moves.differential import differential
from l21.sampling.moves.fitted import fitted
from l21.sampling.moves.stretch import stretch

MOVES = {"fitted": fitted, "differential": differential, "stretch": stretch}
