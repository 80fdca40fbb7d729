"""The slice views: where they cross, and what they show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from SuperResolutionLib.volume.grid import Grid

from . import geometry

UPPER = ("Red", "Green", "Yellow")
LOWER = ("Red+", "Green+", "Yellow+")


@dataclass(frozen=True)
class Layers:
    background: Any
    foreground: Any = None
    opacity: float = 0.0


def crossing(grid: Grid, frame: Any) -> np.ndarray:
    """Where the three slice planes meet, in the grid's frame (LPS) and moved into the grid if outside."""
    index = (np.array(grid.shape) - 1) / 2
    views = [slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode") for name in UPPER]
    if planes := [slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3] for view in views if view is not None]:
        normals, centres = np.array(planes)[:, :, 2], np.array(planes)[:, :, 3]
        # Views that are parallel leave a direction open; along it, the point stays at the first view's centre.
        shift = np.linalg.lstsq(normals, (normals * (centres - centres[0])).sum(axis=1), rcond=0.05)[0]
        index = grid.to_index(geometry.map_points(((centres[0] + shift) * geometry.FLIP)[None], None, frame)[0])
    return grid.to_lps(np.clip(index, 0, np.array(grid.shape) - 1))


def shown(in_comparison: bool = False) -> Layers:
    """What the first slice view holds, or the first of the result's row."""
    view = slicer.mrmlScene.GetSingletonNode((LOWER if in_comparison else UPPER)[0], "vtkMRMLSliceCompositeNode")
    identifiers = (view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()) if view else ("", "")
    return Layers(*(slicer.mrmlScene.GetNodeByID(identifier or "") for identifier in identifiers))


def show(layers: Layers) -> None:
    """In all slice views, which stay where the user is looking."""
    slicer.util.setSliceViewerLayers(layers.background, layers.foreground, foregroundOpacity=layers.opacity)


def leave_unfilled(roi: Any) -> None:
    """A new box is filled, which tints the very slices that are to be judged."""
    roi.CreateDefaultDisplayNodes()
    roi.GetDisplayNode().FillVisibilityOff()
