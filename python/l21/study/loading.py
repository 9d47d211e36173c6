"""Opening any of l21's files."""

import importlib
from typing import Any

from l21.core.checks import InputError, choose
from l21.core.storage import PathLike, open_record, record_kind

# Named, not imported, so that opening a suite does not load the networks.
_CLASSES = {
    "suite": "l21.cubes.suite:Suite",
    "table": "l21.core.table:Table",
    "model": "l21.estimators.model:Model",
    "compressor": "l21.estimators.compressor:Compressor",
    "posterior": "l21.sampling.posterior:Posterior",
    "evaluation": "l21.diagnostics.evaluation:Evaluation",
}


def load(path: PathLike, kind: str | None = None) -> Any:
    """The Suite, Table, Model, Posterior or other record that `save` wrote to `path`. With `kind`, no other."""
    with open_record(path, kind) as file:
        kind = record_kind(file)
    module, name = choose("kind of file", kind, _CLASSES).split(":")
    try:
        return getattr(importlib.import_module(module), name).load(path)
    except KeyError as error:
        raise InputError(f"{path} is not a whole {kind} file: {error.args[0]}") from None
