"""Where a job's results belong when it ends, which is not where it began if the user has moved its input meanwhile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.volume.grid import LPS_TO_RAS

from . import geometry
from .acquisition import acquisition_of
from .selection import Selection
from .transfer import Image

_SAME_PLACE_MM = 1e-4


@dataclass(frozen=True, eq=False)
class Placement:
    parent: Any
    """The transform node under which results go; None for the world."""
    motion: np.ndarray
    """4 x 4, in LPS: from the frame in which the job was computed to that of `parent`."""
    warnings: tuple[str, ...] = ()

    def of(self, image: Image) -> Image:
        return replace(image, grid=image.grid.moved(self.motion))


class Outset:
    """How the inputs lay when a job started."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._voxels = _voxels_version(selection.first)
        self._further = {volume: _ijk_to_frame(volume, selection.parent) for volume in selection.scans[1:]}

    def placement(self) -> Placement:
        """On the first input as it lies now, unless its voxels are no longer those that the job read."""
        first, then = self._selection.first, self._selection.acquisitions[0]
        # A sequence that plays changes the voxels of the volume that shows it, and a job of all frames has read each.
        is_same = bool(self._selection.frames) or _voxels_version(first) == self._voxels
        try:
            now = acquisition_of(first) if is_same else None
        except SuperResolutionError:
            now = None
        if now is None or now.grid.shape != then.grid.shape:
            text = _(
                "{name} was changed while the job ran. The result is of what it was before, and lies where that did."
            )
            return Placement(then.parent, np.eye(4), (text.format(name=first.GetName()),))
        if (
            now.parent is then.parent
            and np.abs(now.grid.corners_lps() - then.grid.corners_lps()).max() < _SAME_PLACE_MM
        ):
            return Placement(then.parent, np.eye(4))
        text = _("{name} was moved while the job ran, and the result was moved with it.").format(name=first.GetName())
        return Placement(now.parent, now.grid.index_to_lps @ np.linalg.inv(then.grid.index_to_lps), (text,))

    def put_pose(self, volume: Any, pose_lps: np.ndarray, placement: Placement, result: Any) -> Any:
        """A transform node that lays a further series or a guide on the result, if it is made that volume's parent.

        `pose_lps` is the motion that the job found, in the job's frame. The node holds the transforms that the series
        had when the job started too, so it replaces them.
        """
        ras_to_ijk = vtk.vtkMatrix4x4()
        volume.GetRASToIJKMatrix(ras_to_ijk)
        pose_ras = slicer.util.vtkMatrixFromArray(LPS_TO_RAS @ placement.motion @ pose_lps @ LPS_TO_RAS)
        whole, linear = _in_turn(ras_to_ijk, self._further[volume], pose_ras), vtk.vtkTransform()
        name = _("{series} onto {result}").format(series=volume.GetName(), result=result.GetName())
        is_linear = slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(whole, linear)
        kind = "vtkMRMLLinearTransformNode" if is_linear else "vtkMRMLTransformNode"
        node = slicer.mrmlScene.AddNewNodeByClass(kind, slicer.mrmlScene.GenerateUniqueName(name))
        if is_linear:
            node.SetMatrixTransformToParent(linear.GetMatrix())
        else:
            node.SetAndObserveTransformToParent(whole)
        node.SetAndObserveTransformNodeID(result.GetTransformNodeID())
        return node


def _voxels_version(volume: Any) -> int | None:
    """VTK counts modifications across all objects, so another array never has the same count."""
    image = volume.GetImageData()
    scalars = image.GetPointData().GetScalars() if image is not None else None
    return None if scalars is None else scalars.GetMTime()


def _ijk_to_frame(volume: Any, frame: Any) -> Any:
    """In RAS, and a copy, which stays as it is when the scene's transforms change."""
    ijk_to_ras, copy = vtk.vtkMatrix4x4(), vtk.vtkGeneralTransform()
    volume.GetIJKToRASMatrix(ijk_to_ras)
    live = _in_turn(ijk_to_ras, geometry.transform_between(volume.GetParentTransformNode(), frame))
    slicer.vtkMRMLTransformNode.DeepCopyTransform(copy, live)
    return copy


def _in_turn(*steps: Any) -> Any:
    transform = vtk.vtkGeneralTransform()
    transform.PostMultiply()
    for step in steps:
        transform.Concatenate(step)
    return transform
