"""Tiles side by side, one to a core.

A tile is hundreds of short operations. Splitting each among the cores leaves them waiting for each other, all the more
when another program takes one. Whole tiles share nothing, and each stays in its core's cache.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TypeVar

import torch

from .progress import Progress, part_of
from .threads import thread_count

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_POLL_SECONDS = 0.1


def side_by_side(
    work: Callable[[Item, Progress], Outcome],
    items: Sequence[Item],
    device: torch.device,
    progress: Progress,
    stage: str,
    least_each: int = 1,
) -> Iterator[Outcome]:
    """In the items' order. `progress` is called on the caller's thread only, and raising from it stops them all.

    See `thread_count` for `least_each`.
    """
    cores = torch.get_num_threads()
    count = thread_count(cores, len(items), least_each) if device.type == "cpu" else 1
    if count == 1:
        for number, item in enumerate(items):
            yield work(item, part_of(progress, number / len(items), (number + 1) / len(items)))
        return

    stopped, shares = threading.Event(), [0.0] * len(items)

    def note(number: int, fraction: float, _stage: str) -> None:
        if stopped.is_set():
            raise CancelledError
        shares[number] = fraction

    keeps_gradients = torch.is_grad_enabled()  # which each thread has for itself

    left_over = len(items) % count

    def worked(number: int) -> Outcome:
        """The last few items, which would leave threads idle, share their cores."""
        torch.get_num_threads()  # torch sets a thread's count on first use, which would undo the next line
        torch.set_num_threads(cores // (count if number < len(items) - left_over else left_over))
        torch.set_grad_enabled(keeps_gradients)
        return work(items[number], partial(note, number))

    running: deque[Future[Outcome]] = deque()
    pool = ThreadPoolExecutor(count)
    try:
        for number in range(len(items)):
            for ahead in range(number + len(running), min(number + count + 1, len(items))):
                running.append(pool.submit(worked, ahead))
            progress(sum(shares) / len(items), stage)
            while wait([running[0]], _POLL_SECONDS).not_done:
                progress(sum(shares) / len(items), stage)
            shares[number] = 1.0
            yield running.popleft().result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # the threads' setting is also what new threads start with
