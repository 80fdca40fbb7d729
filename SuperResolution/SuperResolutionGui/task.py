"""Long work that shares Slicer's main thread with its event loop.

Python threads hardly run inside Slicer, and the scene may be touched from the main thread only. So the work is a
generator that yields whenever it has done a little or has to wait, and cancelling is closing that generator.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Generator, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import qt
import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.runtime.progress import Progress

T = TypeVar("T")
Steps = Generator[bool, None, T]
"""Yields AGAIN or WAIT, and returns the work's result."""
AGAIN, WAIT = True, False

_TURN_SECONDS = 0.02
_POLL_MILLISECONDS = 15


class Cancelled(SuperResolutionError):
    """The job was stopped before it finished, and the scene is as it was."""


class Task(Generic[T]):
    """A running job. Assign `on_progress` and `on_done` right after starting it; both are called with the task."""

    def __init__(self, work: Callable[[Progress], Steps[T]], needs: Sequence[Any] = (), expected_seconds: float = 0):
        """The task stops if one of the nodes that it `needs` leaves the scene."""
        self.on_progress: Callable[[Task[T]], object] = lambda task: None
        self.on_done: Callable[[Task[T]], object] = lambda task: None
        self.done = False
        self.result: T | None = None
        self.error: Exception | None = None
        self.fraction = 0.0
        self.stage = ""
        self._needs = tuple(needs)
        self._expected_seconds = expected_seconds
        self._started = time.monotonic()
        self._pace_since: tuple[float, float] | None = None
        self._cancellation: Cancelled | None = None
        self._advancing = False
        self._steps = work(self._report)
        _running.append(self)
        _timer().start(0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float | None:
        """From the pace so far once there is one, and from the plan until then."""
        if self._pace_since:
            elapsed, advanced = self.seconds - self._pace_since[0], self.fraction - self._pace_since[1]
            if elapsed > 2 and advanced > 0.01:
                return elapsed / advanced * (1 - self.fraction)
        left = min(self._expected_seconds - self.seconds, self._expected_seconds * (1 - self.fraction))
        return left if left > 0 else None

    def wait(self) -> T:
        """Keep Slicer's event loop turning until the job ends; then return its result or raise its error."""
        try:
            while not self.done:
                slicer.app.processEvents()
                if not _take_turns():  # the timer is silent when this is called from another task's callback
                    time.sleep(_POLL_MILLISECONDS / 1000)
        finally:
            self.cancel()  # matters only when the wait itself is interrupted
        if self.error:
            raise self.error
        return self.result  # type: ignore[return-value]

    def cancel(self) -> None:
        if not self.done:
            self._cancellation = Cancelled(_("cancelled; the scene is as it was"))
            self._turn()

    def _report(self, fraction: float, stage: str) -> None:
        if self._pace_since is None and fraction > 0.02:  # starting torch says nothing about the pace
            self._pace_since = (self.seconds, fraction)
        self.fraction, self.stage = fraction, stage

    def _turn(self) -> bool:
        if self.done or self._advancing:
            return WAIT
        self._advancing = True
        try:
            ready = self._advance()
        except StopIteration as stop:
            self.result = stop.value
        except Exception as error:
            self.error = error
            if not isinstance(error, SuperResolutionError):
                logging.exception("SuperResolution failed")
        else:
            self.on_progress(self)
            return ready
        finally:
            self._advancing = False
        self.done, self._needs = True, ()
        _running.remove(self)
        on_done = self.on_done
        self.on_progress = self.on_done = lambda task: None  # they may hold nodes, which a kept task must not
        on_done(self)
        return WAIT

    def _advance(self) -> bool:
        # Node IDs are reused after a scene closes, so it is the node objects that are asked.
        if any(node.GetScene() is None or node.GetScene().IsClosing() for node in self._needs):
            self._cancellation = self._cancellation or Cancelled(_("an input left the scene"))
        if self._cancellation:
            self._steps.close()
            raise self._cancellation
        deadline = time.monotonic() + _TURN_SECONDS
        while (ready := next(self._steps)) and time.monotonic() < deadline:
            pass
        return ready


_running: list[Task] = []


def make_timer(callback: Callable[[], object]) -> Any:
    """A single-shot timer to be started again and again. Slicer's `QTimer.singleShot` leaks a timer on every call."""
    timer = qt.QTimer(slicer.app.moduleManager())  # a parent that Slicer destroys before it shuts Python down
    timer.setSingleShot(True)
    timer.connect("timeout()", callback)
    return timer


@cache
def _timer() -> Any:
    return make_timer(_take_turns)


def _take_turns() -> bool:
    """Whether some task could go on at once."""
    ready = WAIT
    try:
        for task in tuple(_running):
            ready |= task._turn()
    finally:
        if _running:
            _timer().start(0 if ready else _POLL_MILLISECONDS)
    return ready
