"""A run's folder. It remembers what made each file, so that a second run redoes only what has changed."""

import fcntl
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from l21 import __version__
from l21.core.checks import InputError
from l21.core.storage import PathLike, replacing, to_json
from l21.core.streams import fingerprint

_LEDGER, _REPORT = ".l21-stages.json", "report"


class Workspace:
    """Never replaces a file that it did not write, or that has changed since, unless told to."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder, self._overwrite = folder, overwrite
        ledger = folder / _LEDGER
        self._made = json.loads(ledger.read_text(encoding="utf-8")) if ledger.exists() else {}

    @classmethod
    @contextmanager
    def open(cls, folder: PathLike, overwrite: bool) -> Iterator["Workspace"]:
        """The folder, locked against other runs."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".l21-lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another l21 run is working in {folder}") from None
            yield cls(folder, overwrite)

    def require_free(self, *names: str) -> None:
        """Refuse now the names that `stage` would refuse later."""
        for name in names:
            path, entry = self.folder / name, self._made.get(name)
            if path.exists() and not self._overwrite and (entry is None or entry["stamp"] not in (None, stamp(path))):
                raise InputError(f"{path} is not as an l21 run left it: choose another folder, or give --overwrite")

    def is_current(self, name: str, recipe: object) -> bool:
        """Whether the file is there, made from this recipe."""
        path = self.folder / name
        return path.exists() and self._made.get(name) == {"recipe": _digest(recipe), "stamp": stamp(path)}

    def stage(self, name: str, recipe: object, make: Callable[[Path], object]) -> Path:
        """The file, which `make` writes unless it is current. `recipe` is plain data: all that it depends on."""
        path = self.folder / name
        if not self.is_current(name, recipe):
            self.require_free(name)
            for leftover in self.folder.iterdir():  # of a run that was killed
                if leftover.name.startswith(f".{name}.") and leftover.suffix == ".partial":
                    leftover.unlink()
            self._record(name, None, None)
            make(path)
            self._record(name, _digest(recipe), stamp(path))
        return path

    def adopt(self, files: list[Path]) -> None:
        """Move the finished files of a report in, and remove an earlier report's figures that this one lacks."""
        names = [file.name for file in files]
        self.require_free(*names)
        for name, entry in self._made.items():
            path = self.folder / name
            if name not in names and path.exists() and entry == {"recipe": _REPORT, "stamp": stamp(path)}:
                path.unlink()
        for file in files:
            self._record(file.name, None, None)
            self._record(file.name, _REPORT, stamp(file.replace(self.folder / file.name)))

    def _record(self, name: str, recipe: str | None, state: list[int] | None) -> None:
        self._made[name] = {"recipe": recipe, "stamp": state}
        with replacing(self.folder / _LEDGER) as temporary:
            temporary.write_text(to_json(self._made, indent=1), encoding="utf-8")


def stamp(path: Path) -> list[int]:
    """What changes when a file does."""
    state = path.stat()
    return [state.st_size, state.st_mtime_ns]


def _digest(recipe: object) -> str:
    return f"{fingerprint(to_json([__version__, recipe]).encode()):032x}"
