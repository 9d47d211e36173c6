"""Draws from the posteriors of one or more observations."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError, finite_array, real_array
from l21.core.prior import Prior, require_prior
from l21.core.storage import PathLike, Settings, create_record, open_record, read_settings

# The optional arrays, each with a row for every observation.
_OPTIONAL = ("x", "ess", "rhat", "converged", "log_evidence", "member_log_evidence", "outside", "log_prob")


@dataclass(eq=False, repr=False)
class Posterior:
    """`samples` (observations, draws, parameters), and what is known of their quality.

    `ess` and `rhat` are those of each observation's worst parameter. `member_log_evidence` is (observations, members),
    and `log_evidence` the log of the members' mean evidence. `outside` marks observations unlike the training set.
    """

    samples: Array
    prior: Prior
    x: Array | None = None
    ess: Array | None = None
    rhat: Array | None = None
    converged: Array | None = None
    log_evidence: Array | None = None
    member_log_evidence: Array | None = None
    outside: Array | None = None
    settings: Settings = field(default_factory=dict)
    log_prob: Array | None = None

    def __post_init__(self) -> None:
        parameters = len(require_prior(self.prior).names)
        self.samples = finite_array("samples", self.samples)
        if self.samples.ndim != 3 or self.samples.shape[2] != parameters or not self.samples.size:
            raise InputError(f"samples must have shape (observations, draws, {parameters}), got {self.samples.shape}")
        for name, given in self._arrays().items():
            values = real_array(name, given)
            if values.shape[:1] != (len(self),):
                raise InputError(f"{name} must have a row for each of {len(self)} observations, got {values.shape}")
            setattr(self, name, values)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, observations: int | slice | Sequence[int] | Array) -> "Posterior":
        """The posterior of these observations alone."""
        rows = np.atleast_1d(np.arange(len(self))[observations])
        arrays: dict[str, Any] = {name: values[rows] for name, values in self._arrays().items()}
        return replace(self, samples=self.samples[rows], **arrays)

    @property
    def names(self) -> list[str]:
        """The parameters, in the order of the last axis of `samples`."""
        return self.prior.names

    @classmethod
    def concatenate(cls, parts: Sequence["Posterior"]) -> "Posterior":
        """The observations of all the parts, with the arrays that every part has and the settings of the first."""
        if not parts:
            raise InputError("there must be at least one posterior to concatenate")
        if any(part.prior != parts[0].prior or part.samples.shape[1:] != parts[0].samples.shape[1:] for part in parts):
            raise InputError("posteriors to concatenate must have the same prior and the same number of draws")
        arrays: dict[str, Any] = {}
        for name in ("samples", *_OPTIONAL):
            values = [getattr(part, name) for part in parts]
            if all(value is not None and value.shape[1:] == values[0].shape[1:] for value in values):
                arrays[name] = np.concatenate(values)
        return cls(prior=parts[0].prior, settings=parts[0].settings, **arrays)

    def save(self, path: PathLike) -> None:
        """Write the posterior as one HDF5 file."""
        with create_record(path, "posterior", self.settings) as file:
            self.write(file)

    @classmethod
    def load(cls, path: PathLike) -> "Posterior":
        """The posterior in a file."""
        with open_record(path, "posterior") as file:
            return cls.read(file)

    def write(self, group: Any) -> None:
        """Store the draws, the prior and the diagnostics in an HDF5 group."""
        self.prior.write(group)
        for name, values in {"samples": self.samples, **self._arrays()}.items():
            group[name] = values

    @classmethod
    def read(cls, group: Any) -> "Posterior":
        """The posterior that `write` stored, with the group's settings."""
        arrays = {name: group[name][:] for name in _OPTIONAL if name in group}
        return cls(group["samples"][:], Prior.read(group), settings=read_settings(group), **arrays)

    def __repr__(self) -> str:
        return f"<Posterior of {len(self)} observations x {self.samples.shape[1]} draws: {', '.join(self.names)}>"

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None}
