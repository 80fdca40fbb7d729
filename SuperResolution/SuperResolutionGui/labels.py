"""A label map or segmentation on its way to the result's grid, where it becomes a new node of the same kind."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import dicom, geometry, transfer
from .selection import LABEL_MAP, SEGMENTATION, Selection
from .task import Steps
from .transfer import Image

LABELS_OF_RESULT = "SuperResolutionLabels"
"""The role under which a result refers to the labels that were carried with it."""
LABELS_OF_INPUT = "SuperResolutionDrawnLabels"
"""Likewise, to those from which they were made."""
_VOXELS, _SURFACE = "Binary labelmap", "Closed surface"


class Labels:
    """A segmentation is taken as it is now, since the user may go on editing it while the job runs."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._source = selection, selection.labels
        self._segmentation: Any = None
        self._layers: dict[int, Image] = {}
        """Those that hold voxels, by their number. Segments that overlap lie in different layers."""
        if self._source.IsA(SEGMENTATION):
            self._copy_segmentation()
        elif (data := self._source.GetImageData()) is not None and data.GetNumberOfPoints():
            self._layers[0] = Image(data, geometry.own_grid(self._source))
        if not self._layers:
            raise SuperResolutionError(
                _("{name} is empty; paint it, or carry no labels").format(name=self._source.GetName())
            )

    def send(self, folder: Path) -> Steps[list[dict[str, Any]]]:
        sent = []
        for number, image in self._layers.items():
            sent.append((yield from transfer.send_labels(image, self._selection, folder / f"labels{number}.raw")))
        return sent

    def notes(self, values: Sequence[Collection[float]]) -> list[str]:
        """On the segments that come out empty. `values` are those that each sent layer holds on the result's grid."""
        held = dict(zip(self._layers, values, strict=True))
        names = [
            segment.GetName()
            for _identifier, segment, layer in self._segments()
            if segment.GetLabelValue() not in held.get(layer, ())
        ]
        return [
            _("These segments have no voxels on the result's grid: {names}.").format(names=", ".join(names))
        ] * bool(names)

    def put(self, images: Sequence[Image], result: Any) -> Any:
        """The new node, from the sent layers as they came back."""
        scene, shown = slicer.mrmlScene, self._source.GetDisplayNode()
        name = scene.GenerateUniqueName(_("{name} sharp").format(name=self._source.GetName()))
        node = scene.AddNewNodeByClass(LABEL_MAP if self._segmentation is None else SEGMENTATION, name)
        node.SetAndObserveTransformNodeID(result.GetTransformNodeID())
        node.CreateDefaultDisplayNodes()
        if self._segmentation is None:
            node.SetIJKToRASMatrix(geometry.ijk_to_ras(images[0].grid))
            node.SetAndObserveImageData(images[0].data)
            if shown is not None:  # its colour table holds the names too
                node.GetDisplayNode().SetAndObserveColorNodeID(shown.GetColorNodeID())
        else:
            node.GetSegmentation().CopyConversionParameters(self._segmentation)  # such as the surface's smoothing
            node.SetReferenceImageGeometryParameterFromVolumeNode(result)
            self._add_segments(node.GetSegmentation(), dict(zip(self._layers, images, strict=True)))
            if shown is not None:
                _look_alike(shown, node.GetDisplayNode(), self._segmentation.GetSegmentIDs())
            if self._source.GetSegmentation().ContainsRepresentation(_SURFACE):
                node.CreateClosedSurfaceRepresentation()
        dicom.put_beside(node, result)
        result.SetNodeReferenceID(LABELS_OF_RESULT, node.GetID())
        result.SetNodeReferenceID(LABELS_OF_INPUT, self._source.GetID())
        return node

    def _copy_segmentation(self) -> None:
        self._segmentation = copy = slicer.vtkSegmentation()
        copy.DeepCopy(self._source.GetSegmentation())
        if not (copy.GetNumberOfSegments() and copy.CreateRepresentation(_VOXELS)):
            return
        for number in range(copy.GetNumberOfLayers(_VOXELS)):
            data, matrix = copy.GetLayerDataObject(number, _VOXELS), vtk.vtkMatrix4x4()
            if not data.IsEmpty():
                data.GetImageToWorldMatrix(matrix)
                self._layers[number] = Image(data, geometry.image_grid(data, matrix))

    def _segments(self) -> list[tuple[str, Any, int]]:
        if (copy := self._segmentation) is None:
            return []
        return [(each, copy.GetSegment(each), copy.GetLayerIndex(each, _VOXELS)) for each in copy.GetSegmentIDs()]

    def _add_segments(self, segmentation: Any, images: dict[int, Image]) -> None:
        layers = {number: slicer.vtkOrientedImageData() for number in images}
        for number, image in images.items():
            layers[number].ShallowCopy(image.data)
            layers[number].SetImageToWorldMatrix(geometry.ijk_to_ras(image.grid))
        for identifier, drawn, layer in self._segments():
            segment = slicer.vtkSegment()
            segment.DeepCopyMetadata(drawn)
            segment.SetLabelValue(drawn.GetLabelValue())
            segment.AddRepresentation(_VOXELS, layers[layer] if layer in layers else _no_voxels())
            segmentation.AddSegment(segment, identifier)


def _no_voxels() -> Any:
    data = slicer.vtkOrientedImageData()
    data.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)  # making a surface fails without an integer type
    return data


def _look_alike(model: Any, display: Any, identifiers: Sequence[str]) -> None:
    display.SetOpacity3D(model.GetOpacity3D())
    display.SetOpacity2DFill(model.GetOpacity2DFill())
    for identifier in set(identifiers) & set(model.GetDisplayableNode().GetSegmentation().GetSegmentIDs()):
        display.SetSegmentVisibility(identifier, model.GetSegmentVisibility(identifier))
        display.SetSegmentOpacity3D(identifier, model.GetSegmentOpacity3D(identifier))
