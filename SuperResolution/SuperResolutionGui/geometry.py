"""Where the scene's nodes lie, in the library's terms.

A job is computed in its first input's frame, before the parent transform of its `Acquired` grid, and the result is put
under the same transform. So any parent, linear or not, is honoured without resampling the scan. Whatever else enters
the job (further series, mask, region, the slice views' crossing) is brought into that frame here. A frame is named by
its transform node, or by None for the world. Points are LPS, in mm.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from SuperResolutionLib.volume.grid import LPS_TO_RAS, Grid

FLIP = np.diag(LPS_TO_RAS)[:3]
"""Multiplying a point by this turns LPS into RAS, and back."""


def own_grid(volume: Any) -> Grid:
    """The volume node's grid, before its parent transform."""
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return image_grid(volume.GetImageData(), matrix)


def image_grid(image: Any, ijk_to_ras: Any) -> Grid:
    ijk_to_lps = LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(ijk_to_ras)
    ijk_to_lps[:, 3] = ijk_to_lps @ [*image.GetExtent()[::2], 1]  # a segmentation's extent need not start at 0
    return Grid.from_ijk(image.GetDimensions(), ijk_to_lps)


def ijk_to_ras(grid: Grid) -> Any:
    return slicer.util.vtkMatrixFromArray(LPS_TO_RAS @ grid.ijk_to_lps)


def is_warped(frame: Any) -> bool:
    return frame is not None and not frame.IsTransformToWorldLinear()


def transform_between(source: Any, target: Any) -> Any:
    """From one frame to another, in RAS."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def map_points(points_lps: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """[n, 3] points from one frame to another."""
    given, mapped = vtk.vtkPoints(), vtk.vtkPoints()
    given.SetData(numpy_support.numpy_to_vtk(np.ascontiguousarray(points_lps * FLIP), deep=True))
    mapped.SetDataTypeToDouble()
    transform_between(source, target).TransformPoints(given, mapped)
    return numpy_support.vtk_to_numpy(mapped.GetData()) * FLIP


def placed_grid(grid: Grid, source: Any, target: Any) -> tuple[Grid, bool]:
    """The straight grid that is nearest to `grid` in another frame, and whether it is near enough to stand in."""
    if source is target:
        return grid, True
    counts = (int(np.clip(grid.shape[0], 2, 128)), 5, 5)  # unequal slice spacing can affect a single slice
    axes = [np.linspace(0, max(size - 1, 1), count) for size, count in zip(grid.shape, counts, strict=True)]
    indices = np.array(list(product(*axes)))
    points = map_points(grid.to_lps(indices), source, target)
    fit = np.linalg.lstsq(np.column_stack([indices, np.ones(len(indices))]), points, rcond=None)[0]
    placed = Grid(grid.shape, np.vstack([fit.T, [0, 0, 0, 1]]))
    return placed, bool(np.abs(placed.to_index(points) - indices).max() < 0.02)


def roi_points(roi: Any, frame: Any) -> np.ndarray:
    """Points that span the box as it is drawn, in `frame`."""
    steps = np.linspace(-0.5, 0.5, 5 if is_warped(frame) else 2)  # a warp bends the faces
    in_box = np.array(list(product(steps, repeat=3))) * roi.GetSize()
    box_to_lps = LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(roi.GetObjectToWorldMatrix())
    return map_points(in_box @ box_to_lps[:3, :3].T + box_to_lps[:3, 3], None, frame)


def place_roi(roi: Any, grid: Grid, frame: Any) -> None:
    """Put the box around `grid`, which lies in `frame`."""
    corners = map_points(grid.corners_lps(), frame, None) * FLIP
    cube = corners.reshape(2, 2, 2, 3)
    edges = np.column_stack([np.diff(cube, axis=axis).reshape(4, 3).mean(axis=0) for axis in (2, 1, 0)])
    axes = np.linalg.qr(edges)[0]  # a box has right angles, whatever the grid has
    axes[:, 2] *= np.sign(np.linalg.det(axes))
    box_to_world = np.eye(4)
    box_to_world[:3] = np.column_stack([axes, corners.mean(axis=0)])
    roi.SetAndObserveTransformNodeID(None)
    roi.SetAndObserveObjectToNodeMatrix(slicer.util.vtkMatrixFromArray(box_to_world))
    roi.SetSize(np.ptp(corners @ axes, axis=0).tolist())
