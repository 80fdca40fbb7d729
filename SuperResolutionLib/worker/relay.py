"""Running a script in a PythonSlicer child on behalf of the Slicer application.

torch cannot train inside the application: its optimisers load triton, whose LLVM crashes beside that of Mesa.
"""

from __future__ import annotations

import _thread
import codecs
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from . import lifeline

_RELAYED_VARIABLE = "SUPERRES_RELAYED"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def is_inside_application() -> bool:
    return hasattr(sys.modules.get("slicer"), "app")


def run_in_child(script: str, words: Sequence[str]) -> int:
    """Pass the child's output on and Ctrl-C to it, and return its exit code."""
    child = subprocess.Popen(
        [shutil.which("PythonSlicer") or "PythonSlicer", "-u", script, *words],
        env={**os.environ, _RELAYED_VARIABLE: "1", "PYTHONUTF8": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        # Out of the terminal's reach, whose Ctrl-C would kill the launcher and lose the exit code.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    assert child.stdin and child.stdout and child.stderr
    tie = child.stdin

    def interrupt(*_signal: Any) -> None:
        with suppress(OSError):
            tie.write(b"\n")

    previous = {number: signal.signal(number, interrupt) for number in _STOP_SIGNALS}
    try:
        with child:
            _copy_until_closed({child.stdout: sys.stdout, child.stderr: sys.stderr})
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
    return child.returncode if child.returncode >= 0 else 1


def follow_application() -> None:
    """In such a child, take the application's Ctrl-C, and its end, for Ctrl-C. Elsewhere this does nothing."""
    if os.environ.pop(_RELAYED_VARIABLE, None):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits it ignored
        lifeline.listen(lambda line: _thread.interrupt_main(), _thread.interrupt_main)


def _copy_until_closed(targets: dict[IO[bytes], Any]) -> None:
    """Slicer's streams are no files that a child could inherit, and only the main thread may write to them."""
    pieces: queue.SimpleQueue[tuple[IO[bytes], bytes]] = queue.SimpleQueue()
    decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in targets}

    def read(pipe: IO[bytes]) -> None:
        while piece := pipe.read(2**16):
            pieces.put((pipe, piece))
        pieces.put((pipe, b""))

    for pipe in targets:
        threading.Thread(target=read, args=(pipe,), daemon=True).start()
    while decoders:
        with suppress(queue.Empty):
            pipe, piece = pieces.get(timeout=0.1)  # signal handlers run in between
            targets[pipe].write(decoders[pipe].decode(piece, final=not piece))
            targets[pipe].flush()
            if not piece:
                del decoders[pipe]
