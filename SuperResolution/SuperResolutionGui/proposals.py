"""Smaller jobs than the one asked for: a block to preview, and a spacing or a region that fits in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from SuperResolutionLib.errors import SuperResolutionError, TooLargeError
from SuperResolutionLib.output_grid import output_grid
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.memory import available_bytes
from SuperResolutionLib.volume.grid import Grid, as_box

from .selection import Selection

_PREVIEW_EDGES = (128, 96, 80, 64, 48, 40, 32)
"""In output voxels."""
_SMALLEST_MERGED_EDGE = 64
"""Series cannot be aligned on less."""
_PREVIEW_SECONDS = 1.2
_MEMORY_SHARE = 0.75
"""A proposal leaves room, since free memory changes from one moment to the next."""


def preview_request(selection: Selection, request: Request, centre_lps: np.ndarray, on_gpu: bool = False) -> Request:
    """The largest cube around the point that takes about a second."""
    whole = selection.like_grid or output_grid(selection.grid, request)
    for edge in _PREVIEW_EDGES:
        block = _within(replace(request, adapt_minutes=0), cube_around(whole, centre_lps, edge))
        plan = selection.plan(block)
        if plan.seconds(on_gpu) - plan.fixed_seconds <= _PREVIEW_SECONDS:
            break
        if len(selection.volumes) > 1 and edge <= _SMALLEST_MERGED_EDGE:
            break
    return block


def fitting_spacing(selection: Selection, request: Request) -> tuple[float, ...] | None:
    """The finest (i, j, k) spacing that fits, found by coarsening only the axes that were to be enlarged."""
    if request.grid:
        return None
    scanned = selection.grid.spacing_ijk
    if request.spacing or request.scale:  # which may be beyond the limits of any grid
        asked = np.broadcast_to(request.spacing or scanned / request.scale, 3)
    else:
        asked = output_grid(selection.grid, request).spacing_ijk
    for factor in _growing():
        rounded = np.array([float(f"{value:.2g}") for value in asked * factor])
        spacing = np.where(asked < scanned, np.minimum(rounded, scanned), asked)
        if (spacing >= scanned * 0.99).all():
            break
        if _fits(selection, replace(request, scale=None, spacing=tuple(spacing))):
            return tuple(spacing.tolist())
    return None


def fitting_region(selection: Selection, request: Request, centre_lps: np.ndarray) -> Grid | None:
    """The largest cube of the output around the point that fits."""
    try:
        whole = selection.like_grid or output_grid(selection.grid, request)
    except TooLargeError:
        return None
    for factor in _growing():
        if (edge := int(max(whole.shape) / factor)) < _PREVIEW_EDGES[-1]:
            break
        if _fits(selection, _within(request, cube := cube_around(whole, centre_lps, edge))):
            return cube
    return None


def cube_around(grid: Grid, centre_lps: np.ndarray, edge: int) -> Grid:
    """`edge` voxels an axis, moved and cut as needed to stay inside the grid."""
    size = np.minimum(edge, grid.shape)
    starts = np.clip(np.rint(grid.to_index(centre_lps) - (size - 1) / 2), 0, grid.shape - size)
    return grid.cropped(as_box(starts, starts + size))


def _within(request: Request, block: Grid) -> Request:
    return replace(request, region=block.corners_lps().tolist())


def _fits(selection: Selection, request: Request) -> bool:
    try:
        return selection.plan(request).peak_bytes <= _MEMORY_SHARE * available_bytes()
    except SuperResolutionError:  # too large, or a part of another volume's grid that misses the scan
        return False


def _growing() -> Iterator[float]:
    return (1.1**power for power in range(1, 150))
