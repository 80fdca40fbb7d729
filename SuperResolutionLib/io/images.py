"""Between SimpleITK's images and volumes."""

from __future__ import annotations

from typing import Any

import numpy as np
import SimpleITK as sitk

from ..errors import SuperResolutionError
from .source import Reading, Source


def ijk_to_lps_of(image: Any) -> np.ndarray:
    """The 4 x 4 matrix of an image of three or more dimensions, or of a reader that has read its header."""
    count = image.GetDimension()
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(image.GetDirection(), (count, count))[:3, :3] * image.GetSpacing()[:3]
    matrix[:3, 3] = image.GetOrigin()[:3]
    return matrix


def frame_step_of(image: Any) -> float | None:
    return image.GetSpacing()[3] if image.GetDimension() > 3 else None


def from_image(image: sitk.Image, name: str) -> Source:
    """The voxels are a read-only view, which must not outlive the image."""
    if not isinstance(image, sitk.Image):
        raise TypeError(f"{name} must be a SimpleITK image, not {type(image).__name__}")
    if image.GetDimension() not in (3, 4):
        raise SuperResolutionError(f"{name} has {image.GetDimension()} dimensions; give a 3D or 4D image")
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise SuperResolutionError(
            f"{name} is a colour, vector or complex image; choose one value with sitk.VectorIndexSelectionCast"
        )
    grid = Reading(name).grid(image.GetSize()[2::-1], ijk_to_lps_of(image))
    frames = list(sitk.GetArrayViewFromImage(image).reshape(-1, *grid.shape))
    return Source.of(frames, grid, name, frame_step=frame_step_of(image))


def to_image(source: Source) -> sitk.Image:
    """4D if the source has a frame step."""
    grid, voxels = source.grid, source.stacked()
    image = sitk.GetImageFromArray(voxels[0] if source.frame_step is None else voxels, isVector=False)
    count = image.GetDimension()
    direction = np.eye(count)
    direction[:3, :3] = grid.ijk_to_lps[:3, :3] / grid.spacing_ijk
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing([*grid.spacing_ijk.tolist(), source.frame_step][:count])
    image.SetOrigin([*grid.ijk_to_lps[:3, 3].tolist(), 0.0][:count])
    return image
