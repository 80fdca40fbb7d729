"""A segmented surface as a shaded picture, seen along one of the patient's axes."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..volume.grid import Grid
from .slices import PLANES, array_axes

VIEWS = {"From above": "Axial", "From the front": "Coronal", "From the left": "Sagittal"}
_LIGHT = np.array([0.75, 0.55, 0.37])
"""Towards the viewer, up and to the left. From above, it shows the steps that thick slices leave."""
_AMBIENT = 0.15


def rendered(depth: np.ndarray, grid: Grid, view: str, zoom: int = 2) -> np.ndarray:
    """[down, across] from 0 to 1, with `zoom` pixels a voxel: the surface at which `depth` first rises above 0."""
    sides, axes = PLANES[VIEWS[view]], array_axes(grid)
    # Rays run down, backwards or to the right; pictures run down and across as their planes do.
    wanted = [1 if sides[0] == 1 else -1, -1 if sides[1] == 2 else 1, 1]
    order = [axes[side] for side in sides]
    steps = (sign * int(np.sign(grid.index_to_lps[s, axes[s]]) or 1) for s, sign in zip(sides, wanted, strict=True))
    depth = depth.transpose(order)[tuple(slice(None, None, step) for step in steps)]
    is_hit, first = (inside := depth > 0).any(axis=0), inside.argmax(axis=0)
    within, before = (np.take_along_axis(depth, index[None], 0)[0] for index in (first, (first - 1).clip(0)))
    distance = first - within / np.where(first > 0, within - before, np.inf)
    if min(distance.shape) < 2:
        return np.asarray(is_hit, np.float16)
    spacing = grid.spacing[order]
    slopes = np.gradient(np.where(is_hit, distance, len(depth)) * spacing[0], *spacing[1:])
    normals = np.stack([np.ones_like(distance), -slopes[0], -slopes[1]], axis=-1)
    lit = (normals @ _LIGHT / np.linalg.norm(normals, axis=-1)).clip(0, 1)
    shade = is_hit * (_AMBIENT + (1 - _AMBIENT) * lit) * (1 - 0.4 * distance / len(depth))
    return ndimage.zoom(shade, zoom, order=1, mode="nearest", grid_mode=True).astype(np.float16)
