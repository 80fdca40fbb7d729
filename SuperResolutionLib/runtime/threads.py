"""How torch's threads wait for each other.

By default an OpenMP thread that is done spins for milliseconds before it sleeps. When another program takes one core,
the spinning threads keep the one that they wait for off the other cores, and a job takes twenty times as long.
"""

from __future__ import annotations

import os
import sys
import threading

_BRIEF_SPIN = {
    "GOMP_SPINCOUNT": "3000",  # GNU's runtime, on Linux; in turns of its loop
    "KMP_BLOCKTIME": "0",  # Intel's and LLVM's, on Windows and macOS; in milliseconds
}


def share_cores() -> None:
    """Best called before torch is imported, which is when OpenMP reads its settings. The user's own settings stand."""
    if {"OMP_WAIT_POLICY", "KMP_LIBRARY", *_BRIEF_SPIN} & set(os.environ):
        return
    os.environ.update(_BRIEF_SPIN)
    if sys.modules.get("torch") and sys.platform == "linux":
        started = threading.Event()
        threading.Thread(target=_hold_idle_team, args=(started,), name="idle OpenMP team", daemon=True).start()
        started.wait()


def _hold_idle_team(started: threading.Event) -> None:
    """GNU's runtime cannot be set anew, but all but stops spinning once it has more threads than there are cores.

    The team of threads that this sum starts is counted, asleep, for as long as this thread lives.
    """
    try:
        sys.modules["torch"].ones(2**20, device="cpu").sum()
    finally:
        started.set()
    threading.Event().wait()
