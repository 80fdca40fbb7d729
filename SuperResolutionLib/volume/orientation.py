"""How a grid's axes lie in the patient, so that a computation need not depend on how a volume is stored."""

from __future__ import annotations

from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from .grid import ANISOTROPY, Grid, as_shape

_SUPERIOR_POSTERIOR_LEFT = [2, 1, 0]


def anatomical_order(grid: Grid) -> tuple[int, ...]:
    """The array axes that run most nearly from foot to head, from front to back and from right to left."""
    cosines = np.abs(_directions(grid)).round(5)
    return max(permutations(range(3)), key=lambda order: cosines[range(3), order].prod())


def reversed_axes(grid: Grid) -> tuple[int, ...]:
    """The array axes that run against those three directions."""
    directions = _directions(grid)
    return tuple(sorted(axis for row, axis in enumerate(anatomical_order(grid)) if directions[row, axis] < 0))


def with_wider_voxels(grid: Grid, factors: ArrayLike) -> Grid:
    """The voxels whose centres lie in this grid, from its inferior, anterior, right corner, so they move smoothly."""
    factors = np.broadcast_to(factors, 3)
    shape = np.floor(grid.shape / factors + 0.5 - 1e-5).clip(1)
    overhang = np.isin(range(3), reversed_axes(grid)) * (shape * factors - grid.shape)
    new_to_old = np.diag([*factors, 1.0])
    new_to_old[:3, 3] = (factors - 1) / 2 - overhang
    return Grid(as_shape(shape), grid.index_to_lps @ new_to_old)


def upright_grid(grid: Grid) -> Grid:
    """The same slices on a rectangular grid, widened to hold them all."""
    if not grid.is_sheared:
        return grid
    order = slices_first(grid)[::-1]
    triangle = np.linalg.qr(grid.index_to_lps[:3, order], "r")
    old_to_new = np.empty((3, 3))
    old_to_new[np.ix_(order, order)] = triangle / np.diag(triangle)[:, None]
    reach = (old_to_new * np.subtract(grid.shape, 1)).round(3)
    reach[np.abs(reach) < 0.5] = 0  # a header's rounding adds no voxels
    first, last = np.floor(reach.clip(max=0).sum(1)), np.ceil(reach.clip(0).sum(1))
    new_to_old = np.eye(4)
    new_to_old[:3, :3] = np.linalg.inv(old_to_new)
    new_to_old[:3, 3] = new_to_old[:3, :3] @ first
    return Grid(as_shape(last - first + 1), grid.index_to_lps @ new_to_old)


def slices_first(grid: Grid) -> list[int]:
    """The axis across the slices, which stay whole when a grid is made upright, and then the other two."""
    axis = grid.thick_axis if grid.spacing.max() >= ANISOTROPY * np.median(grid.spacing) else 0
    return [axis, *(other for other in range(3) if other != axis)]


def _directions(grid: Grid) -> np.ndarray:
    return grid.index_to_lps[_SUPERIOR_POSTERIOR_LEFT, :3] / grid.spacing
