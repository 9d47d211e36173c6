"""Work cut into independent chunks, and run on threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from l21.core.checks import whole_number

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """The threads to use: for None, one for each CPU that this process is allowed."""
    if threads is not None:
        return whole_number("threads", threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of `size` items (at least one) that cover `count` items."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def map_chunks(work: Callable[[Chunk], Result], chunks: Iterable[Chunk], threads: int | None) -> Iterator[Result]:
    """`work(chunk)` for each chunk, in order, with only a few results held at a time.

    Ctrl-C takes effect when the running chunks end, so a chunk should take well under a second.
    """
    chunks = list(chunks)
    workers = min(thread_count(threads), len(chunks))
    if workers <= 1:
        yield from map(work, chunks)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for chunk in chunks:
            pending.append(pool.submit(work, chunk))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_chunks(work: Callable[[Chunk], object], chunks: Iterable[Chunk], threads: int | None) -> None:
    """`map_chunks` for work that fills its own part of an array."""
    for _ in map_chunks(work, chunks, threads):
        pass
