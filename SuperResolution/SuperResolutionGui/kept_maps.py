"""A result's difference from its input and its uncertainty, kept in the scene so that they are saved with it.

Each lies in a sequence node. A volume node would be offered in every selector of the application, and a hidden one is
left out by the Save dialog.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import slicer
from slicer.i18n import tr as _
from vtk.util import numpy_support

from SuperResolutionLib.worker import companding

from . import geometry, sequences, transfer
from .transfer import Image

DIFFERENCE, UNCERTAINTY = "difference", "uncertainty"
_LIMITS = {DIFFERENCE: "SuperResolution.DifferenceLimit", UNCERTAINTY: "SuperResolution.UncertaintyLimit"}
"""The attribute that tells each kind of holder."""
_TOP = "SuperResolution.CompandedTo"
_RESULT_ROLE = "SuperResolutionResult"


def keep(result: Any, kind: str, frames: Sequence[Image], limit: float, top: float | None = None) -> None:
    """`limit` is the size of the values that stand out most, and `top` that of `companding`, if it was used.

    No frames leave the result without a map of that kind.
    """
    if (stale := _holder(result, kind)) is not None:
        slicer.mrmlScene.RemoveNode(stale)
    if not frames:
        return
    holder, model = slicer.vtkMRMLSequenceNode(), slicer.vtkMRMLScalarVolumeNode()
    name = _("{name} difference data") if kind == DIFFERENCE else _("{name} uncertainty data")
    holder.SetName(slicer.mrmlScene.GenerateUniqueName(name.format(name=result.GetName())))
    holder.SetAttribute(slicer.vtkMRMLSubjectHierarchyConstants.GetSubjectHierarchyExcludeFromTreeAttributeName(), "1")
    holder.SetAttribute(_LIMITS[kind], repr(limit))
    holder.SetAttribute(_TOP, None if top is None else repr(top))
    holder.SetNodeReferenceID(_RESULT_ROLE, result.GetID())
    slicer.mrmlScene.AddNode(holder)
    model.SetIJKToRASMatrix(geometry.ijk_to_ras(frames[0].grid))
    for number, image in enumerate(frames):
        sequences.put_frame(holder, str(number), image.data, model)


def has(result: Any, kind: str) -> bool:
    return result is not None and (holder := _holder(result, kind)) is not None and holder.GetNumberOfDataNodes() > 0


def of(result: Any, kind: str) -> tuple[Image, float] | None:
    """The map in the input's units, and its limit. Of several frames, the one that the result shows."""
    if not has(result, kind):
        return None
    holder = _holder(result, kind)
    frame = holder.GetNthDataNode(min(sequences.frame_shown(result), holder.GetNumberOfDataNodes() - 1))
    image = Image(frame.GetImageData(), geometry.own_grid(frame))
    if top := holder.GetAttribute(_TOP):
        codes = numpy_support.vtk_to_numpy(image.data.GetPointData().GetScalars())
        image = transfer.image_of(companding.expand(codes, float(top)), image.grid)
    return image, float(holder.GetAttribute(_LIMITS[kind]))


def remove_orphans() -> None:
    """Those whose result has left the scene."""
    for kind in _LIMITS:
        while (orphan := _holder(None, kind)) is not None:
            slicer.mrmlScene.RemoveNode(orphan)


def _holder(result: Any, kind: str) -> Any:
    holders = (node for node in slicer.util.getNodesByClass(sequences.SEQUENCE) if node.GetAttribute(_LIMITS[kind]))
    return next((holder for holder in holders if holder.GetNodeReference(_RESULT_ROLE) is result), None)
