"""Tiles for a network that works on cells: they begin and end on the cells of the whole output, so neighbours agree."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from . import lattice
from .grid import Shape
from .lattice import BLOCK_EDGE, AxisLattice, faded_lattice

CELL = 8
"""The edge of the network's coarsest cells, in voxels."""
_HALF = CELL // 2
_FADE = 3
_FARTHER = 1.3
"""The network deconvolves more than the edge prior does, so it feels a cut between slices from farther away."""
_TILE_VOXELS = (1_300_000, 2_000_000)
_TILES_A_VOLUME = 32
"""Larger tiles are less margin. Beside a large output their memory hardly counts."""


def cell_lattices(shape: Shape, reach: np.ndarray) -> tuple[list[AxisLattice], np.ndarray]:
    """Those that compute the fewest voxels, and the context around each span. `reach` is the edge prior's context."""
    margins = np.ceil(_FARTHER * reach / _HALF).clip(1).astype(int) * _HALF
    choices = [_ways_to_cut(size, int(margin)) for size, margin in zip(shape, margins, strict=True)]
    worked, longest = (
        np.einsum("k,j,i->kji", *(np.array([measure(edges) for _, edges in ways], float) for ways in choices))
        for measure in (sum, max)
    )
    budget = np.clip(math.prod(shape) / _TILES_A_VOLUME, *_TILE_VOXELS)
    best = np.unravel_index((worked * np.maximum(longest / budget, 1) ** 8).argmin(), worked.shape)
    return [faded_lattice(ways[number][0], _FADE) for ways, number in zip(choices, best, strict=True)], margins - _FADE


def _ways_to_cut(size: int, margin: int) -> list[tuple[list[int], list[int]]]:
    """Each has the cuts, from 0 to `size`, and the tiles' edges with their margins, which end on cells."""
    ways = []
    for pitch in range(2 * CELL, max(lattice.LONGEST_EDGE - margin, 2 * CELL) + 1, CELL):
        cuts = [0]
        for first, last in pairwise([*range(0, size, BLOCK_EDGE), size]):
            cells = -(-(last - first) // CELL)
            even = np.linspace(0, cells, -(-cells * CELL // pitch) + 1).round().astype(int)
            cuts += [*(first + CELL * even[1:-1] - margin % CELL).tolist(), last]
        ways.append((cuts, [min(stop + margin, size) - max(start - margin, 0) for start, stop in pairwise(cuts)]))
    return ways
