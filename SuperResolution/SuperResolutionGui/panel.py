"""The module's panel: it follows the scene, and keeps its parts up to date."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.volume.grid import as_box

from . import ROOT, geometry, install, kept_maps, views, wording
from .acquisition import acquisition_of
from .areas import AreaFitter
from .device_line import DeviceLine
from .forecast import Forecast
from .form import Form
from .jobs import Jobs
from .logic import Logic
from .observing import Watcher
from .results import is_made_here
from .selection import SCALAR_VOLUME
from .settings import (
    FURTHER_SERIES,
    GUIDES,
    INPUT_ROLE,
    OUTPUT_ROLE,
    REGION_ROLE,
    RESOLUTIONS,
    Job,
    NumberedRoles,
    chosen_volumes,
    nodes_read,
)
from .status import Status
from .task import Task, make_timer
from .worker_process import shared_worker

_MEMORY_CHECK_MILLISECONDS = 1000
_NODE_EVENTS = (
    vtk.vtkCommand.ModifiedEvent,
    slicer.vtkMRMLTransformableNode.TransformModifiedEvent,
    slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent,
)


class Panel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    logic_class = Logic

    def __init__(self, parent: Any = None) -> None:
        VTKObservationMixin.__init__(self)
        self._refreshing = False
        self._arrivals: list[Any] = []
        """Volumes that came while the panel was open and had no input. A loader adds the voxels later."""
        ScriptedLoadableModuleWidget.__init__(self, parent)  # without a parent, this calls setup

    def resourcePath(self, filename: str) -> str:
        return str(ROOT / "Resources" / filename)

    def setup(self) -> None:
        super().setup()
        page = slicer.util.loadUI(self.resourcePath("UI/SuperResolution.ui"))
        self.layout.addWidget(page)
        self.ui = ui = slicer.util.childWidgetVariables(page)
        self._fitters = AreaFitter(ui.formArea), AreaFitter(ui.messagesArea, hugs=True)
        self.logic = self.logic_class()
        self._status = Status(ui)
        self.form = Form(ui, self.logic.getParameterNode, self._tell_of_new_input)
        self._forecast = Forecast(ui, self.logic, self.form)
        self._device = DeviceLine(ui, self.logic, self._refresh)
        self._jobs = Jobs(ui, self.logic, self._status, self._refresh)
        self._jobs.on_success = self._device.find
        self._refresh_timer = make_timer(self._refresh)
        self._parameter_watcher = Watcher([vtk.vtkCommand.ModifiedEvent], self._refresh)
        self._node_watcher = Watcher(_NODE_EVENTS, self._refresh_soon)

        ui.fixCardButton.connect("clicked()", self._fix_card)
        ui.defaultsButton.connect("clicked()", self.form.restore_defaults)
        ui.findSeriesButton.connect("clicked()", self._find_series)
        ui.findGuidesButton.connect("clicked()", self._find_guides)
        ui.resolutionBox.connect("activated(int)", self._suggest_spacing)
        ui.regionSelector.connect("nodeAddedByUser(vtkMRMLNode*)", self._place_new_region)

        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self._on_scene_closing)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._on_node_leaving)
        self.addObserver(scene, scene.NodeAddedEvent, self._on_node_added)
        self.addObserver(scene, scene.NodeRemovedEvent, self._on_scene_changed)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._refresh, priority=-1.0)  # after the selectors
        self._refresh()

    def enter(self) -> None:
        self._jobs.is_module_open = True
        self._offer_as_input(slicer.util.getNodesByClass(SCALAR_VOLUME))
        self._device.find()
        self._refresh()

    def exit(self) -> None:
        self._jobs.is_module_open, self._arrivals = False, []

    def cleanup(self) -> None:
        self._jobs.cancel()
        self._device.forget()
        self.removeObservers()
        self._parameter_watcher.watch(())
        self._node_watcher.watch(())
        self._jobs.results.cleanup()
        self._refresh_timer.stop()
        shared_worker().release()

    @property
    def task(self) -> Task | None:
        """The job that was started last."""
        return self._jobs.task

    @property
    def busy(self) -> bool:
        return self._jobs.busy

    # Following the scene

    def _refresh_soon(self, *_event: Any) -> None:
        """Once whatever is changing a node has finished.

        Slicer's DICOM loader gives a volume its acquisition transform first, and then fills that without a signal.
        """
        self._refresh_timer.start(0)

    def _refresh(self, *_event: Any) -> None:
        if self._refreshing or slicer.mrmlScene.IsBatchProcessing():
            return
        self._refreshing = True
        try:
            parameters = self.logic.getParameterNode()
            self._offer_as_input([node for node in self._arrivals if not is_made_here(node)])
            self._arrivals = [node for node in self._arrivals if node.GetScene() and node.GetImageData() is None]
            kept_maps.remove_orphans()
            others = map(parameters.GetNodeReference, (REGION_ROLE, OUTPUT_ROLE))
            self._parameter_watcher.watch([parameters])
            self._node_watcher.watch([*nodes_read(parameters), *others, *self._arrivals])
            self.form.show()
            self._forecast.show(self.busy)
            self._device.show(self.busy)
            self._jobs.results.show(self.busy)
            self._jobs.queue.show()
            self._show_buttons(parameters)
            if self._forecast.can_try and not self._forecast.can_apply and self.parent.visible:
                self._refresh_timer.start(_MEMORY_CHECK_MILLISECONDS)  # the user may be closing other programs
        finally:
            self._refreshing = False

    def _show_buttons(self, parameters: Any) -> None:
        ui, jobs, volumes = self.ui, self._jobs, chosen_volumes(parameters)
        is_new = self._forecast.can_apply and not jobs.would_repeat(Job.chosen(parameters))
        ui.applyButton.enabled = is_new and not jobs.is_installing
        ui.applyButton.text = _("Queue") if is_new and self.busy and not jobs.is_installing else _("Apply")
        ui.previewButton.enabled = self._forecast.can_try and not self.busy
        ui.checkButton.enabled = self._forecast.can_try and not self.busy and len(volumes) == 1
        ui.findSeriesButton.enabled = ui.findGuidesButton.enabled = volumes[0] is not None
        ui.progressRow.visible = self.busy and not jobs.is_installing

    def _offer_as_input(self, nodes: list[Any]) -> None:
        """If there is no input, take the one of these that is on screen, or else the first."""
        parameters = self.logic.getParameterNode()
        if chosen_volumes(parameters)[0] is not None:
            return
        usable = [
            node
            for node in self._unused(nodes)
            if node.GetClassName() == SCALAR_VOLUME and node.GetScene() and node.GetImageData() is not None
            if not node.GetHideFromEditors()
        ]
        if usable:
            shown = views.shown().background
            self.form.choose(INPUT_ROLE, shown if shown in usable else usable[0])

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_leaving(self, scene: Any, _event: str, node: Any) -> None:
        self._arrivals = [other for other in self._arrivals if other is not node]
        self._jobs.let_go_of(node)
        if not scene.IsBatchProcessing():
            self.form.let_go_of(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_added(self, scene: Any, event: str, node: Any) -> None:
        if self._jobs.is_module_open and node.GetClassName() == SCALAR_VOLUME:
            self._arrivals.append(node)
        self._on_scene_changed(scene, event, node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_scene_changed(self, _scene: Any, _event: str, node: Any) -> None:
        if node.IsA("vtkMRMLVolumeNode") or node.IsA("vtkMRMLSequenceBrowserNode"):
            self._refresh_soon()

    def _on_scene_closing(self, *_event: Any) -> None:
        self._jobs.cancel()
        self._jobs.results.stop_comparing()
        self._status.clear()

    # Small helps with the form

    def _suggest_spacing(self, index: int) -> None:
        """A user who turns to typing a spacing starts from the automatic one, not from another scan's."""
        if RESOLUTIONS[index] in ("isotropic", "spacing") and (spacing := self._forecast.automatic_spacing()):
            self.form.change(isotropic=min(spacing), spacing_i=spacing[0], spacing_j=spacing[1], spacing_k=spacing[2])

    def _find_series(self) -> None:
        first = chosen_volumes(self.logic.getParameterNode())[0]
        found, others = self.logic.series_to_merge(first), self.logic.other_contrasts(first)
        self._status.say(wording.found_series(self._add_new(FURTHER_SERIES, found), bool(found), self._unused(others)))

    def _find_guides(self) -> None:
        found = self.logic.other_contrasts(chosen_volumes(self.logic.getParameterNode())[0])
        self._status.say(wording.found_guides(self._add_new(GUIDES, found), bool(found)))

    def _add_new(self, roles: NumberedRoles, found: list[Any]) -> list[Any]:
        """What the user has chosen stays."""
        for volume in (new := self._unused(found)):
            self.form.add(roles, volume)
        return new

    def _unused(self, volumes: list[Any]) -> list[Any]:
        parameters = self.logic.getParameterNode()
        taken = (*nodes_read(parameters), parameters.GetNodeReference(OUTPUT_ROLE))
        return [volume for volume in volumes if volume not in taken]

    def _tell_of_new_input(self, earlier_name: str, cleared: list[str]) -> None:
        if not self.busy:  # what was said of the last job is not about this input
            self._status.clear()
        if cleared:
            text = _("Cleared what was chosen for {name}: {choices}.")
            self._status.say(text.format(name=earlier_name, choices=", ".join(cleared)))

    def _place_new_region(self, roi: Any) -> None:
        views.leave_unfilled(roi)
        volume = chosen_volumes(self.logic.getParameterNode())[0]
        if volume is not None and volume.GetImageData() is not None:
            with suppress(SuperResolutionError):  # the forecast says what is wrong with the input
                grid = (acquired := acquisition_of(volume)).grid
                middle = as_box((size // 4 for size in grid.shape), (size - size // 4 for size in grid.shape))
                geometry.place_roi(roi, grid.cropped(middle), acquired.parent)

    def _fix_card(self) -> None:
        self._status.clear()
        if self._jobs.install(install.reinstall_for_nvidia):
            self._status.say(_("PyTorch was reinstalled."))
            self._device.find_again()
