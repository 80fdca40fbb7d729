"""How a coordinate enters the field: the sawtooth, One-Blob and look-ups in grids. Coordinates run from 0 to 1.

Each acts on one axis at a time, so on a lattice a look-up is three small matrix products.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...volume.matrices import mirrored

ONE_BLOB_BINS = 16


def sawtooth(coordinates: Tensor, repeats: float) -> Tensor:
    """Runs from 0 to 1 `repeats` times, so that distant places share one basis grid."""
    return coordinates if repeats == 1 else torch.frac(coordinates * repeats)


def one_blob(coordinates: Tensor) -> Tensor:
    """[..., bins]: each bin's share of a quartic kernel, one bin in radius, around the coordinate. It does not wrap."""
    edges = torch.arange(ONE_BLOB_BINS + 1, device=coordinates.device)
    distance = (edges - coordinates[..., None] * ONE_BLOB_BINS).clamp(-1, 1)
    return (distance * (15 - 10 * distance**2 + 3 * distance**4) / 16).diff(dim=-1)


def cell_centres(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) / count


@lru_cache(128)
def lookup_matrix(
    cells: int, nodes: int, repeats: float = 1, cubic: bool = False, ends: tuple[float, float] = (0, 1)
) -> np.ndarray:
    """[cells, nodes]: `look_up` along one axis at the cells' centres, in a grid that lies between `ends`."""
    coordinates = sawtooth((cell_centres(cells).double() - ends[0]) / (ends[1] - ends[0]), repeats).numpy()[:, None]
    if not cubic:
        return (1 - np.abs(coordinates * (nodes - 1) - np.arange(nodes))).clip(0)
    positions = coordinates * nodes - 0.5
    knots = np.floor(positions).astype(int) + np.arange(-1, 3)
    distance, matrix = np.abs(knots - positions), np.zeros((cells, nodes))
    weights = ((2 - distance) ** 3 - 4 * (1 - distance).clip(0) ** 3) / 6
    np.add.at(matrix, (np.arange(cells)[:, None], mirrored(knots, nodes)), weights)
    return matrix


def look_up(grid: Tensor, points: Tensor, cubic: bool = False) -> Tensor:
    """[channel, n]: a grid of [channel, k, j, i] at [n, 3] coordinates in array order.

    A linear grid has its first and last nodes at 0 and 1. A cubic one holds the coefficients of a B-spline at the
    centres of even cells, mirrored at 0 and 1.
    """

    def linear(where: Tensor) -> Tensor:
        where = (2 * where - 1).flip(-1)[None, None, None]
        return functional.grid_sample(grid[None], where, "bilinear", "reflection", not cubic)[0, :, 0, 0]

    if not cubic:
        return linear(points)
    # The weights of each two neighbouring knots are positive, so one linear look-up between them stands for both.
    nodes = points.new_tensor(grid.shape[1:])
    positions = points * nodes - 0.5
    first = positions.floor()
    t = positions - first
    second, fourth = (3 * t**3 - 6 * t**2 + 4) / 6, t**3 / 6
    lower = (1 - t) ** 3 / 6 + second
    places = (first - 0.5 + second / lower) / nodes, (first + 1.5 + fourth / (1 - lower)) / nodes
    weights, total = (lower, 1 - lower), points.new_zeros(len(grid), len(points))
    for k, j, i in product(range(2), repeat=3):
        where = torch.stack([places[k][:, 0], places[j][:, 1], places[i][:, 2]], dim=1)
        total = total.addcmul(linear(where), weights[k][:, 0] * weights[j][:, 1] * weights[i][:, 2])
    return total
