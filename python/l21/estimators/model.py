"""A trained likelihood: an ensemble of networks, and the posteriors that it gives."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from l21.core.checks import Array, finite_array
from l21.core.prior import Prior
from l21.core.storage import PathLike, Settings, create_record, open_record, read_settings, to_json
from l21.estimators.scaling import Scaling


@dataclass(eq=False, repr=False)
class Model:
    """What `train` returns. `history` has, for each member, arrays "step", "training" and "validation"."""

    prior: Prior
    shapes: dict[str, tuple[int, ...]]
    scaling: Scaling
    members: list[dict[str, Array]]
    history: list[dict[str, Array]]
    settings: Settings

    @property
    def statistics(self) -> list[str]:
        return list(self.shapes)

    def _member(self, w: dict[str, Array], y: Array, jacobian: Array, theta: Array, cases: Array) -> Array:
        h = ((theta - w["centre"]) / w["spread"]).astype(np.float32)
        for i in "01":
            h = np.tanh(h @ w["w" + i] + w["b" + i])
        mean, scale = np.split(h @ w["w2"] + w["b2"], 2, axis=-1)
        z = (y[cases, None] - mean * w["size"]) * np.exp(scale)
        return scale.sum(-1) - 0.5 * (z * z + math.log(2 * math.pi)).sum(-1) + jacobian[cases, None]

    def likelihoods(self, x: ArrayLike) -> list[Callable[[Array, Array], Array]]:
        """For each member, f(theta (cases, points, parameters), cases) -> (cases, points) log-likelihoods."""
        x = np.atleast_2d(finite_array("x", x))
        return [partial(self._member, w, self.scaling(x), self.scaling.log_jacobian(x)) for w in self.members]

    def _each(self, theta: ArrayLike, x: ArrayLike) -> Array:
        theta = np.atleast_2d(theta)
        return np.stack([f(theta[:, None], np.arange(len(theta)))[:, 0] for f in self.likelihoods(x)], axis=-1)

    def log_likelihood(self, theta: ArrayLike, x: ArrayLike) -> Array:
        """log p(x | theta) row by row, in physical units."""
        return np.logaddexp.reduce(self._each(theta, x), axis=-1) - math.log(len(self.members))

    def log_posterior(self, theta: ArrayLike, posterior: Any) -> Array:
        """(observations,): the normalised log density of a posterior from `infer`, at one theta an observation."""
        each = self._each(theta, posterior.x) - posterior.member_log_evidence
        return np.logaddexp.reduce(each, axis=-1) - math.log(len(self.members)) + self.prior.log_prob(theta)

    def infer(
        self, x: ArrayLike, draws: int = 4000, seed: int | None = None, threads: int | None = None, preset: Any = None
    ) -> Any:
        """The posterior of each observation."""
        from l21.sampling.sampler import sample_batch

        x = np.atleast_2d(finite_array("x", x))
        posterior = sample_batch(
            self.likelihoods(x), self.prior, len(x), draws=draws, seed=seed, threads=threads, preset=preset
        )
        return replace(posterior, x=x, outside=np.zeros(len(x), bool), settings=self.settings | posterior.settings)

    def save(self, path: PathLike) -> None:
        """Write the model as one HDF5 file."""
        with create_record(path, "model", self.settings) as file:
            self.prior.write(file)
            file.attrs["shapes"] = to_json(self.shapes)
            file.create_group("scaling").update(asdict(self.scaling))
            for index, (member, history) in enumerate(zip(self.members, self.history, strict=True)):
                file.create_group(f"members/{index}").update(member)
                file.create_group(f"history/{index}").update(history)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """The model in a file."""
        with open_record(path, "model") as file:

            def read(name: str) -> dict[str, Array]:
                return {key: value[()] for key, value in file[name].items()}

            count = range(len(file["members"]))
            return cls(
                Prior.read(file),
                {name: tuple(shape) for name, shape in json.loads(file.attrs["shapes"]).items()},
                Scaling(**read("scaling")),
                [read(f"members/{i}") for i in count],
                [read(f"history/{i}") for i in count],
                read_settings(file),
            )
