"""Finished voxels as nodes of the scene, with a record of how they were made."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib import __version__
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.request import Request

from . import dicom
from .geometry import ijk_to_ras, own_grid
from .selection import SCALAR_VOLUME
from .transfer import Image

FORMAT = 3
METHOD_ATTRIBUTE = "SuperResolution.Method"
_PREFIX = "SuperResolution."
_INPUT_ROLE = "SuperResolutionInput"
_POSE_ROLE, _POSED_ROLE = "SuperResolutionPose", "SuperResolutionSeries"
_SHARP_GUIDE_ROLE = "SuperResolutionSharpGuide"
_OVERLAY_ATTRIBUTE, _UNDER_OVERLAY_ROLE = "SuperResolution.Overlay", "SuperResolutionResult"


@dataclass(frozen=True)
class Record:
    """Kept in the result's attributes, and so saved with the scene."""

    request: Request
    report: dict[str, Any]
    """That of `Result.to_json`. From format 3 it also has "warnings", "left_out" and the provenance "record"."""
    source: Any
    """The first input, or None if it has left the scene."""

    @property
    def has_attribution(self) -> bool:
        """The map is of MTVNet on the input alone, and would say nothing true of a result that others guided."""
        return self.report["method"] == "mtvnet" and not (self.report.get("guide") or self.report.get("as_guide"))

    def attach(self, node: Any) -> None:
        attributes = {
            "Format": FORMAT,
            "Version": __version__,
            "Method": self.report["method"],
            "Weights": self.report["weights"] or "none",
            "Settings": json.dumps(asdict(self.request)),
            "Report": json.dumps(self.report),
        }
        for name, value in attributes.items():
            node.SetAttribute(_PREFIX + name, str(value))
        node.SetNodeReferenceID(_INPUT_ROLE, self.source.GetID())

    @classmethod
    def of(cls, node: Any) -> Record:
        if (stored_format := node.GetAttribute(_PREFIX + "Format")) not in ("1", "2", str(FORMAT)):
            message = _("{name} was not made by this version of Super Resolution; update the extension")
            raise SuperResolutionError(message.format(name=node.GetName()))
        settings, report = (json.loads(node.GetAttribute(_PREFIX + name)) for name in ("Settings", "Report"))
        if stored_format == "1":  # which had other names, and did not say what profile was assumed
            report["scans"] = [{**scan, "residual": scan["misfit"], "profile": ""} for scan in report.pop("stacks")]
        return cls(Request(**settings), report, node.GetNodeReference(_INPUT_ROLE))


def keep_poses(result: Any, poses: Sequence[tuple[Any, Any]]) -> None:
    """Each is a further series, and the transform node that lays it on the result."""
    result.RemoveNodeReferenceIDs(_POSE_ROLE)
    for series, transform in poses:
        transform.SetNodeReferenceID(_POSED_ROLE, series.GetID())
        result.AddNodeReferenceID(_POSE_ROLE, transform.GetID())
        dicom.put_beside(transform, result)


def poses_of(result: Any) -> dict[Any, Any]:
    """Those of which both nodes are still in the scene."""
    transforms = _references(result, _POSE_ROLE)
    return {series: node for node in transforms if (series := node.GetNodeReference(_POSED_ROLE)) is not None}


def keep_sharp_guides(result: Any, nodes: Sequence[Any]) -> None:
    result.RemoveNodeReferenceIDs(_SHARP_GUIDE_ROLE)
    for node in nodes:
        result.AddNodeReferenceID(_SHARP_GUIDE_ROLE, node.GetID())


def sharp_guides_of(result: Any) -> list[Any]:
    return _references(result, _SHARP_GUIDE_ROLE)


def _references(node: Any, role: str) -> list[Any]:
    nodes = (node.GetNthNodeReference(role, number) for number in range(node.GetNumberOfNodeReferences(role)))
    return [each for each in nodes if each is not None]


def is_by_replaced_network(node: Any) -> bool:
    """Whether a result of MTVNet came from built-in weights that are no longer the built-in ones."""
    return node.GetAttribute(_PREFIX + "Format") == "1" and Record.of(node).request.weights is None


def is_made_here(node: Any) -> bool:
    """Whether a volume is a result, a preview, an overlay or an aligned series."""
    return any(name.startswith(_PREFIX) for name in node.GetAttributeNames())


def put_volume(image: Image, parent: Any, record: Record, name: str, node: Any = None) -> Any:
    """Make `node`, or a new volume called `name`, hold `image` under the transform `parent`, looking like its input."""
    node, source = _display_ready(node, name), record.source
    with slicer.util.NodeModify(node):
        if (shown := source.GetDisplayNode()) is not None:
            node.GetDisplayNode().SetAndObserveColorNodeID(shown.GetColorNodeID())
            node.GetDisplayNode().SetWindowLevel(shown.GetWindow(), shown.GetLevel())
        node.GetDisplayNode().SetAutoWindowLevel(shown is None)
        node.SetVoxelValueQuantity(source.GetVoxelValueQuantity())
        node.SetVoxelValueUnits(source.GetVoxelValueUnits())
        record.attach(node)
        _fill(node, image, parent)
        dicom.file_beside(node, source)
    return node


def put_aligned(series: Any, pose: Any) -> Any:
    """A second node for the voxels of a series, under its pose, so that the series itself need not be moved."""
    node = _display_ready(None, _("{name} aligned").format(name=series.GetName()))
    with slicer.util.NodeModify(node):
        node.SetAttribute(_PREFIX + "Aligned", "1")
        if (shown := series.GetDisplayNode()) is not None:
            node.GetDisplayNode().SetAndObserveColorNodeID(shown.GetColorNodeID())
            node.GetDisplayNode().SetWindowLevel(shown.GetWindow(), shown.GetLevel())
        _fill(node, Image(series.GetImageData(), own_grid(series)), pose)
    return node


def put_overlay(
    image: Image, parent: Any, result: Any, kind: str, name: str, node: Any, limits: Sequence[float]
) -> Any:
    """Likewise for a result, transparent below `limits[0]`, and from red there to yellow at `limits[1]`."""
    node = _display_ready(node, name)
    with slicer.util.NodeModify(node):
        display = node.GetDisplayNode()
        display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeIron")
        display.SetWindowLevelMinMax(*limits)
        display.SetThreshold(limits[0], 1e30)
        display.ApplyThresholdOn()
        node.SetAttribute(_OVERLAY_ATTRIBUTE, kind)
        node.SetNodeReferenceID(_UNDER_OVERLAY_ROLE, result.GetID())
        _fill(node, image, parent)
    return node


def overlay_kind(node: Any, result: Any) -> str | None:
    """The `kind` that `put_overlay` was given, if `node` is an overlay for that result."""
    is_for_result = node is not None and result is not None and node.GetNodeReference(_UNDER_OVERLAY_ROLE) is result
    return node.GetAttribute(_OVERLAY_ATTRIBUTE) if is_for_result else None


def _display_ready(node: Any, name: str) -> Any:
    scene = slicer.mrmlScene
    if node is None or node.GetScene() is None:
        node = scene.AddNewNodeByClass(SCALAR_VOLUME, scene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    # Before the voxels arrive, or Slicer would stall over their histogram.
    node.GetDisplayNode().AutoWindowLevelOff()
    node.GetDisplayNode().AutoThresholdOff()
    node.GetDisplayNode().ApplyThresholdOff()
    return node


def _fill(node: Any, image: Image, parent: Any) -> None:
    node.SetIJKToRASMatrix(ijk_to_ras(image.grid))
    node.SetAndObserveImageData(image.data)
    node.SetAndObserveTransformNodeID(parent.GetID() if parent and parent.GetScene() else None)
