"""Each result's difference from its input, kept in the scene so that it is saved with it.

It lies in a sequence of one frame. A volume node would be offered in every selector of the application, and a hidden
one is left out by the Save dialog.
"""

from __future__ import annotations

from typing import Any

import slicer
from slicer.i18n import tr as _

from . import geometry, sequences
from .transfer import Image

_LIMIT = "SuperResolution.DifferenceLimit"
_RESULT_ROLE = "SuperResolutionResult"


def keep(result: Any, image: Image, limit: float) -> None:
    """`limit` is the size of the differences that stand out most."""
    if (stale := _holder(result)) is not None:
        slicer.mrmlScene.RemoveNode(stale)
    holder, model = slicer.vtkMRMLSequenceNode(), slicer.vtkMRMLScalarVolumeNode()
    holder.SetName(slicer.mrmlScene.GenerateUniqueName(_("{name} difference data").format(name=result.GetName())))
    holder.SetAttribute(slicer.vtkMRMLSubjectHierarchyConstants.GetSubjectHierarchyExcludeFromTreeAttributeName(), "1")
    holder.SetAttribute(_LIMIT, repr(limit))
    holder.SetNodeReferenceID(_RESULT_ROLE, result.GetID())
    slicer.mrmlScene.AddNode(holder)
    model.SetIJKToRASMatrix(geometry.ijk_to_ras(image.grid))
    sequences.put_frame(holder, "0", image.data, model)


def of(result: Any) -> tuple[Image, float] | None:
    """What `keep` was given."""
    if result is None or (holder := _holder(result)) is None or not holder.GetNumberOfDataNodes():
        return None
    frame = holder.GetNthDataNode(0)
    return Image(frame.GetImageData(), geometry.own_grid(frame)), float(holder.GetAttribute(_LIMIT))


def remove_orphans() -> None:
    """Those whose result has left the scene."""
    while (orphan := _holder(None)) is not None:
        slicer.mrmlScene.RemoveNode(orphan)


def _holder(result: Any) -> Any:
    holders = (node for node in slicer.util.getNodesByClass(sequences.SEQUENCE) if node.GetAttribute(_LIMIT))
    return next((holder for holder in holders if holder.GetNodeReference(_RESULT_ROLE) is result), None)
