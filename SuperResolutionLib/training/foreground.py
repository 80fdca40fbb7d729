"""Where in a volume there is something to learn from."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..volume.grid import Box, as_box, whole_box

_POINTS = 2048
_SAMPLE_EDGE = 96
_ABOVE_BACKGROUND = 0.1
"""As a share of the intensity range."""


def foreground_points(voxels: Any, allowed: np.ndarray | None = None) -> np.ndarray:
    """[n, 3]: indices drawn evenly from the voxels that stand out from the dark background."""
    steps = np.array([-(-size // _SAMPLE_EDGE) for size in voxels.shape])
    thinned = tuple(slice(step // 2, None, step) for step in steps)
    depth, height, width = voxels.shape
    planes = (np.asarray(voxels[k : k + 1, 0:height, 0:width]) for k in range(depth)[thinned[0]])
    sample = np.stack([plane[0][thinned[1:]].astype(np.float64) for plane in planes])
    usable = np.isfinite(sample) if allowed is None else allowed[thinned]
    if not usable.any():
        return np.array([voxels.shape]) // 2
    # The lowest value is left out of the range because it may be CT padding, far below air.
    values = sample[usable]
    above = values[values > values.min()]
    low, high = np.quantile(above if above.size else values, [0.001, 0.999])
    found = np.argwhere(usable & (sample >= low + _ABOVE_BACKGROUND * (high - low)))
    return np.random.default_rng(0).choice(found, _POINTS) * steps + steps // 2


def densest_box(voxels: Any, max_voxels: int | None) -> Box:
    """A box of at most `max_voxels`, as near a cube as the volume allows, holding much of the foreground."""
    shape = np.array(voxels.shape)
    if max_voxels is None or shape.prod() <= max_voxels:
        return whole_box(shape)
    edge = max(edge for edge in range(1, shape.max()) if np.minimum(shape, edge).prod() <= max_voxels)
    size = np.minimum(shape, edge)
    points = foreground_points(voxels)
    candidates = (np.vstack([np.median(points, axis=0), points[:128]]).astype(int) - size // 2).clip(0, shape - size)
    inside = ((points >= candidates[:, None]) & (points < candidates[:, None] + size)).all(axis=2)
    starts = candidates[inside.sum(axis=1).argmax()]
    return as_box(starts, starts + size)
