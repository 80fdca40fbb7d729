"""Between SimpleITK's images and volumes."""

from __future__ import annotations

from typing import Any

import numpy as np
import SimpleITK as sitk

from ..grid import Grid
from ..volume import Volume


def grid_of(image: Any) -> Grid:
    """The spatial grid of an image, or of a reader that has read its header."""
    count = image.GetDimension()
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3, :3] = np.reshape(image.GetDirection(), (count, count))[:3, :3] * image.GetSpacing()[:3]
    ijk_to_lps[:3, 3] = image.GetOrigin()[:3]
    return Grid.from_ijk(image.GetSize()[:3], ijk_to_lps)


def to_image(volume: Volume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.voxels)
    grid = volume.grid
    image.SetSpacing(grid.spacing_ijk.tolist())
    image.SetOrigin(grid.ijk_to_lps[:3, 3].tolist())
    image.SetDirection((grid.ijk_to_lps[:3, :3] / grid.spacing_ijk).ravel().tolist())
    return image
