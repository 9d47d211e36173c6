"""The names of a table's features, and the groups that they fall into."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from l21.core.checks import Array, InputError

Shapes = Mapping[str, tuple[int, ...]]
Groups = str | Sequence[int] | Sequence[str] | Array | None


def feature_names(shapes: Shapes) -> list[str]:
    """A name such as "power[0, 2]" for each feature, in the order of `Table.features`."""
    return [f"{name}{list(index)}" for name, shape in shapes.items() for index in np.ndindex(shape)]


def group_labels(shapes: Shapes, groups: Groups) -> Array:
    """(features,): the number of each feature's group."""
    count = sum(math.prod(shape) for shape in shapes.values())
    if groups is None:
        return np.zeros(count, int)
    if isinstance(groups, str) and groups == "redshifts":
        if len({shape[0] for shape in shapes.values()}) > 1:
            raise InputError(f"groups='redshifts' needs statistics whose first axes agree, got shapes {dict(shapes)}")
        return np.concatenate([np.indices(shape)[0].ravel() for shape in shapes.values()])
    if np.shape(groups) != (count,):
        raise InputError(f"groups must be 'redshifts' or one label for each of {count} features, got {groups!r}")
    return np.unique(groups, return_inverse=True)[1]
