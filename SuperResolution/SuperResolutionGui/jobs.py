"""The jobs that the panel's buttons start, one at a time, and what is shown when each ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import install, views, wording
from .job_queue import JobQueue
from .logic import Logic
from .result_section import ResultSection
from .results import Record
from .settings import GUIDES, Job, chosen_job, chosen_volumes, nodes_read
from .status import Status
from .task import Task

_STATUS_BAR_MILLISECONDS = 15000
Finish = Callable[[Any, bool], str]
"""Takes a task's result, and whether the views may be changed for it. Returns a word on it."""


class Jobs:
    def __init__(self, ui: Any, logic: Logic, status: Status, on_change: Callable[[], None]) -> None:
        self._ui, self._logic, self._status, self._on_change = ui, logic, status, on_change
        self.queue = JobQueue(ui, logic.getParameterNode, self._on_queue_edited)
        self.results = ResultSection(ui, logic, status, self.run)
        self.task: Task | None = None
        """The one that was started last."""
        self.is_installing = False
        self.is_module_open = False
        self.on_success: Callable[[], None] = lambda: None
        self._applying: Job | None = None
        self._looked_at: str | None = None
        """The ID of what the views showed at the user's last click, or were given here since."""
        ui.applyButton.connect("clicked()", self._apply)
        ui.previewButton.connect("clicked()", self._preview)
        ui.checkButton.connect("clicked()", self._check)
        ui.cancelButton.connect("clicked()", self.cancel)

    @property
    def busy(self) -> bool:
        return self.is_installing or (self.task is not None and not self.task.done)

    def would_repeat(self, job: Job) -> bool:
        """Whether that very job is running or waiting, as after a double click."""
        return job == self._applying or job in self.queue.waiting

    def cancel(self) -> None:
        self.queue.waiting.clear()
        if self.task:
            self.task.cancel()

    def let_go_of(self, node: Any) -> None:
        """Call before a node is removed."""
        text = _("{job} is out of the queue, since {name} left the scene.")
        self._status.warn(text.format(job=job.name, name=node.GetName()) for job in self.queue.let_go_of(node))
        # A finished task holds its result or, through its error, its inputs.
        if self.task and self.task.done and (self.task.error or self.task.result is node):
            self.task = None

    def install(self, installer: Callable[[], None]) -> bool:
        self.is_installing = True  # Slicer handles clicks while pip runs
        self._on_change()
        try:
            installer()
        except Exception as error:  # pip and the PyTorch extension fail in many ways
            self._status.fail(error)
            return False
        finally:
            self.is_installing = False
            self._on_change()
        return True

    def run(self, start: Callable[[], Task], finish: Finish) -> None:
        """Start a task at the user's click, once its packages are there."""
        self._looked_at = _on_screen()
        if self._prepare():
            self._start(start, finish)
        self._start_waiting()

    def _prepare(self) -> bool:
        self._status.clear()
        if not (is_ready := self.install(install.ensure_packages)):
            self.queue.waiting.clear()
        return is_ready

    def _apply(self) -> None:
        try:
            self.queue.add(Job.chosen(self._logic.getParameterNode()))
        except SuperResolutionError as error:
            self._status.fail(error)
        else:
            self._on_queue_edited([])

    def _on_queue_edited(self, refusals: list[str]) -> None:
        self._looked_at = _on_screen()
        if not self.busy:
            self._prepare()
        self._status.refuse(refusals)
        self._start_waiting()

    def _start_waiting(self) -> None:
        while not self.busy and (job := self.queue.take()):
            self._start(lambda: self._logic.start_apply(*job.as_things_are()), self._show_result, job)
        self._on_change()

    def _start(self, start: Callable[[], Task], finish: Finish, job: Job | None = None) -> None:
        try:
            self.task = task = start()
        except SuperResolutionError as error:
            self._status.fail(error, job.name if job else "")
            return
        self._applying, parameters = job, self._logic.getParameterNode()
        # By ID, so that nothing here keeps a deleted volume.
        chosen = _identifiers(job.selection.volumes if job else chosen_volumes(parameters))

        def is_awaited() -> bool:
            """Whether the user is in this module, has this input, and looks at that or at the same as before."""
            (first,) = _identifiers(chosen_volumes(parameters)[:1])
            return self.is_module_open and first == chosen[0] and _on_screen() in (self._looked_at, *chosen)

        task.on_progress = lambda task: self._show_progress()
        task.on_done = lambda task: self._finish(task, finish, is_awaited())
        self._show_progress()

    def _show_progress(self) -> None:
        assert self.task
        is_chosen = not self._applying or self._applying.selection.first is self._ui.input1Selector.currentNode()
        name = "" if is_chosen or not self._applying else self._applying.name
        self._status.show_progress(self.task, name, len(self.queue.waiting))

    def _finish(self, task: Task, finish: Finish, is_awaited: bool) -> None:
        job, self._applying = self._applying, None
        if task.error:
            self._status.fail(task.error, job.name if job else "")
        else:
            self._status.say(finish(task.result, is_awaited))
            self.on_success()
        if not self.is_module_open and (text := self._ui.statusLabel.text or self._ui.failureLabel.text):
            slicer.util.showStatusMessage(_("Super Resolution: {text}").format(text=text), _STATUS_BAR_MILLISECONDS)
        self._start_waiting()

    def _show_result(self, node: Any, is_awaited: bool) -> str:
        seconds = self.task.seconds if self.task else 0
        words = [_("Made {name} in {time}.").format(name=node.GetName(), time=wording.duration(seconds))]
        if (labels := self._logic.labels_of(node)) is not None:
            words.append(_("Its labels are in {name}.").format(name=labels.GetName()))
        if guides := self._logic.sharp_guides_of(node):
            words.append(_("Also made {names}.").format(names=wording.names(guides)))
        words.append(self._present(node, is_awaited))
        if is_awaited:  # otherwise the preview may be what the user is looking at
            self._logic.remove_preview(unless_among=[node, *nodes_read(self._logic.getParameterNode())])
        return " ".join(filter(None, words))

    def _preview(self) -> None:
        def start() -> Task:
            selection, request = chosen_job(self._logic.getParameterNode())
            return self._logic.start_preview(selection, request, views.crossing(selection.grid, selection.parent))

        self.run(start, self._show_preview)

    def _show_preview(self, node: Any, is_awaited: bool) -> str:
        if left_alone := self._present(node, is_awaited):
            return _("The preview is ready.") + " " + left_alone
        text = _("The preview lies over the input within the yellow outline, where the slice views cross.")
        if len(chosen_volumes(self._logic.getParameterNode())) > 1:
            text += " " + _("The series were aligned on this block alone, so Apply may align them better.")
        elif self._ui.adaptBox.enabled and self._ui.adaptBox.checked:
            text += " " + _("It is made without adapting.")
        return text

    def _present(self, node: Any, is_awaited: bool) -> str:
        """Returns a word on the views if they are left alone."""
        self._status.warn(wording.warnings(Record.of(node).report))
        self.results.present(node, is_awaited)
        if is_awaited:
            self._looked_at = _on_screen()
        return "" if is_awaited else _("The views were left as they are; choose it under Result to see it.")

    def _check(self) -> None:
        is_guided = bool(GUIDES.chosen(self._logic.getParameterNode()))

        def finish(checked: dict[str, Any], _is_awaited: bool) -> str:
            return wording.verdict(checked) + (" " + _("The check is made without the guide.") if is_guided else "")

        self.run(lambda: self._logic.start_check(*chosen_job(self._logic.getParameterNode())), finish)


def _on_screen() -> str | None:
    return _identifiers([views.shown().background])[0]


def _identifiers(nodes: Any) -> list[str | None]:
    return [None if node is None else node.GetID() for node in nodes]
