"""A set of simulations: their parameters, and a cube at each redshift."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from l21.core.checks import Array, InputError, finite_array, float_array, require_finite
from l21.core.prior import Prior, require_prior
from l21.core.room import require_room
from l21.core.splitting import simulation_indices, split_simulations
from l21.core.storage import PathLike, Settings, create_record, open_record, read_settings, to_json
from l21.core.stored_array import StoredArray, row_spans, take_rows
from l21.cubes.box import Box, require_box


class Suite:
    """`theta` (simulations, parameters) and `cubes` (simulations, redshifts, nx, ny, nz) in mK.

    `gradients` (simulations, parameters, redshifts, nx, ny, nz) are the cubes' derivatives in theta with all random
    numbers held fixed. From them `summarize` makes scores.
    """

    def __init__(
        self,
        theta: ArrayLike,
        cubes: ArrayLike | StoredArray,
        *,
        redshifts: ArrayLike,
        box: Box,
        prior: Prior,
        gradients: ArrayLike | StoredArray | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.prior = require_prior(prior)
        self.box = require_box(box)
        self.theta = prior.check_theta(theta)
        self.redshifts = check_redshifts(redshifts)
        self.cubes = cubes if isinstance(cubes, StoredArray) else float_array("cubes", cubes)
        self.settings = dict(settings or {})
        expected = (len(self.theta), len(self.redshifts), *box.cells)
        if self.cubes.shape != expected:
            raise InputError(
                f"cubes must have shape (simulations, redshifts, nx, ny, nz) = {expected}, got {self.cubes.shape}"
            )
        if isinstance(self.cubes, np.ndarray):
            require_finite("cubes (simulation, redshift, x, y, z)", self.cubes)
        self.gradients = None if gradients is None else self._checked_gradients(gradients)

    def __len__(self) -> int:
        return len(self.theta)

    def subset(self, simulations: Array | slice | list[int]) -> "Suite":
        """The suite of these simulations."""
        rows = simulation_indices(len(self), simulations)
        gradients = None if self.gradients is None else take_rows(self.gradients, rows)
        return Suite(self.theta[rows], take_rows(self.cubes, rows), gradients=gradients, **self._frame())

    def split(self, test: float = 0.1, seed: int | None = None) -> tuple["Suite", "Suite"]:
        """(rest, test). `test` is a share, or a whole number of simulations."""
        rest, held_out = split_simulations(len(self), test, seed)
        return self.subset(rest), self.subset(held_out)

    def save(self, path: PathLike) -> None:
        """Write the suite as one HDF5 file."""
        arrays = [self.cubes] if self.gradients is None else [self.cubes, self.gradients]
        batches = ((self.theta[span], *(array[span] for array in arrays)) for span in row_spans(arrays[-1]))
        gradients = 0 if self.gradients is None else self.theta.shape[1]
        collect_suite(batches, len(self), out=path, dtype=self.cubes.dtype, gradients=gradients, **self._frame())

    @classmethod
    def load(cls, path: PathLike) -> "Suite":
        """The suite in a file. Its cubes and gradients stay there until they are indexed."""
        file = open_record(path, "suite")
        cubes, box = file["cubes"], file["box"].attrs
        unit = str(np.asarray(cubes.attrs.get("unit", "mK")).astype(str))
        if unit != "mK":
            raise InputError(f"the cubes in {path} must be in mK, got {unit!r}")
        return cls(
            file["theta"][:],
            StoredArray(cubes),
            redshifts=file["redshifts"][:],
            box=Box(box["size"], cubes.shape[2:], h=box["h"], omega_m=box["omega_m"]),
            prior=Prior.read(file),
            gradients=StoredArray(file["gradients"]) if "gradients" in file else None,
            settings=read_settings(file),
        )

    def __repr__(self) -> str:
        extra = "" if self.gradients is None else " with gradients"
        return f"<Suite of {len(self)} simulations{extra} at z = {self.redshifts.tolist()} in {self.box}>"

    def _checked_gradients(self, given: ArrayLike | StoredArray) -> Array | StoredArray:
        gradients = given if isinstance(given, StoredArray) else float_array("gradients", given)
        expected = (*self.theta.shape, *self.cubes.shape[1:])
        if gradients.shape != expected:
            axes = "(simulations, parameters, redshifts, nx, ny, nz)"
            raise InputError(f"gradients must have shape {axes} = {expected}, got {gradients.shape}")
        if isinstance(gradients, np.ndarray):
            require_finite("gradients (simulation, parameter, redshift, x, y, z)", gradients)
        return gradients

    def _frame(self) -> dict[str, Any]:
        return {"redshifts": self.redshifts, "box": self.box, "prior": self.prior, "settings": self.settings}


def check_redshifts(redshifts: ArrayLike) -> Array:
    """`redshifts` as a float64 vector of positive values."""
    values = np.atleast_1d(finite_array("redshifts", redshifts))
    if values.ndim != 1 or not len(values) or values.min() <= 0:
        raise InputError(f"redshifts must be a list of positive numbers, got {values.tolist()}")
    return values


def collect_suite(
    batches: Iterable[tuple[Array, ...]],
    most: int,
    *,
    redshifts: Array,
    box: Box,
    prior: Prior | Callable[[Array], Prior],
    settings: Settings,
    out: PathLike | None = None,
    dtype: Any = np.float32,
    gradients: int = 0,
) -> Suite:
    """The suite of up to `most` simulations that arrive as (theta, cubes) batches, streamed to `out` if given.

    `prior` may be a function of the theta that arrived. `settings` are stored as they stand at the end.
    With `gradients`, the number of parameters, each batch has its gradients as a third part.
    """
    shapes = {"cubes": (most, len(redshifts), *box.cells)}
    if gradients:
        shapes["gradients"] = (most, gradients, len(redshifts), *box.cells)
    size = sum(map(math.prod, shapes.values())) * np.dtype(dtype).itemsize
    require_room("the suite", size, out, remedy="" if out else "give out=")
    thetas, count = [], 0
    with ExitStack() as stack:
        if out is None:
            arrays: dict[str, Any] = {name: np.empty(shape, dtype) for name, shape in shapes.items()}
        else:
            file = stack.enter_context(create_record(out, "suite", settings))
            arrays = {
                name: file.create_dataset(name, shape, dtype, chunks=(1,) * len(shape[:-3]) + box.cells, maxshape=shape)
                for name, shape in shapes.items()
            }
        for batch_theta, *parts in batches:
            for array, part in zip(arrays.values(), parts, strict=True):
                array[count : count + len(batch_theta)] = part
            count += len(batch_theta)
            thetas.append(np.array(batch_theta, float))
        if count == 0:
            raise InputError("there are no simulations to make a suite of")
        theta = np.concatenate(thetas)
        prior = prior if isinstance(prior, Prior) else prior(theta)
        if out is None:
            filled = {name: array[:count] for name, array in arrays.items()}
            return Suite(theta, **filled, redshifts=redshifts, box=box, prior=prior, settings=settings)
        for dataset in arrays.values():
            dataset.resize(count, axis=0)
        file["cubes"].attrs["unit"] = "mK"
        file["theta"], file["redshifts"] = theta, redshifts
        file.create_group("box").attrs.update(size=box.size, h=box.h, omega_m=box.omega_m)
        file.attrs["settings"] = to_json(settings)
        prior.write(file)
    return Suite.load(out)
