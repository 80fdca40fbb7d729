"""What the panel says of its jobs, beside Apply: progress, warnings and failures; and the worker's log."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from typing import Any

from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import wording
from .forecast import set_text
from .task import Cancelled, Task
from .worker_process import shared_worker


class Status:
    """Warnings and failures add up until `clear`, so that none is lost to the next job of a queue."""

    def __init__(self, ui: Any) -> None:
        self._ui = ui
        ui.logButton.connect("toggled(bool)", lambda: self._show_log())
        self.clear()

    def clear(self) -> None:
        for label in (self._ui.warningLabel, self._ui.failureLabel):
            set_text(label, "")
        self.say("")

    def say(self, text: str) -> None:
        set_text(self._ui.statusLabel, text)
        self._show_log()

    def warn(self, lines: Iterable[str]) -> None:
        _add(self._ui.warningLabel, lines)

    def refuse(self, lines: Iterable[str]) -> None:
        _add(self._ui.failureLabel, lines)

    def show_progress(self, task: Task, job_name: str = "", waiting: int = 0) -> None:
        self._ui.progressBar.value = round(100 * task.fraction)
        text = task.stage or _("Starting")
        if (left := task.seconds_left) is not None:
            text = _("{stage}: about {time} left").format(stage=text, time=wording.duration(left))
        if job_name:
            text = f"{job_name}. {text}"
        self.say(text + (_("; {count} more in the queue").format(count=waiting) if waiting else ""))

    def fail(self, error: Exception, job_name: str = "") -> None:
        if isinstance(error, Cancelled):
            self.say(_("Stopped: {reason}").format(reason=wording.failure(error)))
            return
        if not isinstance(error, SuperResolutionError):
            shared_worker().log.append("".join(traceback.format_exception(error)))
        text = _("Failed on {name}: {reason}") if job_name else _("Failed: {reason}")
        shared_worker().log.append(message := text.format(name=job_name, reason=wording.failure(error)))
        self.refuse([message])
        self.say("")

    def _show_log(self) -> None:
        view, shown = self._ui.logView, self._ui.logButton.checked
        view.visible = shown
        if shown and view.plainText != (text := "\n".join(shared_worker().log)):
            view.clear()
            view.appendPlainText(text)  # unlike setting it, this scrolls to the end


def _add(label: Any, lines: Iterable[str]) -> None:
    set_text(label, "\n".join(dict.fromkeys([*label.text.splitlines(), *lines])))
