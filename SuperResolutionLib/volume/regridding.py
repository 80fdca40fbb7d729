"""A finished result on a grid whose axes or extent are not those it was computed on."""

from __future__ import annotations

import numpy as np

from .grid import Grid
from .intensity import IntensityScale
from .volume import Volume
from .warp import depth_within, warp


def regridded(volume: Volume, target: Grid, intensity: IntensityScale, sampled: np.ndarray | None = None) -> Volume:
    """Beyond the volume there is its CT padding, or else its darkest value. Missing values stay missing.

    `sampled` is the normalised result on `target`, if the method could give that. Otherwise it is interpolated.
    """
    matrix, dtype = target.index_map_to(volume.grid), volume.voxels.dtype
    voxels = warp(volume.voxels.astype(np.result_type(dtype, np.float32)), volume.grid, target, order=0).astype(dtype)
    if np.abs(matrix - matrix.round()).max() * max(target.shape) > 0.01:
        clean = intensity.normalise(volume.voxels)
        smooth = warp(clean, volume.grid, target, order=3) if sampled is None else sampled
        smooth = smooth.clip(clean.min(), clean.max())
        np.copyto(voxels, intensity.restore(smooth, dtype), where=~intensity.is_blank(voxels))
    voxels[depth_within(target, volume.grid) < 0] = intensity.lowest if intensity.padding is None else intensity.padding
    return Volume(voxels, target, volume.name)


def regridded_deviation(deviation: Volume, target: Grid) -> Volume:
    """The standard deviation of a result's error. Beyond the result it is 0, as it is in padding."""
    voxels = warp(deviation.voxels, deviation.grid, target, order=1)
    voxels[(depth_within(target, deviation.grid) < 0) | (warp(deviation.voxels, deviation.grid, target, 0) == 0)] = 0
    return Volume(voxels, target, deviation.name)
