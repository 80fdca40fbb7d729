"""Slicer's end of the worker: start it when needed, keep it warm, let it go when idle, and say why it died."""

from __future__ import annotations

import os
import signal
from collections import deque
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import qt
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.runtime.progress import Progress
from SuperResolutionLib.worker import protocol

from . import interpreter
from .task import WAIT, Steps, make_timer

IDLE_SECONDS = 300
_EXIT_MILLISECONDS = 1500


class WorkerProcess:
    def __init__(self) -> None:
        self.log: deque[str] = deque(maxlen=2000)
        self.greeting: dict[str, Any] | None = None
        """The running worker's "ready" event."""
        self._process: Any = None
        self._launch: interpreter.Launch | None = None
        self._unfinished = {"output": b"", "error": b""}
        self._last_words: deque[str] = deque(maxlen=500)
        self._busy = False
        self._idle_timer = make_timer(self.release)

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.state() != qt.QProcess.NotRunning

    def call(self, task: str, folder: Path | None, arguments: dict[str, Any], progress: Progress) -> Steps[dict]:
        """Have the worker do one of its tasks, once it is free. Closing the generator ends the worker."""
        while self._busy:
            progress(0.0, _("Waiting for the worker"))
            yield WAIT
        self._busy = True
        try:
            launch = interpreter.current_launch()
            if not self.is_running or launch != self._launch:
                progress(0.0, _("Starting Python"))
                yield from self._start(launch)
            self._last_words.clear()
            self._process.write(protocol.encode({"task": task, "folder": str(folder or ""), "arguments": arguments}))
            answer = yield from self._await_answer(progress)
        except BaseException:
            self.stop()
            raise
        finally:
            self._busy = False
        self._idle_timer.start(IDLE_SECONDS * 1000)
        if answer["event"] == "failed":
            if not answer["refused"]:
                self.stop()  # the GPU may be left unusable, or the cure be an install that only a new process sees
            raise SuperResolutionError(answer["message"])
        return answer["reply"]

    def release(self) -> None:
        """Give the worker's memory back, unless it is working."""
        if not self._busy:
            self.stop()

    def stop(self) -> None:
        if self.is_running:
            # A worker leaves when its input closes, unless native code holds it up. Slicer's own Python is then killed
            # by its ID, since killing the launcher would leave it running. The ID that any other Python tells may be
            # of a container or of another computer, and here of a process that has nothing to do with us.
            if self.greeting and self._launch and self._launch.is_slicers:
                with suppress(OSError):
                    os.kill(self.greeting["pid"], getattr(signal, "SIGKILL", signal.SIGTERM))
            self._process.closeWriteChannel()
            if not self._process.waitForFinished(_EXIT_MILLISECONDS):
                self._process.kill()
                self._process.waitForFinished(_EXIT_MILLISECONDS)
        self._process = self.greeting = None

    def _start(self, launch: interpreter.Launch) -> Steps[None]:
        self.stop()
        self._launch = launch
        self._unfinished = dict.fromkeys(self._unfinished, b"")
        self._last_words.clear()
        self._process = qt.QProcess()
        self._process.setProcessEnvironment(launch.environment())
        self._process.start(launch.program, ["-u", "-c", protocol.BOOTSTRAP])
        self.greeting = yield from self._await_answer(lambda fraction, stage: None)
        self.log.append("Started {python} (process {pid}) with {library}".format(**self.greeting))

    def _await_answer(self, progress: Progress) -> Steps[dict[str, Any]]:
        while True:
            alive = self.is_running  # asked first, so that a dead worker's last lines are still read
            for line in self._lines("error", self._process.readAllStandardError()):
                self._note(line)
            for line in self._lines("output", self._process.readAllStandardOutput()):
                if (event := protocol.decode(line)) is None:
                    self._note(line)
                elif event["event"] == "progress":
                    progress(event["fraction"], event["stage"])
                else:
                    return event
            if not alive:
                raise SuperResolutionError(self._cause_of_death())
            yield WAIT

    def _lines(self, channel: str, received: Any) -> list[str]:
        *lines, self._unfinished[channel] = (self._unfinished[channel] + received.data()).split(b"\n")
        return [line.decode("utf-8", "replace").rstrip() for line in lines]

    def _note(self, line: str) -> None:
        if line:
            self.log.append(line)
            self._last_words.append(line)

    def _cause_of_death(self) -> str:
        if self.greeting is None:
            return _(
                "{python} could not start the worker ({reason}); check the choice of Python under Advanced"
            ).format(
                python=self._launch and self._launch.program,
                reason=self._last_words[-1] if self._last_words else self._process.errorString(),
            )
        for line in self._last_words:
            if line.startswith(("Fatal Python error", "Windows fatal exception")):
                return _(
                    "the worker crashed ({reason}); choose the CPU under Advanced, or reinstall PyTorch, and try again"
                ).format(reason=line.partition(":")[2].strip())
        return _(
            "the worker was ended from outside, most often because the computer ran out of memory; "
            "close other programs, or choose a coarser spacing or a region"
        )


@cache
def shared_worker() -> WorkerProcess:
    """One for the panel and all scripts, so that torch starts once."""
    return WorkerProcess()
