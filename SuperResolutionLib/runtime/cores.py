"""Work in numpy, scipy and ITK on several cores. Their routines use one each, and let go of Python's lock."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 8
"""Each holds its item's working memory, and more would mostly wait for Python's lock."""


def usable_cores() -> int:
    """Those that a scheduler or the user has left to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, max(int(limit), 1)) if limit.isdecimal() else cores


def in_threads(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """As `map`, but a few items ahead of the caller."""
    if (count := min(usable_cores(), _MOST_THREADS)) == 1:
        yield from map(work, items)
        return
    running: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(count) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
