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
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.worker import voxel_files

from . import geometry
from .acquisition import Acquired
from .selection import SEGMENTATION, Selection
from .task import AGAIN, Steps

_CHUNK_BYTES = 4 * 2**20


@dataclass(frozen=True, eq=False)
class Image:
    """Voxels that are ready for a volume node."""

    data: Any
    """A vtkImageData."""
    grid: Grid


def send(selection: Selection, folder: Path) -> Steps[dict[str, Any]]:
    """Write the selection's voxels, and return the task's arguments that describe them."""
    first, *further_frames = selection.frames or (selection.first,)
    volumes = {
        "inputs": list(zip((first, *selection.volumes[1:]), selection.acquisitions, strict=False)),
        "frames": [(frame, selection.acquisitions[0]) for frame in further_frames],
        "guides": selection.acquired_guides,
    }
    arguments: dict[str, Any] = {}
    for role, members in volumes.items():
        for number, (volume, acquired) in enumerate(members):
            sent = yield from _send_volume(volume, acquired, selection.parent, folder / f"{role}{number}.raw")
            arguments.setdefault(role, []).append(sent)
    arguments["inputs"][0]["name"] = selection.first.GetName()  # the frames of a sequence have no names of note
    if selection.mask is not None:
        arguments["mask"] = yield from _send_mask(selection.mask, selection.parent, folder / "mask.raw")
    return arguments


def _send_volume(volume: Any, acquired: Acquired, frame: Any, path: Path) -> Steps[dict[str, Any]]:
    """Write a volume node's slices, and return a description of them as they lie in `frame`."""
    image, name = Image(volume.GetImageData(), geometry.own_grid(volume)), volume.GetName()
    grid, near_enough = geometry.placed_grid(acquired.grid, acquired.parent, frame)
    if not near_enough:
        return (yield from _send_as_shown(image, volume, frame, path, acquired.header))
    dtype = yield from _write(image.data, path)
    return voxel_files.describe(path, grid, dtype, name, acquired.header, acquired.positions, acquired.thicknesses)


def _send_mask(mask: Any, frame: Any, path: Path) -> Steps[dict[str, Any]]:
    """Likewise a label map, or all segments of a segmentation."""
    if mask.IsA(SEGMENTATION):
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
    return (yield from _send_as_shown(image, mask, frame, path, Header(), labels=True))


def send_labels(image: Image, selection: Selection, path: Path) -> Steps[dict[str, Any]]:
    """Likewise one layer of `selection.labels`, which may be cropped to what is painted."""
    node, acquired, own = selection.labels, selection.acquisitions[0], geometry.own_grid(selection.first)
    voxels = _voxels(image.data).reshape(image.grid.shape)
    placed, near_enough = geometry.placed_grid(
        image.grid, node.GetParentTransformNode(), selection.first.GetParentTransformNode()
    )
    if near_enough and (box := own.box_of(placed, tolerance=0.02)):
        # On the input's own voxels, the labels go wherever its slices were acquired.
        whole = np.zeros(own.shape, voxels.dtype)
        whole[box] = voxels
        yield from _write_voxels(whole.ravel(), path)
        return voxel_files.describe(path, acquired.grid, whole.dtype, node.GetName(), positions=acquired.positions)
    if acquired.is_shown_wrongly:
        message = _("the views misplace the input's slices, so {name} can follow them only on the input's own voxels")
        raise SuperResolutionError(message.format(name=node.GetName()))
    return (yield from _send_as_shown(image, node, selection.parent, path, Header(), labels=True))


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


def image_of(voxels: np.ndarray, grid: Grid) -> Image:
    """Without a copy."""
    data = vtk.vtkImageData()
    data.SetDimensions(grid.size_ijk)
    data.GetPointData().SetScalars(numpy_support.numpy_to_vtk(voxels.ravel()))
    return Image(data, grid)


def _send_as_shown(
    image: Image, node: Any, frame: Any, path: Path, header: Header, labels: bool = False
) -> Steps[dict[str, Any]]:
    """The node as the views show it, resampled if it is warped relative to `frame`."""
    voxels, name, parent = _voxels(image.data), node.GetName(), node.GetParentTransformNode()
    grid, near_enough = geometry.placed_grid(image.grid, parent, frame)
    if near_enough:
        yield from _write(image.data, path)
    else:
        reslice = _unwarping(voxels, image.grid, grid, geometry.transform_between(frame, parent), labels)
        with path.open("wb") as file:
            for k in range(grid.shape[0]):
                reslice.SetOutputExtent(0, grid.shape[2] - 1, 0, grid.shape[1] - 1, k, k)
                reslice.UpdateWholeExtent()
                file.write(_voxels(reslice.GetOutput()).data)
                yield AGAIN
    return voxel_files.describe(path, grid, voxels.dtype, name, header)


def _write(data: Any, path: Path) -> Steps[np.dtype]:
    voxels = _voxels(data)  # the array outlives whatever happens to the node meanwhile
    yield from _write_voxels(voxels, path)
    return voxels.dtype


def _write_voxels(voxels: np.ndarray, path: Path) -> Steps[None]:
    with path.open("wb") as file:
        for chunk in _chunks(voxels):
            file.write(chunk.data)
            yield AGAIN


def _unwarping(voxels: np.ndarray, source: Grid, target: Grid, target_to_source_ras: Any, labels: bool) -> Any:
    """A filter that resamples warped voxels on the straight grid nearest to them, so that slices stay slices."""
    ras_to_source = geometry.ijk_to_ras(source)
    ras_to_source.Invert()
    transform = vtk.vtkGeneralTransform()
    transform.PostMultiply()
    for step in (geometry.ijk_to_ras(target), target_to_source_ras, ras_to_source):
        transform.Concatenate(step)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(image_of(voxels, source).data)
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
