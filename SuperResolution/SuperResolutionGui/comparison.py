"""Compare: an input above the result, in linked views."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import slicer
import vtk

from .labels import LABELS_OF_INPUT, LABELS_OF_RESULT
from .observing import Watcher
from .results import poses_of, put_aligned
from .selection import LABEL_MAP, SEGMENTATION
from .views import LOWER, UPPER, Layers

_LAYOUT = slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView
_BEFORE_COMPARING = "ViewsBeforeCompare"
_VIEWS_BEFORE = "SuperResolution.ViewsBeforeCompare"
"""The attribute of a segmentation's display node that holds the views in which it was shown."""
_ALIGNED_ROLE, _SERIES_ROLE = "AlignedSeries", "ComparedSeries"
_LAYOUT_AT_START = "MainWindow/layout"


class Comparison:
    """The input above the result, in views that move together and share one window and level.

    What it has to put back is noted in the parameter node, so that a scene saved meanwhile can leave it too.
    """

    def __init__(self, parameters: Any) -> None:
        """Set the views up, unless the scene was saved with them so."""
        manager, is_resumed = slicer.app.layoutManager(), self.is_under_way(parameters)
        layout = manager.layout
        if not is_resumed:
            manager.setLayout(_LAYOUT)
            slicer.app.processEvents()  # lets the views take their new size, on which the field of view depends
        self._parameters = parameters
        self._views = {name: manager.sliceWidget(name).mrmlSliceNode() for name in UPPER + LOWER}
        self._layers = {name: manager.sliceWidget(name).mrmlSliceCompositeNode() for name in UPPER + LOWER}
        self._displays: list[Any] = []
        self._watcher = Watcher([vtk.vtkCommand.ModifiedEvent], self._share_window)
        if is_resumed:
            self._previous = json.loads(parameters.GetParameter(_BEFORE_COMPARING))
            return
        links = {
            name: (self._views[name].GetViewGroup(), layers.GetLinkedControl(), layers.GetHotLinkedControl())
            for name, layers in self._layers.items()
        }
        self._previous = {"layout": layout, "links": links}
        for name, composite in self._layers.items():
            parameters.SetNodeReferenceID(_BEFORE_COMPARING + name, composite.GetLabelVolumeID())
        for upper, lower in zip(UPPER, LOWER, strict=True):
            _look_alike(self._views[upper], self._views[lower])
        for name in self._views:
            self._link(name, self._views[UPPER[0]].GetViewGroup(), True, True)  # links reach only their own group

    @staticmethod
    def is_under_way(parameters: Any) -> bool:
        manager = slicer.app.layoutManager()
        return manager is not None and manager.layout == _LAYOUT and bool(parameters.GetParameter(_BEFORE_COMPARING))

    @property
    def series(self) -> Any:
        """The further series that the upper row shows; None for the first input."""
        return self._parameters.GetNodeReference(_SERIES_ROLE)

    def show(self, source: Any, result: Any, layers: Layers, series: Any = None) -> None:
        """`series` is a further one of the merge, to show in place of `source`."""
        self._parameters.SetParameter(_BEFORE_COMPARING, json.dumps(self._previous))
        self._remove_aligned()
        upper, poses = source, poses_of(result)
        if (posed := series if series in poses else source) in poses:  # a guide's own result has a pose for its source
            upper = put_aligned(posed, poses[posed])
            self._parameters.SetNodeReferenceID(_ALIGNED_ROLE, upper.GetID())
            self._parameters.SetNodeReferenceID(_SERIES_ROLE, None if posed is source else posed.GetID())
        drawn, carried = map(result.GetNodeReference, (LABELS_OF_INPUT, LABELS_OF_RESULT))
        for name, composite in self._layers.items():
            shown, labels = (Layers(upper), drawn) if name in UPPER else (layers, carried)
            composite.SetBackgroundVolumeID(shown.background.GetID())
            composite.SetForegroundVolumeID(shown.foreground and shown.foreground.GetID())
            composite.SetForegroundOpacity(shown.opacity)
            if labels is None and name in UPPER:
                labels = self._parameters.GetNodeReference(_BEFORE_COMPARING + name)
            composite.SetLabelVolumeID(labels.GetID() if labels is not None and labels.IsA(LABEL_MAP) else None)
        for node in slicer.util.getNodesByClass(SEGMENTATION):
            # One that names no volume was there before the result, and so is taken for the input's.
            drawn_on = node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
            is_results = node is carried or (node is not drawn and drawn_on is result)
            is_inputs = node is drawn or drawn_on in (None, source, *poses)
            self._confine(node, LOWER if is_results else UPPER if is_inputs else ())
        self.share_window(source, result)

    def share_window(self, source: Any, result: Any) -> None:
        """A further series keeps its own window, since the result has the first input's units."""
        aligned = self._parameters.GetNodeReference(_ALIGNED_ROLE)
        volumes = (aligned or source, result) if self.series is None else ()
        self._displays = [node.GetDisplayNode() for node in volumes if node.GetDisplayNode()]
        self._watcher.watch(self._displays)
        if self._displays:
            self._share_window(self._displays[0])

    def close(self, is_quitting: bool = False) -> None:
        self._watcher.watch(())
        self._remove_aligned()
        for display in slicer.util.getNodesByClass("vtkMRMLSegmentationDisplayNode"):
            if (before := display.GetAttribute(_VIEWS_BEFORE)) is not None:
                display.RemoveAttribute(_VIEWS_BEFORE)
                _show_only_in(display, json.loads(before))
        for name, composite in self._layers.items():
            composite.SetLabelVolumeID(self._parameters.GetNodeReferenceID(_BEFORE_COMPARING + name))
            self._parameters.SetNodeReferenceID(_BEFORE_COMPARING + name, None)
        for name, previous in self._previous["links"].items():
            self._link(name, *previous)
        manager, settings = slicer.app.layoutManager(), slicer.app.userSettings()
        if manager is not None and manager.layout == _LAYOUT:
            manager.setLayout(self._previous["layout"])
        # By the time that a module is unloaded, Slicer has noted the layout with which to start next time.
        if is_quitting and str(settings.value(_LAYOUT_AT_START)) == str(_LAYOUT):
            settings.setValue(_LAYOUT_AT_START, self._previous["layout"])
        self._parameters.UnsetParameter(_BEFORE_COMPARING)

    def _remove_aligned(self) -> None:
        self._parameters.SetNodeReferenceID(_SERIES_ROLE, None)
        if (aligned := self._parameters.GetNodeReference(_ALIGNED_ROLE)) is not None:
            for node in (aligned.GetDisplayNode(), aligned.GetStorageNode(), aligned):
                if node is not None:
                    slicer.mrmlScene.RemoveNode(node)

    def _confine(self, segmentation: Any, row: Sequence[str]) -> None:
        """Limits a segmentation, among these six views, to those of `row`. Other views go on showing it or not."""
        others = {view.GetID() for view in slicer.util.getNodesByClass("vtkMRMLAbstractViewNode")}
        others -= {view.GetID() for view in self._views.values()}
        for display in map(segmentation.GetNthDisplayNode, range(segmentation.GetNumberOfDisplayNodes())):
            if display.GetAttribute(_VIEWS_BEFORE) is None:
                display.SetAttribute(_VIEWS_BEFORE, json.dumps(display.GetViewNodeIDs()))
            before = json.loads(display.GetAttribute(_VIEWS_BEFORE))
            allowed = [*sorted(others.intersection(before or others)), *(self._views[name].GetID() for name in row)]
            _show_only_in(display, allowed or ["no view"])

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


def _show_only_in(display: Any, view_identifiers: Sequence[str]) -> None:
    """An empty list stands for all views."""
    with slicer.util.NodeModify(display):
        display.RemoveAllViewNodeIDs()
        for identifier in view_identifiers:
            display.AddViewNodeID(identifier)


def _look_alike(model: Any, view: Any) -> None:
    view.GetSliceToRAS().DeepCopy(model.GetSliceToRAS())
    view.SetXYZOrigin(*model.GetXYZOrigin())
    width, (own_width, own_height, depth) = model.GetFieldOfView()[0], view.GetFieldOfView()
    view.SetFieldOfView(width, width * own_height / own_width, depth)
    view.UpdateMatrices()
