"""The slice views: where they cross, what they show, and the linked comparison."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.util import VTKObservationMixin

from . import geometry

_UPPER = ("Red", "Green", "Yellow")
_LOWER = ("Red+", "Green+", "Yellow+")


@dataclass(frozen=True)
class Layers:
    background: Any
    foreground: Any = None
    opacity: float = 0.0


def crossing(volume: Any) -> np.ndarray:
    """Where the three slice planes meet, in the volume's own frame (LPS) and moved into the volume if outside."""
    grid = geometry.own_grid(volume)
    index = (np.array(grid.shape) - 1) / 2
    views = [slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode") for name in _UPPER]
    if planes := [slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3] for view in views if view is not None]:
        normals, centres = np.array(planes)[:, :, 2], np.array(planes)[:, :, 3]
        # Views that are parallel leave a direction open; along it, the point stays at the first view's centre.
        shift = np.linalg.lstsq(normals, (normals * (centres - centres[0])).sum(axis=1), rcond=0.05)[0]
        index = grid.to_index(geometry.map_points(((centres[0] + shift) * geometry.FLIP)[None], None, volume)[0])
    return grid.to_lps(np.clip(index, 0, np.array(grid.shape) - 1))


def shown_volume() -> Any:
    view = slicer.mrmlScene.GetSingletonNode(_UPPER[0], "vtkMRMLSliceCompositeNode")
    return view and slicer.mrmlScene.GetNodeByID(view.GetBackgroundVolumeID() or "")


def show(layers: Layers) -> None:
    """In all slice views, which stay where the user is looking."""
    slicer.util.setSliceViewerLayers(layers.background, layers.foreground, foregroundOpacity=layers.opacity)


class Comparison(VTKObservationMixin):
    """The input above the result, in views that move together and share one window and level."""

    def __init__(self) -> None:
        super().__init__()
        manager = slicer.app.layoutManager()
        self._previous_layout = manager.layout
        manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView)
        slicer.app.processEvents()  # lets the views take their new size, on which the field of view depends
        self._views = {name: manager.sliceWidget(name).mrmlSliceNode() for name in _UPPER + _LOWER}
        self._layers = {name: manager.sliceWidget(name).mrmlSliceCompositeNode() for name in _UPPER + _LOWER}
        self._previous = {
            name: (self._views[name].GetViewGroup(), layers.GetLinkedControl(), layers.GetHotLinkedControl())
            for name, layers in self._layers.items()
        }
        self._displays: list[Any] = []
        for upper, lower in zip(_UPPER, _LOWER, strict=True):
            _look_alike(self._views[upper], self._views[lower])
        for name in self._views:
            self._link(name, self._views[_UPPER[0]].GetViewGroup(), True, True)  # links reach only their own group

    def show(self, source: Any, result: Any, layers: Layers) -> None:
        for name, composite in self._layers.items():
            shown = Layers(source) if name in _UPPER else layers
            composite.SetBackgroundVolumeID(shown.background.GetID())
            composite.SetForegroundVolumeID(shown.foreground and shown.foreground.GetID())
            composite.SetForegroundOpacity(shown.opacity)
        self.removeObservers()
        self._displays = [node.GetDisplayNode() for node in (source, result) if node.GetDisplayNode()]
        for display in self._displays:
            self.addObserver(display, vtk.vtkCommand.ModifiedEvent, self._share_window)
        if self._displays:
            self._share_window(self._displays[0])

    def close(self) -> None:
        self.removeObservers()
        for name, previous in self._previous.items():
            self._link(name, *previous)
        manager = slicer.app.layoutManager()
        if manager is not None and manager.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView:
            manager.setLayout(self._previous_layout)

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
