"""From physical units to the numbers that a network sees, with the Jacobian."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from l21.core.checks import Array, InputError
from l21.estimators.features import Shapes

_FARTHEST = 1e15  # keeps the square of an absurd observation inside float32


@dataclass(frozen=True)
class Scaling:
    """An invertible map of the features, in four steps. All but `kept` and `whitening` have an entry a feature.

    1. Each feature is divided by the feature `unit` to the power `exponent`, which makes ratios of moments.
    2. Where `floor` is positive it goes through a logarithm that turns linear below the floor, so 0 stays finite.
    3. `centre` and `spread` standardise it, and past `reach` it grows only logarithmically, which tames outliers.
    4. The features in `kept` are multiplied by `whitening`.
    """

    unit: Array
    exponent: Array
    floor: Array
    centre: Array
    spread: Array
    reach: Array
    kept: Array
    whitening: Array

    def __call__(self, x: Array) -> Array:
        """float32 (..., kept) from (..., features)."""
        y = self.standardised(x)[..., self.kept]
        return np.clip(y @ self.whitening, -_FARTHEST, _FARTHEST).astype(np.float32)

    def standardised(self, x: Array) -> Array:
        """The first three steps."""
        y = (self.warped(x) - self.centre) / self.spread
        far = np.abs(y) > self.reach
        reach = np.broadcast_to(self.reach, y.shape)[far]
        y[far] = np.copysign(reach + np.log1p(np.abs(y[far]) - reach), y[far])
        return y

    def warped(self, x: Array) -> Array:
        """The first two steps."""
        y = np.array(x, np.float64)
        ratio, logged = self.exponent > 0, self.floor > 0
        y[..., ratio] *= np.exp(-self._log_units(y))
        size = np.abs(y[..., logged]) + self.floor[logged]
        y[..., logged] = np.copysign(np.log(size) - np.log(self.floor[logged]), y[..., logged])
        return y

    def log_jacobian(self, x: Array) -> Array:
        """(...): what to add to a log density of scaled features to have it in physical units."""
        x = np.asarray(x, np.float64)
        ratio, logged = self.exponent > 0, self.floor > 0
        # A ratio depends only on itself and on an earlier feature, so the Jacobian is triangular.
        slopes = -np.log1p(np.maximum(np.abs(self.warped(x) - self.centre) / self.spread - self.reach, 0))
        slopes[..., ratio] -= self._log_units(x)
        slopes[..., logged] -= np.log(np.abs(x[..., logged]) + self.floor[logged])
        return (slopes - np.log(self.spread))[..., self.kept].sum(axis=-1) + np.linalg.slogdet(self.whitening)[1]

    def _log_units(self, x: Array) -> Array:
        ratio = self.exponent > 0
        unit = self.unit[ratio]
        return self.exponent[ratio] * np.log(np.abs(x[..., unit]) + self.floor[unit])


def fit_scaling(theta: Array, x: Array, shapes: Shapes, kinds: Mapping[str, str], groups: Array) -> Scaling:
    """The scaling for training rows x (simulations, realisations, features) at standardised theta."""
    rows = x.reshape(-1, x.shape[-1]).astype(np.float64)
    scaling = _identity(rows.shape[1])
    for name, columns in _columns(shapes).items():
        if kinds[name] == "log":
            scaling.floor[columns] = _floors(rows[:, columns.ravel()]).reshape(columns.shape)
        elif kinds[name] in ("ratios", "moments"):
            scaling.floor[columns[:, 0]] = _floors(rows[:, columns[:, 0]])
            scaling.unit[columns] = columns[:, :1]
            scaling.exponent[columns[:, 1:]] = 1 if kinds[name] == "ratios" else np.arange(3, columns.shape[1] + 2) / 2
    warped = scaling.warped(rows)
    low, centre, high = np.quantile(warped, [0.02, 0.5, 0.98], axis=0)
    spread = np.where(high > low, high - low, np.ptp(warped, axis=0)) / 4
    varies = (spread > 1e-14 * np.abs(centre)) & (np.ptp(rows, axis=0) > 0)
    spread = np.where(varies, spread, np.maximum(1e-6 * np.abs(centre), 1e-30))
    reach = np.maximum(high - centre, centre - low) / spread + 2
    scaling = replace(scaling, centre=centre, spread=spread, reach=reach, kept=np.flatnonzero(varies))
    _require_some(scaling.kept)
    y = scaling.standardised(x)[..., scaling.kept]
    return replace(scaling, whitening=_whitening(theta, y, groups[scaling.kept]))


def _identity(count: int) -> Scaling:
    every = np.arange(count)
    exponent, floor, centre = np.zeros((3, count))
    return Scaling(every.copy(), exponent, floor, centre, np.ones(count), np.full(count, np.inf), every, np.eye(count))


def _columns(shapes: Shapes) -> dict[str, Array]:
    """Each statistic's places among the features, as (runs, last axis)."""
    columns, start = {}, 0
    for name, shape in shapes.items():
        columns[name] = start + np.arange(math.prod(shape)).reshape(-1, shape[-1])
        start += math.prod(shape)
    return columns


def _floors(rows: Array) -> Array:
    """For each column, a size below nearly all of its values that are not zero."""
    sizes = [np.abs(column[column != 0]) for column in rows.T]
    return np.array([max(0.1 * np.quantile(s, 0.02), 1e-6 * np.median(s)) if len(s) else 1.0 for s in sizes])


def _require_some(kept: Array) -> None:
    if not len(kept):
        raise InputError("every feature is constant, so there is nothing to learn from")


def _whitening(theta: Array, y: Array, groups: Array) -> Array:
    """The symmetric matrix that gives unit covariance to the scatter at fixed theta, group by group."""
    if y.shape[1] > 1:
        scatter = (y[:, 1:] - y[:, :-1]).reshape(-1, y.shape[-1])
    else:
        design = np.column_stack([np.ones(len(theta)), theta, theta**2])
        scatter = y[:, 0] - design @ np.linalg.lstsq(design, y[:, 0])[0]
        scatter *= 2**0.5
    covariance = scatter.T @ scatter / (2 * len(scatter)) + 1e-6 * np.eye(y.shape[-1])
    covariance *= groups[:, None] == groups
    size = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(size, size))
    return (vectors / np.sqrt(values + 1e-4)) @ vectors.T / size[:, None] * (groups[:, None] == groups)
