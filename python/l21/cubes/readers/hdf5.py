"""Any dataset of an HDF5 file. Attributes named `unit` and `redshift` are believed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from l21.core.checks import Array
from l21.cubes.readers.keywords import Keywords
from l21.cubes.readers.source import BadCubeError, BinaryArray, Source, pick_dataset, stated_number, stated_text


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(b"\x89HDF") or path.suffix.lower() in (".h5", ".hdf5")


def describe(path: Path, keywords: Keywords) -> Source:
    with open_hdf5(path) as file:
        dataset = find_dataset(path, file, keywords.dataset)
        places = [dataset.attrs, dataset.parent.attrs, file.attrs]
        unit = _attribute(places, ("unit", "units", "bunit"))
        redshift = _attribute(places, ("redshift",))
        return Source(path, lazy_array(dataset), unit=stated_text(unit), redshift=stated_number(redshift))


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """The file, open for reading. HDF5's own message about a truncated one has both sizes."""
    try:
        with h5py.File(path, "r") as file:
            yield file
    except OSError as error:
        raise BadCubeError(f"{path} cannot be read as HDF5: {error}") from None


def find_dataset(path: Path, file: h5py.File, wanted: object) -> h5py.Dataset:
    """The dataset that the user named, or the only cube in the file."""
    if wanted is not None and isinstance(dataset := file.get(str(wanted)), h5py.Dataset):
        return dataset
    shapes: dict[str, tuple[int, ...]] = {}
    file.visititems(lambda name, entry: shapes.update({name: getattr(entry, "shape", None) or ()}))
    return file[pick_dataset(path, shapes, wanted)]


def lazy_array(dataset: h5py.Dataset) -> Any:
    """A dataset that outlives its open file. Contiguous ones bypass HDF5, which reads on one thread at a time."""
    offset = dataset.id.get_offset()
    if offset is None or dataset.dtype.kind != "f" or not dataset.id.get_storage_size():
        return _Dataset(dataset)
    return BinaryArray(Path(dataset.file.filename), dataset.dtype, dataset.shape, offset)


class _Dataset:
    def __init__(self, dataset: h5py.Dataset) -> None:
        self.path = Path(dataset.file.filename)  # a link may lead to another file
        self.name, self.shape, self.dtype = dataset.name, dataset.shape or (), dataset.dtype

    def __getitem__(self, index: tuple[int | slice, ...]) -> Array:
        with open_hdf5(self.path) as file:
            return file[self.name][index]


def _attribute(places: list[h5py.AttributeManager], names: tuple[str, ...]) -> Any:
    return next((place[key] for place in places for key in place if key.lower() in names), None)
