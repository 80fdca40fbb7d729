"""Where a method works, and in which tiles. The driver follows this, and the forecast counts it without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..volume.grid import Grid
from ..volume.lattice import AxisLattice, cut_into_tiles
from ..volume.orientation import reversed_axes, with_wider_voxels
from .methods import Method, Tiled

_TILES_A_VOLUME = 32
"""Larger tiles are less margin. Beside a large output their memory hardly counts."""
_SERIES_A_TILE = 8
"""Each series keeps an operator as large as the tile, so with more of them the tiles shrink."""
_LEAST_WIDENING = 1.00001


@dataclass(frozen=True)
class TileSize:
    """What the device and the sink ask of the tiles."""

    free_bytes: float | None = None
    """What a tile may take of a graphics card's memory. None stands for a CPU, whose tiles fit its cache."""
    in_blocks: bool = False
    """Whether the result is stored in blocks, which then share no tile."""


def working_grid(method: Method, output: Grid, ratio: float, band: ArrayLike = 1.0) -> Grid:
    """Where one scan is solved: `output` itself, or a grid of wider voxels.

    They widen as the scan's slices, `ratio` output voxels apart, get too far apart for the method, and along axes of
    which it sampled only the share `band`.
    """
    factors = np.maximum(method.widening(ratio, output), 1 / np.broadcast_to(band, 3))
    if method.solves_any_box or method.is_continuous or factors.max() < _LEAST_WIDENING:
        return output
    return with_wider_voxels(output, np.where(factors < _LEAST_WIDENING, 1, factors))


def lattices_for(method: Tiled, grids: Sequence[Grid], grid: Grid, size: TileSize) -> list[AxisLattice]:
    """The tiles of `grid`, for scans on `grids`."""
    voxels = float(np.clip(grid.voxel_count / _TILES_A_VOLUME, *method.tile_voxels))
    voxels *= min(_SERIES_A_TILE / len(grids), 1)
    on_card = max(size.free_bytes / method.cost(grids, grid).tile_bytes, voxels) if size.free_bytes else None
    context = method.context(grids, grid)
    return cut_into_tiles(grid.shape, context, method.cell, on_card or voxels, reversed_axes(grid), size.in_blocks)
