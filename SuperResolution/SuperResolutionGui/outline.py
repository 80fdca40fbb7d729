"""A line around the preview, which could not be found on a scan whose slices it leaves much as they were."""

from __future__ import annotations

from typing import Any

import slicer
import vtk

from . import geometry


class Outline:
    """A hidden model that no scene saves."""

    def __init__(self) -> None:
        self._model: Any = None
        self._drawn: tuple[Any, ...] | None = None

    def draw_around(self, volume: Any) -> None:
        """None takes the line away."""
        grid = geometry.own_grid(volume) if volume is not None and volume.GetImageData() is not None else None
        wanted = None if grid is None else (volume, volume.GetTransformNodeID(), grid.corners_lps().tolist())
        if wanted == self._drawn:
            return
        model, self._model, self._drawn = self._model, None, wanted
        if model is not None and model.GetScene() is not None:
            for node in (model.GetDisplayNode(), model):
                slicer.mrmlScene.RemoveNode(node)
        if grid is None:
            return
        cube, place, box = vtk.vtkCubeSource(), vtk.vtkTransform(), vtk.vtkTransformPolyDataFilter()
        cube.SetBounds([edge for size in grid.size_ijk for edge in (-0.5, size - 0.5)])
        place.SetMatrix(geometry.ijk_to_ras(grid))
        box.SetInputConnection(cube.GetOutputPort())
        box.SetTransform(place)
        box.Update()

        self._model, display = slicer.vtkMRMLModelNode(), slicer.vtkMRMLModelDisplayNode()
        display.SetColor(1, 1, 0)
        display.SetSliceIntersectionThickness(2)
        display.Visibility2DOn()
        display.Visibility3DOff()
        for node in (display, self._model):
            node.HideFromEditorsOn()
            node.SaveWithSceneOff()
            slicer.mrmlScene.AddNode(node)
        self._model.SetAndObserveMesh(box.GetOutput())
        self._model.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
        self._model.SetAndObserveDisplayNodeID(display.GetID())
