"""The grid that a request asks for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .errors import SuperResolutionError, TooLargeError
from .request import Request
from .volume.grid import ANISOTROPY, Grid, as_shape
from .volume.orientation import upright_grid

MAX_AXIS_VOXELS = 32768
MAX_RATIO = 64


def output_grid(source: Grid, request: Request) -> Grid:
    """The whole output, whatever the region. For another volume's grid, what is computed on the way to that."""
    if not request.keep_tilt and not (request.grid and source.is_parallel_to(_like(request))):
        source = upright_grid(source)
    if request.grid:
        spacing = source.spacing / np.linalg.norm(source.index_map_to(_like(request))[:3, :3], axis=0)
    elif request.spacing:
        spacing = np.broadcast_to(request.spacing[::-1], 3)
    elif request.scale is not None:
        spacing = source.spacing / np.flip(request.scale)
    elif source.spacing.max() >= (ANISOTROPY - 1e-6) * source.spacing.min():
        spacing = np.full(3, source.spacing.min())
    else:
        spacing = source.spacing / 2
    with np.errstate(over="ignore", divide="ignore"):
        ratios = source.spacing / spacing
    if ratios.max() > MAX_RATIO or (ratios * source.shape).max() > MAX_AXIS_VOXELS:
        raise TooLargeError(
            f"that enlarges an axis {ratios.max():.4g} times; the limits are {MAX_RATIO} times and "
            f"{MAX_AXIS_VOXELS} voxels an axis, so choose a coarser spacing (it is in millimetres)"
        )
    return _towards(_like(request), source, spacing) if request.grid else source.with_spacing(spacing)


def _towards(like: Grid, source: Grid, spacing: np.ndarray) -> Grid:
    """On the source's axes and within its extent: `like`'s own voxels if its axes are those, in any order."""
    to_source = like.index_map_to(source)
    linear, step = np.abs(to_source[:3, :3]), spacing / source.spacing
    drift = (linear * (linear < linear.max(axis=0))) @ like.shape / step
    if drift.max() < 0.01:
        first = (to_source[:3, 3] + 0.5 + 1e-4) % step - 0.5 - 1e-4
        new_to_old = np.diag([*step, 1.0])
        new_to_old[:3, 3] = first
        shape = ((np.subtract(source.shape, 0.5 - 1e-4) - first) // step + 1).clip(1)
        grid = Grid(as_shape(shape), source.index_to_lps @ new_to_old)
    else:  # it is interpolated afterwards, so an axis that is nearly right is not resampled twice
        grid = source.with_spacing(np.where((step > 0.95) & (step < ANISOTROPY), source.spacing, spacing))
    if grid.box_around(like.corners_lps()) is None:
        raise SuperResolutionError("the grid that the output is to take does not overlap the scan; align the two first")
    return grid


def on_grid(request: Request, grid: Grid) -> Request:
    """The request with `grid` as its output's."""
    return replace(request, grid=(*grid.size_ijk, *grid.ijk_to_lps[:3].ravel().tolist()))


def _like(request: Request) -> Grid:
    return Grid.from_ijk(map(int, request.grid[:3]), np.reshape([*request.grid[3:], 0, 0, 0, 1], (4, 4)))


def part_of_like(request: Request) -> Grid | None:
    """The part of another volume's grid, if the output is to take one: what lies in the region."""
    if not (request.grid and request.region):
        return _like(request) if request.grid else None
    if (box := _like(request).box_around(request.region)) is None:
        raise SuperResolutionError("the region lies outside the grid that the output is to take")
    return _like(request).cropped(box)
