"""The BIDS sidecar of a volume that was loaded from a NIfTI file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import vtk

from SuperResolutionLib.io.bids.sidecar import read_sidecar
from SuperResolutionLib.io.formats import format_of
from SuperResolutionLib.volume.header import Header


def header(volume: Any) -> Header | None:
    """None if there is no sidecar, or if the node was resampled and so is no longer what that describes."""
    storage = volume.GetStorageNode()
    if not (name := storage and storage.GetFullNameFromFileName()) or format_of(path := Path(name)) != "NIfTI":
        return None
    stated = read_sidecar(path) if path.is_file() else None
    return stated if stated and _has_lattice_of(volume, name) else None


def _has_lattice_of(volume: Any, name: str) -> bool:
    reader = vtk.vtkNIFTIImageReader()
    if not reader.CanReadFile(name):
        return False
    reader.SetFileName(name)
    reader.UpdateInformation()
    size = tuple(np.add(reader.GetDataExtent()[1::2], 1))
    same_spacing = np.allclose(reader.GetDataSpacing(), volume.GetSpacing(), rtol=1e-3)
    return size == volume.GetImageData().GetDimensions() and same_spacing
