"""NumPy's .npz files. Entries named `unit` and `redshift` are believed."""

import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from l21.cubes.readers.keywords import Keywords
from l21.cubes.readers.npy import locate_array, read_header
from l21.cubes.readers.source import BadCubeError, Source, pick_dataset, stated_number, stated_text


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04") or path.suffix.lower() == ".npz"


def describe(path: Path, keywords: Keywords) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
            shapes = {name: read_header(path, archive.open(info))[0] for name, info in members.items()}
            info = members[pick_dataset(path, shapes, keywords.dataset)]
            facts = {
                name: np.lib.format.read_array(archive.open(members[name]))
                for name in ("unit", "units", "redshift")
                if name in members
            }
            if info.compress_type == zipfile.ZIP_STORED:
                source = Source(path, *locate_array(path, archive.open(info), _data_offset(path, info)))
            else:
                source = Source(path, np.lib.format.read_array(archive.open(info)))
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BadCubeError(f"{path} is truncated or damaged: it has {path.stat().st_size} bytes ({error})") from None
    source.unit = stated_text(facts.get("unit", facts.get("units")))
    source.redshift = stated_number(facts.get("redshift"))
    return source


def _data_offset(path: Path, info: zipfile.ZipInfo) -> int:
    """Where a member starts: after 30 bytes of header, which end with the lengths of two more fields."""
    with path.open("rb") as file:
        file.seek(info.header_offset + 26)
        return info.header_offset + 30 + sum(struct.unpack("<2H", file.read(4)))
