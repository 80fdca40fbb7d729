"""The worker's life: announce itself, answer commands one at a time, and leave when its input closes."""

from __future__ import annotations

import faulthandler
import gc
import os
import queue
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from ..errors import SuperResolutionError
from ..runtime.progress import Progress
from ..runtime.threads import FreeCores, share_cores
from . import lifeline
from .leftovers import remove_on_leaving
from .protocol import decode, encode

_PROGRESS_INTERVAL_SECONDS = 0.1
_DYING_SECONDS = 0.2
"""The pipes of a process that dies close one after the other, within this time."""


class _Channel:
    """Events to Slicer. Whatever else is printed, by Python or by native code, goes to the log."""

    def __init__(self) -> None:
        self.folder: str | None = None
        """The folder of the command under way. Once that is answered, it is Slicer's to read and to remove."""
        self._answered_folder: str | None = None
        self._stream = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._last_stage, self._last_time = "", 0.0

    def send(self, event: str, **fields: Any) -> None:
        self._write(encode({"event": event, **fields}), self.folder)

    def answer(self, event: str, **fields: Any) -> None:
        self._answered_folder, self.folder = self.folder, None
        self._write(encode({"event": event, **fields}), self._answered_folder)

    def close(self) -> NoReturn:
        """Slicer has closed the worker's input. If it has stopped listening too, it died before it could tidy up."""
        if not self.folder and self._answered_folder and Path(self._answered_folder).exists():
            time.sleep(_DYING_SECONDS)
            self._write(b"\n", self._answered_folder)
        _leave(self.folder)

    def _write(self, line: bytes, folder: str | None) -> None:
        try:
            self._stream.write(line)
            self._stream.flush()
        except OSError:
            _leave(folder)

    def progress(self, fraction: float, stage: str) -> None:
        if stage != self._last_stage or time.monotonic() - self._last_time > _PROGRESS_INTERVAL_SECONDS:
            self._last_stage, self._last_time = stage, time.monotonic()
            self.send("progress", fraction=float(fraction), stage=stage)


def _leave(unfinished_folder: str | None) -> NoReturn:
    """At once: there is nothing to save, and unloading torch takes a second."""
    if unfinished_folder:
        remove_on_leaving(unfinished_folder)
    os._exit(1 if unfinished_folder else 0)


def serve() -> NoReturn:
    faulthandler.enable()  # the launcher turns every death into exit code 1, so a crash has to name itself
    share_cores()
    channel = _Channel()
    channel.send("ready", pid=os.getpid(), python=sys.executable, library=str(Path(__file__).parents[1]))
    commands: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def accept(line: str) -> None:
        if command := decode(line):
            channel.folder = command["folder"]
            commands.put(command)

    cores = FreeCores()

    def progress(fraction: float, stage: str) -> None:
        cores.adjust()
        channel.progress(fraction, stage)

    lifeline.listen(accept, channel.close)
    while True:
        command = commands.get()
        cores.start()
        event, fields = _answer(command, progress)
        gc.collect()  # Windows cannot remove files that are still mapped
        channel.answer(event, **fields)
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # Slicer renders with the same card


def _answer(command: dict[str, Any], progress: Progress) -> tuple[str, dict[str, Any]]:
    try:
        from .tasks import TASKS  # here, so that a Python without numpy gets an answer too

        task = TASKS[command["task"]]
        return "done", {"reply": task(Path(command["folder"]), progress, **command["arguments"])}
    except Exception as error:
        traceback.print_exc()
        return "failed", {"message": explain(error), "refused": isinstance(error, SuperResolutionError)}


def explain(error: Exception) -> str:
    """What happened and what to do, in one line."""
    if isinstance(error, SuperResolutionError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return (
            f"the package {error.name} is not installed for {sys.executable}; "
            "install it there, or choose another Python under Advanced"
        )
    detail = str(error).strip().partition("\n")[0]
    if isinstance(error, MemoryError) or "out of memory" in detail or "DefaultCPUAllocator" in detail:
        return "the computer ran out of memory; close other programs, or choose a coarser spacing or a region"
    if isinstance(error, OSError):
        return f"{detail}; check that the file is there and that the disk is not full"
    return f"an unexpected error occurred ({type(error).__name__}: {detail}); please report it with the log"
