"""Sharing work between threads.

The shape alone decides how work is cut, and results come back in order, so no result depends on the threads.
"""

import contextlib
import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba

Piece = TypeVar("Piece")
Result = TypeVar("Result")

PIECE = 2**20
"""Elements in one piece of work: enough to hide the cost of handing it out."""

THREADS: int = numba.config.NUMBA_NUM_THREADS


def spread(job: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
    """`[job(piece) for piece in pieces]`, on all cores. A job may call `spread` itself."""
    waiting = deque(enumerate(pieces))
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        while True:
            try:
                index, piece = waiting.popleft()
            except IndexError:
                return
            results[index] = job(piece)

    assistants = []
    with contextlib.suppress(
        RuntimeError
    ):  # Python is exiting and starts no threads, so the caller works alone
        for _ in range(min(THREADS, len(waiting)) - 1):
            # The context carries `np.errstate`.
            assistants.append(_pool(os.getpid()).submit(contextvars.copy_context().run, work))
    try:
        work()
    finally:
        waiting.clear()
        for assistant in assistants:
            if not assistant.cancel():
                assistant.result()
    return results


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits a pool but not its threads."""
    return ThreadPoolExecutor(THREADS - 1, "opviz")
