"""The slice views: where they cross, what they show, and the linked comparison."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.util import VTKObservationMixin

from SuperResolutionLib.volume.grid import Grid

from . import geometry

_UPPER = ("Red", "Green", "Yellow")
_LOWER = ("Red+", "Green+", "Yellow+")
_LAYOUT = slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView
_BEFORE_COMPARING = "ViewsBeforeCompare"
_LAYOUT_AT_START = "MainWindow/layout"


@dataclass(frozen=True)
class Layers:
    background: Any
    foreground: Any = None
    opacity: float = 0.0


def crossing(grid: Grid, frame: Any) -> np.ndarray:
    """Where the three slice planes meet, in the grid's frame (LPS) and moved into the grid if outside."""
    index = (np.array(grid.shape) - 1) / 2
    views = [slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode") for name in _UPPER]
    if planes := [slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3] for view in views if view is not None]:
        normals, centres = np.array(planes)[:, :, 2], np.array(planes)[:, :, 3]
        # Views that are parallel leave a direction open; along it, the point stays at the first view's centre.
        shift = np.linalg.lstsq(normals, (normals * (centres - centres[0])).sum(axis=1), rcond=0.05)[0]
        index = grid.to_index(geometry.map_points(((centres[0] + shift) * geometry.FLIP)[None], None, frame)[0])
    return grid.to_lps(np.clip(index, 0, np.array(grid.shape) - 1))


def shown(in_comparison: bool = False) -> Layers:
    """What the first slice view holds, or the first of the result's row."""
    view = slicer.mrmlScene.GetSingletonNode((_LOWER if in_comparison else _UPPER)[0], "vtkMRMLSliceCompositeNode")
    identifiers = (view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()) if view else ("", "")
    return Layers(*(slicer.mrmlScene.GetNodeByID(identifier or "") for identifier in identifiers))


def show(layers: Layers) -> None:
    """In all slice views, which stay where the user is looking."""
    slicer.util.setSliceViewerLayers(layers.background, layers.foreground, foregroundOpacity=layers.opacity)


def leave_unfilled(roi: Any) -> None:
    """A new box is filled, which tints the very slices that are to be judged."""
    roi.CreateDefaultDisplayNodes()
    roi.GetDisplayNode().FillVisibilityOff()


class Comparison(VTKObservationMixin):
    """The input above the result, in views that move together and share one window and level.

    What it has to put back is noted in the parameter node, so that a scene saved meanwhile can leave it too.
    """

    def __init__(self, parameters: Any) -> None:
        """Set the views up, unless the scene was saved with them so."""
        super().__init__()
        manager, is_resumed = slicer.app.layoutManager(), self.is_under_way(parameters)
        layout = manager.layout
        if not is_resumed:
            manager.setLayout(_LAYOUT)
            slicer.app.processEvents()  # lets the views take their new size, on which the field of view depends
        self._parameters = parameters
        self._views = {name: manager.sliceWidget(name).mrmlSliceNode() for name in _UPPER + _LOWER}
        self._layers = {name: manager.sliceWidget(name).mrmlSliceCompositeNode() for name in _UPPER + _LOWER}
        self._displays: list[Any] = []
        if is_resumed:
            self._previous = json.loads(parameters.GetParameter(_BEFORE_COMPARING))
            return
        links = {
            name: (self._views[name].GetViewGroup(), layers.GetLinkedControl(), layers.GetHotLinkedControl())
            for name, layers in self._layers.items()
        }
        self._previous = {"layout": layout, "links": links}
        for upper, lower in zip(_UPPER, _LOWER, strict=True):
            _look_alike(self._views[upper], self._views[lower])
        for name in self._views:
            self._link(name, self._views[_UPPER[0]].GetViewGroup(), True, True)  # links reach only their own group

    @staticmethod
    def is_under_way(parameters: Any) -> bool:
        manager = slicer.app.layoutManager()
        return manager is not None and manager.layout == _LAYOUT and bool(parameters.GetParameter(_BEFORE_COMPARING))

    def show(self, source: Any, result: Any, layers: Layers) -> None:
        for name, composite in self._layers.items():
            shown = Layers(source) if name in _UPPER else layers
            composite.SetBackgroundVolumeID(shown.background.GetID())
            composite.SetForegroundVolumeID(shown.foreground and shown.foreground.GetID())
            composite.SetForegroundOpacity(shown.opacity)
        self.share_window(source, result)
        self._parameters.SetParameter(_BEFORE_COMPARING, json.dumps(self._previous))

    def share_window(self, source: Any, result: Any) -> None:
        self.removeObservers()
        self._displays = [node.GetDisplayNode() for node in (source, result) if node.GetDisplayNode()]
        for display in self._displays:
            self.addObserver(display, vtk.vtkCommand.ModifiedEvent, self._share_window)
        if self._displays:
            self._share_window(self._displays[0])

    def close(self, is_quitting: bool = False) -> None:
        self.removeObservers()
        for name, previous in self._previous["links"].items():
            self._link(name, *previous)
        manager, settings = slicer.app.layoutManager(), slicer.app.userSettings()
        if manager is not None and manager.layout == _LAYOUT:
            manager.setLayout(self._previous["layout"])
        # By the time that a module is unloaded, Slicer has noted the layout with which to start next time.
        if is_quitting and str(settings.value(_LAYOUT_AT_START)) == str(_LAYOUT):
            settings.setValue(_LAYOUT_AT_START, self._previous["layout"])
        self._parameters.UnsetParameter(_BEFORE_COMPARING)

    def _link(self, name: str, group: int, linked: bool, hot: bool) -> None:
        self._views[name].SetViewGroup(group)
        self._layers[name].SetLinkedControl(linked)
        self._layers[name].SetHotLinkedControl(hot)

    def _share_window(self, changed: Any, _event: Any = None) -> None:
        window = changed.GetWindow(), changed.GetLevel()
        for display in self._displays:
            if (display.GetWindow(), display.GetLevel()) != window:
                with slicer.util.NodeModify(display):
                    display.AutoWindowLevelOff()
                    display.SetWindowLevel(*window)


def _look_alike(model: Any, view: Any) -> None:
    view.GetSliceToRAS().DeepCopy(model.GetSliceToRAS())
    view.SetXYZOrigin(*model.GetXYZOrigin())
    width, (own_width, own_height, depth) = model.GetFieldOfView()[0], view.GetFieldOfView()
    view.SetFieldOfView(width, width * own_height / own_width, depth)
    view.UpdateMatrices()
