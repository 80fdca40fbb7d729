"""How torch's threads wait for each other.

By default an OpenMP thread that is done spins for milliseconds before it sleeps. When another program takes one core,
the spinning threads keep the one that they wait for off the other cores, and a job takes twenty times as long.
"""

from __future__ import annotations

import os

_BRIEF_SPIN = {
    "GOMP_SPINCOUNT": "3000",  # GNU's runtime, on Linux; in turns of its loop
    "KMP_BLOCKTIME": "0",  # Intel's and LLVM's, on Windows and macOS; in milliseconds
}


def share_cores() -> None:
    """Call before torch is imported, which is when OpenMP reads its settings. The user's own settings stand."""
    if not {"OMP_WAIT_POLICY", "KMP_LIBRARY", *_BRIEF_SPIN} & set(os.environ):
        os.environ.update(_BRIEF_SPIN)
