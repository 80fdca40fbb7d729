"""Bringing uneven or tilted slices onto a plainer grid, without letting CT padding ring into the anatomy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..acquisition import along_axes, spline_matrix
from ..errors import SuperResolutionError
from ..grid import Grid, as_shape
from ..intensity import IntensityScale
from ..volume import Volume


def evenly_sliced(voxels: np.ndarray, positions: np.ndarray, depth: int) -> np.ndarray:
    """Slices 0 to depth - 1, from slices at the continuous, rising indices `positions`."""
    from scipy.interpolate import CubicHermiteSpline  # slow to import, and rarely needed

    count = len(positions)
    before, after = np.maximum(np.arange(count) - 1, 0), np.minimum(np.arange(count) + 1, count - 1)
    # Slopes span both neighbours: a smoother spline would swing wildly around two slices that nearly coincide.
    slopes = (np.eye(count)[after] - np.eye(count)[before]) / (positions[after] - positions[before])[:, None]
    wanted = np.arange(depth).clip(positions[0], positions[-1])
    weights = CubicHermiteSpline(positions, np.eye(count), slopes)(wanted)

    scale = IntensityScale.measure(Volume(voxels, Grid.axis_aligned(voxels.shape)))
    even = np.empty((depth, *voxels.shape[1:]), voxels.dtype)
    for plane, row, position in zip(even, weights, wanted, strict=True):
        distances = np.abs(positions - position)
        plane[:] = nearest = voxels[distances.argmin()]
        if distances.min() > 1e-3:
            used = np.flatnonzero(row)
            values = scale.restore(
                np.tensordot(row[used].astype(np.float32), scale.normalise(voxels[used]), 1), even.dtype
            )
            np.copyto(plane, values, where=nearest != scale.padding)
    return even


def straight_grid(grid: Grid) -> Grid:
    """The same slices on a rectangular grid, widened to hold them all."""
    if not grid.is_sheared:
        return grid
    along_k, *in_plane = grid.index_to_lps[:3, :3].T
    if abs(in_plane[0] @ in_plane[1]) > 1e-4 * grid.spacing[1:].prod():
        raise SuperResolutionError(
            "only a tilt between slices can be straightened, and these slices are themselves skewed"
        )
    drift = np.array(in_plane) @ along_k / grid.spacing[1:] ** 2  # voxels along j and i, for each slice
    total = np.round(drift * (grid.shape[0] - 1), 3)
    new_to_old = np.eye(4)
    new_to_old[1:3, 0], new_to_old[1:3, 3] = -drift, np.floor(np.minimum(total, 0))
    return Grid(as_shape([grid.shape[0], *(grid.shape[1:] + np.ceil(np.abs(total)))]), grid.index_to_lps @ new_to_old)


def straightened(volume: Volume) -> Volume:
    """A volume in memory on its `straight_grid`. New corners get the CT padding, or else the lowest value."""
    if (grid := straight_grid(volume.grid)) is volume.grid:
        return volume
    scale = IntensityScale.measure(volume)
    outside = scale.lowest if scale.padding is None else scale.padding
    voxels = np.full(grid.shape, outside, volume.voxels.dtype)
    for k, plane in enumerate(voxels):
        old = volume.voxels[k : k + 1]
        first = volume.grid.to_index(grid.to_lps([k, 0, 0]))
        positions = [first[axis] + np.arange(grid.shape[axis]) for axis in (1, 2)]
        inside = [(at > -0.5) & (at < size - 0.5) for at, size in zip(positions, old.shape[1:], strict=True)]
        positions = [at[kept] for at, kept in zip(positions, inside, strict=True)]
        matrices = [spline_matrix(at, size) for at, size in zip(positions, old.shape[1:], strict=True)]
        values = scale.restore(along_axes([None, *matrices], scale.normalise(old))[0], voxels.dtype)
        values[old[0][np.ix_(*(np.rint(at).astype(int) for at in positions))] == scale.padding] = outside
        plane[np.ix_(*inside)] = values
    thickness = volume.thickness and volume.thickness * float(grid.spacing[0] / volume.grid.spacing[0])
    return replace(volume, voxels=voxels, grid=grid, thickness=thickness)
