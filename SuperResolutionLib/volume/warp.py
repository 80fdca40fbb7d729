"""From one grid to another at any orientation."""

from __future__ import annotations

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..runtime.cores import in_threads
from .grid import Grid

_SLAB_VOXELS = 2**17
"""Given to one thread at a time."""


def warp(voxels: np.ndarray, source: Grid, target: Grid, order: int) -> np.ndarray:
    """B-spline interpolation of `order`, where 0 takes the nearest voxel. Beyond the source its faces are repeated."""
    if order > 1:
        voxels = scipy.ndimage.spline_filter(voxels, order, np.float32, mode="nearest")
    matrix = target.index_map_to(source).round(7)
    warped = np.empty(target.shape, voxels.dtype)
    planes = max(_SLAB_VOXELS // warped[0].size, 1)

    def fill(start: int) -> None:
        offset, slab = matrix[:3, 3] + start * matrix[:3, 0], warped[start : start + planes]
        scipy.ndimage.affine_transform(voxels, matrix[:3, :3], offset, None, slab, order, "nearest", prefilter=False)

    list(in_threads(fill, range(0, len(warped), planes)))
    return warped


def depth_within(grid: Grid, other: Grid, unit: ArrayLike = 1.0) -> np.ndarray:
    """For each voxel of `grid`, how far its centre lies inside the nearest face of `other`; negative outside.

    It is counted in `unit` voxels of `other`: one number, or one for each of its axes.
    """
    indices = np.ix_(*(np.arange(size, dtype=np.float32) for size in grid.shape))
    depth = np.full(grid.shape, np.inf, np.float32)
    rows = grid.index_map_to(other)[:3].round(7).tolist()
    for (*steps, first), size, length in zip(rows, other.shape, np.broadcast_to(unit, 3).tolist(), strict=True):
        from_centre = sum((s * index for s, index in zip(steps, indices, strict=True) if s), first - (size - 1) / 2)
        np.minimum(depth, (size / 2 - np.abs(from_centre)) / length, out=depth)
    return depth


def voxel_extent(grid: Grid, other: Grid) -> np.ndarray:
    """How wide a voxel of `grid` is along each axis of `other`, in voxels of `other`."""
    return np.linalg.norm(grid.index_map_to(other)[:3, :3], axis=1)
