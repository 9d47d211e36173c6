"""The layers of a mixture network: one description, which Keras trains and the C++ kernel runs.

A trunk maps theta to a hidden state, and five heads map that to the density. For each component and group of features,

    u = scales * (y - means),    z_i = diagonal_i * (u_i + sum over j < i of couplings_ij u_j),

and z is a unit normal, or a Student-t. The matrix from y - means to z is the Cholesky factor of the precision.
"""

import math
from dataclasses import dataclass, field

PARTS = ("trunk", "weights", "means", "scales", "diagonal", "couplings")
ACTIVATIONS = ("linear", "tanh", "silu", "residual_silu", "exp", "sigmoid")
LARGEST_LOG_SCALE = 8.0

_DEPTH = 6
_FREEDOM = 8.0  # while training, where heavy tails keep a few odd simulations from bending the fit
_MOST_COUPLING_WEIGHTS = 100_000


@dataclass(frozen=True)
class Layer:
    """activation(gain * (input @ matrix + bias)). With no inputs it is a constant.

    The first weights have a spread of `start` / sqrt(inputs), and `decay` multiplies the schedule's weight decay.
    """

    part: str
    inputs: int
    outputs: int
    activation: str = "linear"
    gain: float = 1.0
    start: float = 1.0
    decay: float = 1.0


@dataclass(frozen=True)
class Architecture:
    """`layers` are in the order of PARTS, and the features are in groups of `group_sizes`, one after another.

    Infinite degrees of `freedom` make Gaussians. The paper's network has `scales_rows` false, which means
    z_i = diagonal_i u_i + sum over j < i of couplings_ij u_j.
    """

    name: str
    layers: tuple[Layer, ...]
    group_sizes: tuple[int, ...]
    components: int
    freedom: float
    scales_rows: bool = True
    stiffness: float = field(default=1.0, compare=False)  # raises the weight decay, and needs no new compiling

    @property
    def features(self) -> int:
        return sum(self.group_sizes)


def simple(parameters: int, group_sizes: tuple[int, ...], simulations: int) -> Architecture:
    """One Student-t whose couplings, which whiten the features, are the same at every theta."""
    trunk = _trunk(parameters, simulations)
    layers = [*trunk, Layer("weights", 0, len(group_sizes)), *_heads(trunk[-1].outputs, sum(group_sizes))]
    return Architecture("simple", tuple(layers), group_sizes, 1, _FREEDOM)


def full(parameters: int, group_sizes: tuple[int, ...], simulations: int, components: int) -> Architecture:
    """A mixture in which everything depends on theta. The couplings pass through a narrow layer, to be cheap."""
    trunk, features = _trunk(parameters, simulations), sum(group_sizes)
    width = trunk[-1].outputs
    couplings = components * features**2
    rank = min(width // 2, _MOST_COUPLING_WEIGHTS // couplings)
    layers = [
        *trunk,
        Layer("weights", width, components * len(group_sizes), gain=0.3, start=0),
        *_heads(width, components * features),
    ]
    if rank and max(group_sizes) > 1:
        layers += [Layer("couplings", width, rank), Layer("couplings", rank, couplings, gain=0.05, start=0, decay=6)]
    return Architecture("full", tuple(layers), group_sizes, components, _FREEDOM)


def paper(parameters: int, group_sizes: tuple[int, ...], components: int) -> Architecture:
    """Figure 2 of Semelin et al.: three tanh layers, and one more at the start of each of four heads."""
    features = sum(group_sizes)

    def head(part: str, outputs: int, activation: str = "linear") -> list[Layer]:
        return [Layer(part, 64, 64, "tanh"), Layer(part, 64, components * outputs, activation, start=0.3)]

    layers = [
        *(Layer("trunk", inputs, 64, "tanh") for inputs in (parameters, 64, 64)),
        *head("weights", len(group_sizes)),
        *head("means", features, "sigmoid"),
        Layer("scales", 0, components * features, "exp", gain=0),
        *head("diagonal", features),
        *head("couplings", features**2),
    ]
    return Architecture("paper", tuple(layers), group_sizes, components, math.inf, scales_rows=False)


def _trunk(parameters: int, simulations: int) -> list[Layer]:
    # On a few hundred simulations, deep, narrow and with no short cuts interpolates best.
    width = max(32 if simulations < 4000 else 48, 16 * math.ceil(parameters / 8))
    hidden = Layer("trunk", width, width, "silu" if simulations < 1000 else "residual_silu")
    return [Layer("trunk", parameters, width, "silu"), *[hidden] * (_DEPTH - 1)]


def _heads(width: int, outputs: int) -> list[Layer]:
    return [
        Layer("means", width, outputs, gain=1.7, start=0.01),
        Layer("scales", width, outputs, "exp", gain=0.3, start=0, decay=10),
        Layer("diagonal", width, outputs, "exp", gain=0.3, start=0, decay=10),
    ]
