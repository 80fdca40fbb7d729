"""How torch's threads share the cores with other programs.

By default an OpenMP thread that is done spins for milliseconds before it sleeps. When another program takes one core,
the spinning threads keep the one that they wait for off the other cores, and a job takes twenty times as long.
"""

from __future__ import annotations

import ctypes
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .imports import importing_torch

_BRIEF_SPIN = {
    "GOMP_SPINCOUNT": "3000",  # GNU's runtime, on Linux; in turns of its loop
    "KMP_BLOCKTIME": "0",  # Intel's and LLVM's, on Windows and macOS; in milliseconds
}
_BRIEF_NUMPY_SPIN = "16"
"""As a power of two, in cycles. After each product numpy's threads would keep their cores from torch's for 0.1 s."""
_M_ARENA_MAX = -8
_MOST_TILES_AT_ONCE = 32
"""Each is held in memory, and holds Python's lock for a few hundredths of its time."""
_SAMPLE_SECONDS = 0.1


def share_cores() -> None:
    """For a process of our own, before numpy and torch are imported, which is when they read their settings."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", _BRIEF_NUMPY_SPIN)
    if not _user_has_chosen():
        os.environ.update(_BRIEF_SPIN)
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        # Each thread would keep a heap of its own, and what one stage of a job has freed would not serve the next.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@contextmanager
def cores_shared() -> Iterator[None]:
    """For the length of a call from another program, whose environment and threads are afterwards as they were.

    GNU's runtime cannot be set anew, but all but stops spinning while it has more threads than there are cores. The
    team that a second thread starts is counted, asleep, for as long as that thread lives.
    """
    if _user_has_chosen() or sys.platform != "linux":
        yield
        return
    with importing_torch():
        import torch

    started, finished = threading.Event(), threading.Event()

    def hold_idle_team() -> None:
        try:
            torch.ones(2**20, device="cpu").sum()
        finally:
            started.set()
        finished.wait()

    holder = threading.Thread(target=hold_idle_team, name="idle OpenMP team", daemon=True)
    holder.start()
    try:
        started.wait()
        yield
    finally:
        finished.set()
        holder.join()


def _user_has_chosen() -> bool:
    return bool({"OMP_WAIT_POLICY", "KMP_LIBRARY", *_BRIEF_SPIN} & set(os.environ))


class FreeCores:
    """Gives torch no more threads than there are cores that other programs leave free.

    This is for a process of the lowest priority, which Slicer on Linux hands down to its worker and nobody may raise.
    Its thread on a busy core all but stands still, and holds up the others however they wait.
    """

    def __init__(self) -> None:
        self._applies = sys.platform == "linux" and os.nice(0) > 0 and os.access("/proc/stat", os.R_OK)
        self._most: int | None = None
        if self._applies:  # numpy's threads suffer likewise, have little to do, and can be set only before its import
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self.start()

    def start(self) -> None:
        """Forget how the cores were used until now."""
        self._since = (time.monotonic(), _unclaimed_seconds()) if self._applies else None

    def adjust(self) -> None:
        """Call often, from the thread that computes."""
        torch = sys.modules.get("torch")
        if not (torch and self._since) or (elapsed := time.monotonic() - self._since[0]) < _SAMPLE_SECONDS:
            return
        free = round((_unclaimed_seconds() - self._since[1]) / elapsed)
        self._most = self._most or torch.get_num_threads()
        if (count := max(min(free, self._most), 1)) != torch.get_num_threads():
            torch.set_num_threads(count)
        self.start()


def _unclaimed_seconds() -> float:
    """How long this process's cores have been idle or working for it, summed over the cores."""
    if sys.platform != "linux":
        raise OSError("only Linux says how idle its cores are")
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    idle = sum(int(row[4]) + int(row[5]) for row in rows if row and row[0] in ours)
    return idle / os.sysconf("SC_CLK_TCK") + time.process_time()


def thread_count(cores: int, tiles: int, least_each: int) -> int:
    """How many tiles are solved at once. With fewer than `least_each` tiles a core, two cores share a tile."""
    return max(min(cores if tiles >= least_each * cores else cores // 2, tiles, _MOST_TILES_AT_ONCE), 1)
