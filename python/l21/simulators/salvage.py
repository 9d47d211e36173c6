"""Keeping the finished runs of a costly simulator when a later one fails."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from l21.core.checks import InputError
from l21.cubes.suite import Suite

Batch = TypeVar("Batch", bound=tuple)


def collect_or_salvage(batches: Iterable[Batch], out: Path, collect: Callable[[Iterable[Batch], Path], Suite]) -> Suite:
    """`collect(batches, out)`. After an error or Ctrl-C, what has arrived is a suite of its own beside `out`."""
    failures: list[BaseException] = []

    def until_failure() -> Iterator[Batch]:
        arrived = 0
        try:
            for batch in batches:
                yield batch
                arrived += len(batch[0])
        except (Exception, KeyboardInterrupt) as error:
            if not arrived:
                raise
            failures.append(error)

    if out.is_dir():
        raise InputError(f"cannot write {out}: it is a folder")
    kept = out.with_name(f"{out.name.partition('.')[0]}-unfinished-{secrets.token_hex(3)}.h5")
    count = len(collect(until_failure(), kept))
    if not failures:
        return Suite.load(kept.replace(out))
    note = f"The {count} simulations that had finished are kept in {kept}"
    if isinstance(failures[0], InputError):
        raise InputError(f"{failures[0]}. {note}") from None
    failures[0].add_note(note)
    raise failures[0]
