"""Standard input as a child's tie to Slicer.

A process ID is no safe way to reach the child: Slicer's launcher passes no signal on, and behind a container or ssh
the ID belongs to another machine. The pipe reaches it through all of these, and closes even if Slicer crashes.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.02


def listen(on_line: Callable[[str], object], on_close: Callable[[], object]) -> None:
    """Call these from a thread of their own, whatever the main thread is busy with."""

    def read() -> None:
        unfinished = b""
        while received := _receive():
            *lines, unfinished = (unfinished + received).split(b"\n")
            for line in lines:
                on_line(line.decode("utf-8", "replace"))
        on_close()

    threading.Thread(target=read, name="lifeline", daemon=True).start()


def _receive() -> bytes:
    """Empty once the other end is closed."""
    try:
        if sys.platform == "win32":
            import _winapi
            import msvcrt

            # A read that waits holds a lock on the handle, and importing numpy or scipy then hangs on that lock.
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(0))[0]:
                time.sleep(_POLL_SECONDS)
        return os.read(0, 2**16)
    except OSError:
        return b""
