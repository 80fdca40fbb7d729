"""Voxels from the scene to the worker's files and back, a few megabytes at a time so that Slicer never stalls."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _
from vtk.util import numpy_support

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.runtime.worker import voxel_files
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header

from . import dicom, geometry
from .task import AGAIN, Steps

_CHUNK_BYTES = 4 * 2**20


@dataclass(frozen=True, eq=False)
class Image:
    """Voxels that are ready for a volume node."""

    data: Any
    """A vtkImageData."""
    grid: Grid


def send_volume(volume: Any, reference: Any, path: Path) -> Steps[dict[str, Any]]:
    """Write a volume node as it lies in `reference`'s own frame, and return its description."""
    image = Image(volume.GetImageData(), geometry.own_grid(volume))
    return (yield from _send(image, volume, reference, path, dicom.slice_thickness(volume)))


def send_mask(mask: Any, reference: Any, path: Path) -> Steps[dict[str, Any]]:
    """Likewise a label map, or all segments of a segmentation."""
    if mask.IsA("vtkMRMLSegmentationNode"):
        data, matrix = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
        if mask.GetSegmentation().GetNumberOfSegments() and mask.CreateBinaryLabelmapRepresentation():
            mask.GenerateMergedLabelmapForAllSegments(data)
        data.GetImageToWorldMatrix(matrix)
    else:
        data, matrix = mask.GetImageData(), vtk.vtkMatrix4x4()
        mask.GetIJKToRASMatrix(matrix)
    if data is None or not data.GetNumberOfPoints():
        raise SuperResolutionError(_("the mask {name} is empty; paint it, or choose none").format(name=mask.GetName()))
    image = Image(data, geometry.image_grid(data, matrix))
    return (yield from _send(image, mask, reference, path, None, labels=True))


def receive(description: dict[str, Any]) -> Steps[Image]:
    """Read straight into the memory that the node will own."""
    grid, data = voxel_files.grid_of(description), vtk.vtkImageData()
    data.SetDimensions(grid.size_ijk)
    data.AllocateScalars(numpy_support.get_vtk_array_type(np.dtype(description["dtype"])), 1)
    with Path(description["path"]).open("rb") as file:
        for chunk in _chunks(_voxels(data)):
            if file.readinto(chunk.data) != len(chunk):
                raise OSError(f"{description['path']} is cut short")
            yield AGAIN
    Path(description["path"]).unlink()  # slow for a large file, so not left to the turn that shows the result
    yield AGAIN
    return Image(data, grid)


def _send(
    image: Image, node: Any, reference: Any, path: Path, thickness: float | None, labels: bool = False
) -> Steps[dict[str, Any]]:
    voxels, name = _voxels(image.data), node.GetName()  # the array outlives whatever happens to the node meanwhile
    grid, near_enough = geometry.placed_grid(image.grid, node, reference)
    with path.open("wb") as file:
        if near_enough:
            for chunk in _chunks(voxels):
                file.write(chunk.data)
                yield AGAIN
        else:
            reslice = _unwarping(voxels, image.grid, grid, geometry.transform_between(reference, node), labels)
            for k in range(grid.shape[0]):
                reslice.SetOutputExtent(0, grid.shape[2] - 1, 0, grid.shape[1] - 1, k, k)
                reslice.UpdateWholeExtent()
                file.write(_voxels(reslice.GetOutput()).data)
                yield AGAIN
    return voxel_files.describe(path, grid, voxels.dtype, name, Header(thickness=thickness))


def _unwarping(voxels: np.ndarray, source: Grid, target: Grid, target_to_source_ras: Any, labels: bool) -> Any:
    """A filter that resamples warped voxels on the straight grid nearest to them, so that slices stay slices."""
    image = vtk.vtkImageData()
    image.SetDimensions(source.size_ijk)
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(voxels))
    ras_to_source = geometry.ijk_to_ras(source)
    ras_to_source.Invert()
    transform = vtk.vtkGeneralTransform()
    transform.PostMultiply()
    for step in (geometry.ijk_to_ras(target), target_to_source_ras, ras_to_source):
        transform.Concatenate(step)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(image)
    reslice.SetResliceTransform(transform)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    if not labels:
        reslice.SetInterpolationModeToCubic()
        reslice.MirrorOn()  # a black rim would be taken for anatomy
    return reslice


def _voxels(image: Any) -> np.ndarray:
    return numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())


def _chunks(voxels: np.ndarray) -> list[np.ndarray]:
    raw = voxels.view(np.uint8)
    return [raw[start : start + _CHUNK_BYTES] for start in range(0, len(raw), _CHUNK_BYTES)]
