"""HDF5 files that say what they hold and which settings made them, and that appear only when whole."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from l21 import __version__
from l21.core.checks import InputError

FORMAT = 1
PathLike = str | os.PathLike[str]
Settings = dict[str, Any]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary name beside `path`, renamed to `path` if the block ends well and removed otherwise."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"cannot write {target}: it is a folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def create_record(path: PathLike, kind: str, settings: Mapping[str, Any]) -> Iterator[h5py.File]:
    """A new l21 file of this kind, to fill."""
    with replacing(path) as temporary, h5py.File(temporary, "w") as file:
        file.attrs.update(l21_kind=kind, l21_format=FORMAT, l21_version=__version__, settings=to_json(settings))
        yield file


def open_record(path: PathLike, kind: str | None = None) -> h5py.File:
    """An l21 file, open for reading, of this kind if one is given."""
    if not Path(path).exists():
        raise FileNotFoundError(f"no such file: {path}")
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise InputError(f"{path} cannot be read as HDF5; it may be truncated or of another format ({error})") from None
    found, version = record_kind(file), file.attrs.get("l21_format")
    if not found or version is None:
        problem = "is not an l21 file: it has no l21_kind and l21_format attributes"
    elif version > FORMAT:
        problem = f"has format {version}, newer than the format {FORMAT} that this l21 reads: upgrade l21"
    elif kind not in (None, found):
        problem = f"holds a {found}, but a {kind} is needed here"
    else:
        return file
    file.close()
    raise InputError(f"{path} {problem}")


def record_kind(file: h5py.File) -> str:
    """What a file holds: "suite", "table" and so on, or "" for a foreign file."""
    return str(np.asarray(file.attrs.get("l21_kind", "")).astype(str))


def read_settings(file: h5py.File) -> Settings:
    """The settings that made a file, under the name of each step."""
    return dict(json.loads(file.attrs.get("settings", "{}")))


def to_json(value: object, indent: int | None = None) -> str:
    """JSON that takes NumPy values and paths too."""
    return json.dumps(value, indent=indent, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)
