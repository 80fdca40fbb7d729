"""Bringing tilted slices onto a rectangular grid, without letting CT padding ring into the anatomy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..errors import SuperResolutionError
from ..volume.grid import Grid, as_shape
from ..volume.intensity import IntensityScale
from ..volume.matrices import along_axes, spline_matrix
from ..volume.slices import AcquiredSlices
from ..volume.volume import Volume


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
    acquired = volume.voxels if isinstance(volume.voxels, AcquiredSlices) else None
    slices = acquired.slices if acquired else volume.voxels
    scale = IntensityScale.measure(Volume(slices, Grid.axis_aligned(slices.shape), volume.name))
    outside = scale.lowest if scale.padding is None else scale.padding
    voxels = np.full((len(slices), *grid.shape[1:]), outside, volume.voxels.dtype)
    for k, plane in enumerate(voxels):
        old = slices[k : k + 1]
        first = volume.grid.to_index(grid.to_lps([acquired.positions[k] if acquired else k, 0, 0]))
        positions = [first[axis] + np.arange(grid.shape[axis]) for axis in (1, 2)]
        inside = [(at > -0.5) & (at < size - 0.5) for at, size in zip(positions, old.shape[1:], strict=True)]
        positions = [at[kept] for at, kept in zip(positions, inside, strict=True)]
        matrices = [spline_matrix(at, size) for at, size in zip(positions, old.shape[1:], strict=True)]
        values = scale.restore(along_axes([None, *matrices], scale.normalise(old))[0], voxels.dtype)
        values[old[0][np.ix_(*(np.rint(at).astype(int) for at in positions))] == scale.padding] = outside
        plane[np.ix_(*inside)] = values
    shortening = float(grid.spacing[0] / volume.grid.spacing[0])
    header = replace(volume.header, thickness=volume.header.thickness and volume.header.thickness * shortening)
    if acquired:
        thicknesses = None if acquired.thicknesses is None else acquired.thicknesses * shortening
        return Volume(replace(acquired, slices=voxels, thicknesses=thicknesses), grid, volume.name, header)
    return Volume(voxels, grid, volume.name, header)
