"""Jobs that wait for the running one, and the panel's section that shows them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import wording
from .selection import Selection
from .settings import Job, Settings


class JobQueue:
    def __init__(self, ui: Any, parameters: Callable[[], Any], on_change: Callable[[list[str]], None]) -> None:
        """`on_change` follows the user's adding or removing jobs, with the reasons for any that were refused."""
        self._ui, self._parameters, self._on_change = ui, parameters, on_change
        self.waiting: list[Job] = []
        self._listed: list[str] = []
        ui.batchSelector.setMRMLScene(slicer.mrmlScene)
        ui.batchSelector.connect("checkedNodesChanged()", self.show)
        ui.batchButton.connect("clicked()", self._add_ticked)
        ui.unqueueButton.connect("clicked()", self._remove_marked)

    def add(self, job: Job) -> None:
        if job not in self.waiting:
            self.waiting.append(job)

    def take(self) -> Job | None:
        return self.waiting.pop(0) if self.waiting else None

    def let_go_of(self, node: Any) -> list[Job]:
        """Drop and return the jobs that read a node which is leaving. An output that leaves is made anew."""
        dropped = [job for job in self.waiting if node in job.selection.nodes_read]
        self.waiting = [
            replace(job, selection=replace(job.selection, output=None)) if job.selection.output is node else job
            for job in self.waiting
            if job not in dropped
        ]
        return dropped

    def show(self) -> None:
        ui, names = self._ui, [job.name for job in self.waiting]
        if names != self._listed:  # filling the list anew would lose the user's mark
            self._listed = names
            ui.queueList.clear()
            ui.queueList.addItems(names)
            ui.queueList.currentRow = len(names) - 1
        ui.queueList.visible = ui.unqueueButton.visible = bool(names)
        ui.batchButton.enabled = bool(ui.batchSelector.checkedNodes())
        ui.queueSection.text = wording.titled(_("Queue"), [_("{count} waiting").format(count=len(names))] * bool(names))

    def _add_ticked(self) -> None:
        refusals = []
        for volume in self._ui.batchSelector.checkedNodes():
            self._ui.batchSelector.setCheckState(volume, qt.Qt.Unchecked)
            try:
                settings = Settings.load(self._parameters())
                self.add(Job(Selection((volume,), all_frames=settings.all_frames), settings))
            except SuperResolutionError as error:
                refusals.append(_("Failed: {reason}").format(reason=wording.failure(error)))
        self._on_change(refusals)

    def _remove_marked(self) -> None:
        if 0 <= (row := self._ui.queueList.currentRow) < len(self.waiting):
            del self.waiting[row]
        self._on_change([])
