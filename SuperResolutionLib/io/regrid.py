"""Bringing tilted slices onto a rectangular grid, without letting CT padding ring into the anatomy."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import SuperResolutionError
from ..volume.grid import Grid, as_shape
from ..volume.slices import AcquiredSlices
from ..volume.volume import Volume
from .destination import PathLike, holds_grid
from .lazy import frames_read_whole
from .source import Source


def straightened_for(source: Source, output: PathLike, *, always: bool = False) -> Source:
    """The source on a rectangular grid if the output's format needs one. No voxel is read until it is asked for."""
    if not source.grid.is_sheared or (not always and holds_grid(output, source.grid, source.forms)):
        return source
    note = f"{source.name} was straightened: its slices were shifted within their planes onto a rectangular grid"
    note += "." if always else "; .nrrd, .mha and DICOM keep the tilt."
    return replace(source, frames=tuple(map(straightened, source.frames)), notes=(*source.notes, note))


def straight_grid(grid: Grid) -> Grid:
    """The same slices on a rectangular grid, widened to hold them all."""
    if not grid.is_sheared:
        return grid
    along_k, *in_plane = grid.index_to_lps[:3, :3].T
    if abs(in_plane[0] @ in_plane[1]) > 1e-4 * grid.spacing[1:].prod():
        raise SuperResolutionError(
            "only a tilt between slices can be straightened, and these slices are skewed; write .nrrd or .mha"
        )
    drift = np.array(in_plane) @ along_k / grid.spacing[1:] ** 2  # voxels along j and i, for each slice
    total = np.round(drift * (grid.shape[0] - 1), 3)
    new_to_old = np.eye(4)
    new_to_old[1:3, 0], new_to_old[1:3, 3] = -drift, np.floor(np.minimum(total, 0))
    return Grid(as_shape([grid.shape[0], *(grid.shape[1:] + np.ceil(np.abs(total)))]), grid.index_to_lps @ new_to_old)


def straightened(volume: Volume) -> Volume:
    """A volume on its `straight_grid`. Voxels in memory stay in memory, and those on disk stay there for now."""
    if (grid := straight_grid(volume.grid)) is volume.grid:
        return volume
    acquired = volume.voxels if isinstance(volume.voxels, AcquiredSlices) else None
    old = acquired.slices if acquired else volume.voxels
    positions = acquired.positions if acquired else np.arange(grid.shape[0])
    firsts = [volume.grid.to_index(grid.to_lps([float(position), 0, 0])) for position in positions]
    shape = (1, len(firsts), *grid.shape[1:])
    voxels: Any
    (voxels,) = frames_read_whole(lambda: _shifted(old[:, :, :], firsts, shape[2:]), shape, old.dtype, volume.name)
    if isinstance(old, np.ndarray):
        voxels = voxels[:, :, :]
    shortening = float(grid.spacing[0] / volume.grid.spacing[0])
    if acquired:
        thicknesses = None if acquired.thicknesses is None else acquired.thicknesses * shortening
        voxels = replace(acquired, slices=voxels, thicknesses=thicknesses)
    header = volume.header
    if header.thickness and not header.slice_axis:
        header = replace(header, thickness=header.thickness * shortening)
    return Volume(voxels, grid, volume.name, header)


def _shifted(slices: np.ndarray, firsts: list[np.ndarray], plane_shape: tuple[int, ...]) -> np.ndarray:
    """Each new plane starts at an index of the old grid. New corners get the CT padding, or else the lowest value."""
    from ..volume.intensity import IntensityScale  # these bring scipy, which opening a file does not need
    from ..volume.matrices import along_axes, spline_matrix

    scale = IntensityScale.measure(Volume(slices, Grid.axis_aligned(slices.shape)))
    outside = scale.lowest if scale.padding is None else scale.padding
    voxels = np.full((len(slices), *plane_shape), outside, slices.dtype)
    for plane, old, first in zip(voxels, slices[:, None], firsts, strict=True):
        positions = [start + np.arange(size) for start, size in zip(first[1:], plane_shape, strict=True)]
        inside = [(at > -0.5) & (at < size - 0.5) for at, size in zip(positions, old.shape[1:], strict=True)]
        positions = [at[kept] for at, kept in zip(positions, inside, strict=True)]
        matrices = [spline_matrix(at, size) for at, size in zip(positions, old.shape[1:], strict=True)]
        values = scale.restore(along_axes([None, *matrices], scale.normalise(old))[0], voxels.dtype)
        values[old[0][np.ix_(*(np.rint(at).astype(int) for at in positions))] == scale.padding] = outside
        plane[np.ix_(*inside)] = values
    return voxels
