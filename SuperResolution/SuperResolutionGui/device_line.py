"""The panel's word on which processor will do the work, and on the Python that runs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slicer.i18n import tr as _

from SuperResolutionLib.request import DEVICES

from . import install, interpreter, wording
from .forecast import set_text
from .form import connect_path
from .logic import Logic
from .task import Task


class DeviceLine:
    def __init__(self, ui: Any, logic: Logic, on_change: Callable[[], None]) -> None:
        self._ui, self._logic, self._on_change = ui, logic, on_change
        self._probe: Task | None = None
        self._lacks_packages = False
        ui.pythonEdit.currentPath = interpreter.other_python()
        connect_path(ui.pythonEdit, self._use_python)
        ui.testPythonButton.connect("clicked()", self.find_again)

    def find(self) -> None:
        """Ask the worker, unless the answer is known or under way. Nothing is installed for this."""
        if self._logic.devices is None and (self._probe is None or self._probe.done):
            self._lacks_packages = bool(install.missing_packages())
            self._probe = None if self._lacks_packages else self._logic.start_device_report()
            if self._probe:
                self._probe.on_done = lambda task: self._on_change()
            self._on_change()

    def find_again(self) -> None:
        self.forget()
        self.find()

    def forget(self) -> None:
        probe, self._probe, self._logic.devices, self._lacks_packages = self._probe, None, None, False
        if probe:
            probe.cancel()

    def show(self, busy: bool) -> None:
        ui, report, asked = self._ui, self._logic.devices, DEVICES[self._ui.deviceBox.currentIndex]
        if report:
            ui.deviceLabel.text = wording.device(report, asked)
        elif self._lacks_packages:
            ui.deviceLabel.text = _("known once PyTorch is installed, which the first job offers to do")
        elif self._probe is None:
            ui.deviceLabel.text = _("not known yet")
        elif self._probe.error:
            ui.deviceLabel.text = _("not known: {reason}").format(reason=wording.failure(self._probe.error))
        else:
            ui.deviceLabel.text = _("looking\N{HORIZONTAL ELLIPSIS}")
        unused = report if report and report["problem"] and asked != "cpu" else None
        text = _("The graphics card is not used: {problem}. To use it, {fix}.")
        set_text(ui.cardLabel, text.format(**unused) if unused else "")
        ui.fixCardButton.visible = bool(unused and unused["unused_nvidia_card"] and not interpreter.other_python())
        ui.fixCardButton.enabled = ui.pythonEdit.enabled = ui.testPythonButton.enabled = not busy

    def _use_python(self, path: str) -> None:
        # Each keystroke arrives here, and a path half typed must not be run: the next job or Test tries it.
        interpreter.set_other_python(path)
        self.forget()
        self._on_change()
