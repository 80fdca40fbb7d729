"""Planes of a volume, rotated as radiologists and Slicer show them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from ..volume.grid import Grid

PLANES = {"Axial": (2, 1, 0), "Coronal": (1, 2, 0), "Sagittal": (0, 2, 1)}
"""The patient axes (left 0, posterior 1, superior 2) through, down and across each plane."""


def array_axes(grid: Grid) -> tuple[int, ...]:
    """The array axes that run most nearly left, posterior and superior."""
    alignment = np.abs(grid.index_to_lps[:3, :3]) / grid.spacing
    return max(permutations(range(3)), key=lambda axes: alignment[range(3), axes].sum())


def upright_plane(voxels: np.ndarray, grid: Grid, plane: str, through: Sequence[int]) -> np.ndarray:
    """[down, across]: the plane that holds the voxel `through`."""
    axes = array_axes(grid)
    normal, down, across = PLANES[plane]
    image = voxels.transpose([axes[side] for side in PLANES[plane]])[through[axes[normal]]]
    signs = [int(np.sign(grid.index_to_lps[side, axes[side]])) or 1 for side in (down, across)]
    return image[:: -signs[0] if down == 2 else signs[0], :: signs[1]]


def pixel_aspect(grid: Grid, plane: str) -> float:
    """A pixel's height over its width."""
    _, down, across = (array_axes(grid)[side] for side in PLANES[plane])
    return float(grid.spacing[down] / grid.spacing[across])
