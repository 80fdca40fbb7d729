"""The header of a volume that was loaded from a file, with its BIDS sidecar."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import vtk

from SuperResolutionLib.io.bids.sidecar import believed_slice_axis, read_sidecar
from SuperResolutionLib.io.formats import format_of
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header


def header(volume: Any, grid: Grid) -> Header | None:
    """None if nothing is stated, or if the node was resampled and so is no longer what its file describes."""
    storage = volume.GetStorageNode()
    if not (name := storage and storage.GetFullNameFromFileName()) or not (path := Path(name)).is_file():
        return None
    if format_of(path) == "NIfTI":
        return _of_nifti(path, grid)
    stated = read_sidecar(path, grid)
    return stated if stated and _is_file_on(path, grid) else None


def _of_nifti(path: Path, grid: Grid) -> Header | None:
    reader = vtk.vtkNIFTIImageReader()
    if not reader.CanReadFile(str(path)):
        return None
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    if not _is_lattice(np.add(reader.GetDataExtent()[1::2], 1), reader.GetDataSpacing(), grid):
        return None
    slice_dimension = reader.GetNIFTIHeader().GetDimInfo() >> 4 & 3  # 1 to 3 for i to k, and 0 if not stated
    axis = believed_slice_axis(grid, 3 - slice_dimension) if slice_dimension else None
    return read_sidecar(path, grid, axis) or (None if axis is None else Header("NIfTI header", slice_axis=axis))


def _is_file_on(path: Path, grid: Grid) -> bool:
    import SimpleITK as sitk  # slow to load, and few other files have a sidecar

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return False
    return _is_lattice(reader.GetSize()[:3], reader.GetSpacing()[:3], grid)


def _is_lattice(size_ijk: Any, spacing_ijk: Any, grid: Grid) -> bool:
    return tuple(size_ijk) == grid.size_ijk and np.allclose(spacing_ijk, grid.spacing_ijk, rtol=1e-3)
