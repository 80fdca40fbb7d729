"""The module's panel: it follows the scene, starts jobs, and shows how they go."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.volume.grid import as_box

from . import ROOT, differences, geometry, install, views, wording
from .acquisition import acquisition_of
from .device_line import DeviceLine
from .forecast import Forecast, set_text
from .form import Form
from .height import HeightKeeper
from .logic import Logic
from .result_section import ResultSection
from .results import is_made_here
from .selection import SCALAR_VOLUME
from .settings import (
    GUIDE_ROLE,
    INPUT_ROLES,
    OUTPUT_ROLE,
    REGION_ROLE,
    RESOLUTIONS,
    RESULT_ROLE,
    chosen_job,
    chosen_volumes,
    nodes_read,
)
from .task import Cancelled, Task, make_timer
from .worker_process import shared_worker

_MEMORY_CHECK_MILLISECONDS = 1000


class Panel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    logic_class = Logic

    def __init__(self, parent: Any = None) -> None:
        VTKObservationMixin.__init__(self)
        self.task: Task | None = None
        """The job that was started last."""
        self._installing = False
        self._refreshing = False
        self._watched: list[Any] = []
        self._is_entered = False
        self._arrivals: list[Any] = []
        """Volumes that came while the panel was open and had no input. A loader adds the voxels later."""
        ScriptedLoadableModuleWidget.__init__(self, parent)  # without a parent, this calls setup

    def resourcePath(self, filename: str) -> str:
        return str(ROOT / "Resources" / filename)

    def setup(self) -> None:
        super().setup()
        page = slicer.util.loadUI(self.resourcePath("UI/SuperResolution.ui"))
        self.layout.addWidget(page)
        self._height_keeper = HeightKeeper(page)
        self.ui = ui = slicer.util.childWidgetVariables(page)
        self.logic = self.logic_class()
        self.form = Form(ui, self.logic.getParameterNode)
        self._forecast = Forecast(ui, self.logic, self.form)
        self._device = DeviceLine(ui, self.logic, self._refresh)
        self._results = ResultSection(ui, self.logic, self._run)
        self._memory_timer = make_timer(self._refresh)

        ui.applyButton.connect("clicked()", self._apply)
        ui.previewButton.connect("clicked()", self._preview)
        ui.checkButton.connect("clicked()", self._check)
        ui.cancelButton.connect("clicked()", self._cancel)
        ui.fixCardButton.connect("clicked()", self._fix_card)
        ui.defaultsButton.connect("clicked()", self.form.restore_defaults)
        ui.findSeriesButton.connect("clicked()", self._find_series)
        ui.logButton.connect("toggled(bool)", self._show_log)
        ui.resolutionBox.connect("activated(int)", self._suggest_spacing)
        ui.regionSelector.connect("nodeAddedByUser(vtkMRMLNode*)", self._place_new_region)

        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self._on_scene_closing)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._on_node_leaving)
        self.addObserver(scene, scene.NodeAddedEvent, self._on_node_added)
        self.addObserver(scene, scene.NodeRemovedEvent, self._on_scene_changed)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._refresh, priority=-1.0)  # after the selectors
        self._show_log(False)
        self._set_status("")
        self._refresh()

    def enter(self) -> None:
        self._is_entered = True
        self._offer_as_input(slicer.util.getNodesByClass(SCALAR_VOLUME))
        self._device.find()
        self._refresh()

    def exit(self) -> None:
        self._is_entered, self._arrivals = False, []

    def cleanup(self) -> None:
        self._cancel()
        self._device.forget()
        self.removeObservers()
        self._results.cleanup()
        self._memory_timer.stop()
        shared_worker().release()

    @property
    def busy(self) -> bool:
        return self._installing or (self.task is not None and not self.task.done)

    # Following the scene

    def _refresh(self, *_event: Any) -> None:
        if self._refreshing or slicer.mrmlScene.IsBatchProcessing():
            return
        self._refreshing = True
        try:
            ui, parameters = self.ui, self.logic.getParameterNode()
            self._offer_as_input([node for node in self._arrivals if not is_made_here(node)])
            self._arrivals = [node for node in self._arrivals if node.GetScene() and node.GetImageData() is None]
            differences.remove_orphans()
            volumes, others = chosen_volumes(parameters), map(parameters.GetNodeReference, (REGION_ROLE, OUTPUT_ROLE))
            self._watch([parameters, *nodes_read(parameters), *others, *self._arrivals])
            self.form.show()
            self._forecast.show(self.busy)
            self._device.show(self.busy)
            self._results.show(self.busy)
            ui.applyButton.enabled = self._forecast.can_apply and not self.busy
            ui.previewButton.enabled = self._forecast.can_try and not self.busy
            ui.checkButton.enabled = self._forecast.can_try and not self.busy and len(volumes) == 1
            ui.findSeriesButton.enabled = volumes[0] is not None and not self.busy
            ui.progressRow.visible = self.busy and not self._installing
            if self._forecast.can_try and not self._forecast.can_apply and self.parent.visible:
                self._memory_timer.start(_MEMORY_CHECK_MILLISECONDS)  # the user may be closing other programs
        finally:
            self._refreshing = False

    def _offer_as_input(self, nodes: list[Any]) -> None:
        """If there is no input, take the one of these that is on screen, or else the first."""
        parameters = self.logic.getParameterNode()
        if chosen_volumes(parameters)[0] is not None:
            return
        taken = (*nodes_read(parameters), parameters.GetNodeReference(OUTPUT_ROLE))
        usable = [
            node
            for node in nodes
            if node.GetClassName() == SCALAR_VOLUME and node.GetScene() and node.GetImageData() is not None
            if not node.GetHideFromEditors() and node not in taken
        ]
        if usable:
            shown = views.shown().background
            self.form.choose(INPUT_ROLES[0], shown if shown in usable else usable[0])

    def _watch(self, nodes: list[Any]) -> None:
        nodes = list(dict.fromkeys(node for node in nodes if node is not None))
        if nodes != self._watched:
            self._watched = nodes
            self.removeObservers(self._on_node_changed)
            events = (
                vtk.vtkCommand.ModifiedEvent,
                slicer.vtkMRMLTransformableNode.TransformModifiedEvent,
                slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent,
            )
            for node in nodes:
                for event in events:
                    self.addObserver(node, event, self._on_node_changed)

    def _on_node_changed(self, *_event: Any) -> None:
        self._refresh()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_leaving(self, scene: Any, _event: str, node: Any) -> None:
        if not scene.IsBatchProcessing():
            self.form.let_go_of(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_added(self, scene: Any, event: str, node: Any) -> None:
        if self._is_entered and node.GetClassName() == SCALAR_VOLUME:
            self._arrivals.append(node)
        self._on_scene_changed(scene, event, node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_scene_changed(self, _scene: Any, _event: str, node: Any) -> None:
        if node.IsA("vtkMRMLVolumeNode") or node.IsA("vtkMRMLSequenceBrowserNode"):
            self._refresh()

    def _on_scene_closing(self, *_event: Any) -> None:
        self._cancel()
        self._results.stop_comparing()
        self._set_status("")

    # Small helps with the form

    def _suggest_spacing(self, index: int) -> None:
        """A user who turns to typing a spacing starts from the automatic one, not from another scan's."""
        if RESOLUTIONS[index] in ("isotropic", "spacing") and (spacing := self._forecast.automatic_spacing()):
            self.form.change(isotropic=min(spacing), spacing_i=spacing[0], spacing_j=spacing[1], spacing_k=spacing[2])

    def _find_series(self) -> None:
        """What the user has chosen stays."""
        parameters = self.logic.getParameterNode()
        found = self.logic.series_to_merge(chosen_volumes(parameters)[0])
        taken = (*nodes_read(parameters), parameters.GetNodeReference(OUTPUT_ROLE))
        new = [volume for volume in found if volume not in taken]
        free = [role for role in INPUT_ROLES[1:] if parameters.GetNodeReference(role) is None]
        for role, volume in zip(free, new, strict=False):
            self.form.choose(role, volume)
        names = [volume.GetName() for volume in new]
        self._set_status(wording.found_series(names[: len(free)], names[len(free) :], bool(found)))

    def _place_new_region(self, roi: Any) -> None:
        views.leave_unfilled(roi)
        volume = chosen_volumes(self.logic.getParameterNode())[0]
        if volume is not None and volume.GetImageData() is not None:
            with suppress(SuperResolutionError):  # the forecast says what is wrong with the input
                grid = (acquired := acquisition_of(volume)).grid
                middle = as_box((size // 4 for size in grid.shape), (size - size // 4 for size in grid.shape))
                geometry.place_roi(roi, grid.cropped(middle), acquired.parent)

    # Jobs

    def _apply(self) -> None:
        self._run(lambda: self.logic.start_apply(*chosen_job(self.logic.getParameterNode())), self._show_result)

    def _preview(self) -> None:
        def start() -> Task:
            selection, request = chosen_job(self.logic.getParameterNode())
            return self.logic.start_preview(selection, request, views.crossing(selection.grid, selection.parent))

        self._run(start, self._show_preview)

    def _check(self) -> None:
        is_guided = self.logic.getParameterNode().GetNodeReference(GUIDE_ROLE) is not None

        def finish(checked: dict[str, Any]) -> str:
            return wording.verdict(checked) + (" " + _("The check is made without the guide.") if is_guided else "")

        self._run(lambda: self.logic.start_check(*chosen_job(self.logic.getParameterNode())), finish)

    def _cancel(self) -> None:
        if self.task:
            self.task.cancel()

    def _fix_card(self) -> None:
        if self._install(install.reinstall_for_nvidia):
            self._set_status(_("PyTorch was reinstalled."))
            self._device.find_again()

    def _run(self, start: Callable[[], Task], finish: Callable[[Any], str]) -> None:
        """Start a task, once its packages are there. `finish` takes its result and returns a word on it."""
        if not self._install(install.ensure_packages):
            return
        try:
            self.task = start()
        except SuperResolutionError as error:
            self._show_failure(error)
            return
        self.task.on_progress = self._show_progress
        self.task.on_done = lambda task: self._finish(task, finish)
        self._show_progress(self.task)
        self._refresh()

    def _install(self, installer: Callable[[], None]) -> bool:
        self._set_status("")
        self._installing = True  # Slicer handles clicks while pip runs
        self._refresh()
        try:
            installer()
        except Exception as error:  # pip and the PyTorch extension fail in many ways
            self._show_failure(error)
            return False
        finally:
            self._installing = False
            self._refresh()
        return True

    def _finish(self, task: Task, finish: Callable[[Any], str]) -> None:
        if task.error:
            self._show_failure(task.error)
        else:
            self._set_status(finish(task.result))
            self._device.find()
        self._refresh()

    def _show_result(self, node: Any) -> str:
        self._put_in_views(node)
        self.logic.remove_preview(unless_among=[node, *nodes_read(self.logic.getParameterNode())])
        seconds = self.task.seconds if self.task else 0
        text = _("Made {name} in {time}.").format(name=node.GetName(), time=wording.duration(seconds))
        if (labels := self.logic.labels_of(node)) is not None:
            text += " " + _("Its labels are in {name}.").format(name=labels.GetName())
        return text

    def _show_preview(self, node: Any) -> str:
        self._put_in_views(node)
        text = _("The preview lies over the input within the yellow outline, where the slice views cross.")
        if len(chosen_volumes(self.logic.getParameterNode())) > 1:
            text += " " + _("The series were aligned on this block alone, so Apply may align them better.")
        elif self.ui.adaptBox.enabled and self.ui.adaptBox.checked:
            text += " " + _("It is made without adapting.")
        return text

    def _put_in_views(self, node: Any) -> None:
        self.form.choose(RESULT_ROLE, node)
        self._refresh()
        self._results.put_in_views()
        self.ui.resultSection.collapsed = False

    # Status and log

    def _show_progress(self, task: Task) -> None:
        self.ui.progressBar.value = round(100 * task.fraction)
        text = task.stage or _("Starting")
        if (left := task.seconds_left) is not None:
            text = _("{stage}: about {time} left").format(stage=text, time=wording.duration(left))
        self._set_status(text)

    def _show_failure(self, error: Exception) -> None:
        if isinstance(error, Cancelled):
            self._set_status(_("Stopped: {reason}").format(reason=wording.failure(error)))
            return
        if not isinstance(error, SuperResolutionError):
            shared_worker().log.append("".join(traceback.format_exception(error)))
        message = _("Failed: {reason}").format(reason=wording.failure(error))
        shared_worker().log.append(message)
        self._set_status("", message)

    def _set_status(self, status: str, failure: str = "") -> None:
        set_text(self.ui.statusLabel, status)
        set_text(self.ui.failureLabel, failure)
        self.ui.failureRow.visible = bool(failure)
        self._show_log(self.ui.logButton.checked)

    def _show_log(self, shown: bool) -> None:
        self.ui.logView.visible = shown
        if shown and self.ui.logView.plainText != (text := "\n".join(shared_worker().log)):
            self.ui.logView.clear()
            self.ui.logView.appendPlainText(text)  # unlike setting it, this scrolls to the end
