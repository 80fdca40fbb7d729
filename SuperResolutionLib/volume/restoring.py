"""From computed voxels back to the units, the voxel type and the blank parts of the volume that they came from."""

from __future__ import annotations

import numpy as np

from .grid import Grid, as_box
from .intensity import IntensityScale
from .resample import AxisSampling
from .slices import AcquiredSlices, nearest_sample
from .volume import Volume


def in_units_of(source: Volume, intensity: IntensityScale, normalised: np.ndarray, grid: Grid) -> np.ndarray:
    """`normalised`, on a grid parallel to the source, is used up.

    Where the nearest voxel of the source is padding or marks a missing value, so does the result. It keeps within
    the scale's limits wherever that voxel does.
    """
    positions = [np.arange(size) for size in source.grid.shape]
    if isinstance(source.voxels, AcquiredSlices):
        positions[0] = source.voxels.positions
    axes = AxisSampling.between(source.grid, grid)
    nearest = [nearest_sample(samples, axis.fine_positions) for samples, axis in zip(positions, axes, strict=True)]
    given = np.asarray(source.acquired[as_box((index[0] for index in nearest), (index[-1] + 1 for index in nearest))])

    def enlarged(values: np.ndarray) -> np.ndarray:
        for axis in (2, 1, 0):
            if len(index := nearest[axis] - nearest[axis][0]) != values.shape[axis] or (np.diff(index) != 1).any():
                values = values.take(index, axis)
        return values

    beyond = (given < intensity.limits[0]) | (given > intensity.limits[1])  # the limits are those of a sample
    voxels = intensity.restore(normalised, source.voxels.dtype)
    if np.isfinite(intensity.limits).any():
        limits = (voxels.dtype.type(limit) if np.isfinite(limit) else None for limit in intensity.limits)
        np.clip(voxels, *limits, out=voxels, where=~enlarged(beyond) if beyond.any() else True)
    if (blank := intensity.is_blank(given)).any():
        np.copyto(voxels, enlarged(given), where=enlarged(blank))
    return voxels
