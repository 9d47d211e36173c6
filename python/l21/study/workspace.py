"""A run's folder. It remembers what made each file, so that a second run redoes only what has changed."""

import fcntl
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from l21.core.checks import InputError
from l21.core.storage import PathLike, replacing, to_json
from l21.core.streams import fingerprint

_LEDGER, _REPORT, _DRAFT = ".l21-stages.json", "report", ".l21-draft"


class Workspace:
    """Never replaces a file that it did not write, or that has changed since, unless told to."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder, self._overwrite = folder, overwrite
        ledger = folder / _LEDGER
        self._made = json.loads(ledger.read_text(encoding="utf-8")) if ledger.exists() else {}
        self._wanted: set[str] = set()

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
            for leftover in folder.glob(f"*{_DRAFT}*"):  # of a run that was killed
                leftover.unlink()
            yield cls(folder, overwrite)

    def require_free(self, *names: str) -> None:
        """Refuse now the names that `stage` would refuse later."""
        for name in names:
            if (self.folder / name).exists() and not self._overwrite and not self._is_ours(name):
                raise InputError(
                    f"{self.folder / name} is not as an l21 run left it: choose another folder, or give --overwrite"
                )

    def is_current(self, name: str, recipe: object) -> bool:
        """Whether the file is there, made from this recipe."""
        self._wanted.add(name)
        return self._is_ours(name) and self._made[name]["recipe"] == _digest(recipe)

    def stage(self, name: str, recipe: object, make: Callable[[Path], object]) -> Path:
        """The file, which `make` writes unless it is current. `recipe` is plain data: all that it depends on."""
        if not self.is_current(name, recipe):
            self.require_free(name)
            draft = self.folder / f"{name}{_DRAFT}"
            try:
                make(draft)
                self._place(draft, name, _digest(recipe))
            finally:
                draft.unlink(missing_ok=True)
        return self.folder / name

    def set_aside(self, name: str) -> Path:
        """Give a file a new name, under which no run touches it."""
        path = self.folder / name
        names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in itertools.count(1))
        return path.rename(next(other for other in names if not other.exists()))

    def adopt(self, files: list[Path]) -> None:
        """Move the finished files of a report in, and remove an earlier report's figures that this one lacks."""
        self.require_free(*(file.name for file in files))
        for file in files:
            self._wanted.add(file.name)
            self._place(file, file.name, _REPORT)
        for name in self.leftovers():
            if self._made[name]["recipe"] == _REPORT:
                (self.folder / name).unlink()

    def leftovers(self) -> list[str]:
        """The files of earlier runs that this one has had no use for."""
        return [name for name in self._made if name not in self._wanted and self._is_ours(name)]

    def _is_ours(self, name: str) -> bool:
        path = self.folder / name
        return name in self._made and path.exists() and self._made[name]["stamp"] == stamp(path)

    def _place(self, draft: Path, name: str, recipe: str) -> None:
        self._made[name] = {"recipe": recipe, "stamp": stamp(draft)}
        with replacing(self.folder / _LEDGER) as temporary:
            temporary.write_text(to_json(self._made, indent=1), encoding="utf-8")
        draft.replace(self.folder / name)


def stamp(path: Path) -> list[int]:
    """What changes when a file does."""
    state = path.stat()
    return [state.st_size, state.st_mtime_ns]


def _digest(recipe: object) -> str:
    return f"{fingerprint(to_json(recipe).encode()):032x}"
