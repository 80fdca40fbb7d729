"""Where the tiles of a volume lie along each axis, and how much each counts where they overlap.

A lattice depends on the whole axis only, so a box of the result is the same whichever box is asked for.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from .grid import Box, Shape

BLOCK_EDGE = 384
"""A CPU's tiles do not reach across a multiple of this, so blocks of this edge compute no tile twice."""
FADE = 3
"""Voxels on either side of a cut over which two tiles are cross-faded."""
MOST_VOXELS = 2**26
"""The most voxels of a tile, whatever the device. Some of a card's kernels count a tensor's elements in 32 bits."""
LONGEST_EDGE = 200
"""The longest edge of a tile that fits a processor's cache.

Matrices along an axis are dense, so their cost a voxel grows with it.
"""
_CACHED_VOXELS = 4_000_000
_LEAST_PITCH = 16


@dataclass(frozen=True, eq=False)
class AxisLattice:
    spans: Sequence[slice]
    """The spans of each tile's result, in output voxels."""
    weights: Sequence[np.ndarray]
    """Over each span. They sum to 1 everywhere, so no volume of summed weights is needed."""
    reads: Sequence[slice] = ()
    """Each span with the context that its tile is solved with."""

    @classmethod
    def of_windows(cls, starts: Sequence[int], windows: Sequence[np.ndarray]) -> AxisLattice:
        places = [start - starts[0] + np.arange(len(window)) for start, window in zip(starts, windows, strict=True)]
        totals = np.bincount(np.concatenate(places), np.concatenate(windows))
        return cls(
            [slice(start, start + len(window)) for start, window in zip(starts, windows, strict=True)],
            [(window / totals[place]).astype(np.float32) for window, place in zip(windows, places, strict=True)],
        )

    def reversed(self, size: int) -> AxisLattice:
        """The same tiles on an axis of `size` voxels that runs the other way."""
        spans, reads = ([_reversed(side, size) for side in sides[::-1]] for sides in (self.spans, self.reads))
        return AxisLattice(spans, [weights[::-1].copy() for weights in self.weights[::-1]], reads)

    def length_with_context(self, tile: int) -> int:
        return self.reads[tile].stop - self.reads[tile].start

    def parts_of(self, side: slice) -> list[slice]:
        """A range of voxels, divided wherever no two tiles overlap."""
        walls = [b.start for a, b in pairwise(self.spans) if a.stop == b.start and side.start < b.start < side.stop]
        return [slice(*ends) for ends in pairwise([side.start, *walls, side.stop])]

    def tiles_over(self, side: slice) -> list[int]:
        """The tiles that reach into a range of output voxels."""
        return [tile for tile, span in enumerate(self.spans) if span.start < side.stop and span.stop > side.start]


def core_starts(size: int, core: int, overlap: int) -> list[int]:
    """As in MTVNet's paper: even steps, and a last core flush with the far end. A short axis is centred in one core."""
    if size <= core:
        return [-((core - size) // 2)]
    return [*range(0, size - core, core - overlap), size - core]


def hann_lattice(size: int, core: int, overlap: int, scale: int = 1) -> AxisLattice:
    """A network's cores over `size` input voxels. Each gives `scale` times as many, weighted by a Hann window."""
    starts = [scale * start for start in core_starts(size, core, overlap)]
    hann = np.sin(np.pi * np.arange(1, scale * core + 1) / (scale * core + 1)) ** 2
    return AxisLattice.of_windows(starts, [hann] * len(starts))


def cut_into_tiles(
    shape: Shape, context: np.ndarray, cell: int, voxels: float, reverse: Collection[int] = (), in_blocks: bool = False
) -> list[AxisLattice]:
    """The tiles that compute the fewest voxels, each of at most about `voxels` with its `context` on either side.

    They begin and end on multiples of `cell`. The axes `reverse` are cut from their far ends, so that the tiles lie on
    the same anatomy however a volume is stored. Only a result `in_blocks` has cuts where its blocks need them.
    """
    voxels = min(voxels, MOST_VOXELS)
    longest = LONGEST_EDGE * max(voxels / _CACHED_VOXELS, 1)
    margins = (np.ceil(context / (cell / 2)).clip(1) * cell // 2).astype(int).tolist()
    choices = []
    for axis, (size, margin) in enumerate(zip(shape, margins, strict=True)):
        walls = [*range(0, size, BLOCK_EDGE), size] if in_blocks or longest < BLOCK_EDGE else [0, size]
        if in_blocks and axis in reverse:
            walls = [size - wall for wall in reversed(walls)]
        choices.append([(cuts, walls) for cuts in _ways_to_cut(walls, margin, cell, longest)])
    lengths = [
        [[stop - start for start, stop in _with_margins(cuts, margin, cell)] for cuts, _ in ways]
        for ways, margin in zip(choices, margins, strict=True)
    ]
    worked, largest = (
        np.einsum("k,j,i->kji", *(np.array(list(map(measure, ways)), float) for ways in lengths))
        for measure in (sum, max)
    )
    best = np.unravel_index((worked * np.maximum(largest / voxels, 1) ** 8).argmin(), worked.shape)
    chosen = (ways[number] for ways, number in zip(choices, best, strict=True))
    lattices = [_faded(cuts, walls, margin, cell) for (cuts, walls), margin in zip(chosen, margins, strict=True)]
    return [each.reversed(shape[axis]) if axis in reverse else each for axis, each in enumerate(lattices)]


def one_tile(box: Box, shape: Shape, context: np.ndarray, cell: int, reverse: Collection[int]) -> list[AxisLattice]:
    """`box` as a single tile, with its context widened to the cells of `cut_into_tiles`."""
    lattices = []
    for axis, (side, size) in enumerate(zip(box, shape, strict=True)):
        span = _reversed(side, size) if axis in reverse else side
        margin = int(np.ceil(context[axis]))
        read = slice(*_on_cells(span.start - margin, span.stop + margin, cell, size))
        lattice = AxisLattice([span], [np.ones(span.stop - span.start, np.float32)], [read])
        lattices.append(lattice.reversed(size) if axis in reverse else lattice)
    return lattices


def _ways_to_cut(walls: list[int], margin: int, cell: int, longest: float) -> list[list[int]]:
    """Even cuts between each two walls, placed so that a margin on either side of a cut ends on a cell."""
    widest, least = max(np.diff(walls)), max(2 * margin, _LEAST_PITCH)
    fewest, most = (max(int(np.ceil(widest / pitch)), 1) for pitch in (max(longest - margin, least), least))
    ways = []
    for count in range(fewest, most + 1):
        cuts = [0]
        for first, last in pairwise(walls):
            even = np.linspace(first, last, -(-(last - first) * count // widest) + 1)[1:-1]
            cuts += [*((even + margin % cell + cell // 2) // cell * cell - margin % cell).astype(int).tolist(), last]
        ways.append(cuts)
    return ways


def _with_margins(cuts: list[int], margin: int, cell: int) -> list[tuple[int, int]]:
    return [_on_cells(start - margin, stop + margin, cell, cuts[-1]) for start, stop in pairwise(cuts)]


def _on_cells(start: int, stop: int, cell: int, size: int) -> tuple[int, int]:
    return max(start // cell * cell, 0), min(-(-stop // cell) * cell, size)


def _faded(cuts: list[int], walls: list[int], margin: int, cell: int) -> AxisLattice:
    """Tiles are cross-faded about each cut that is no wall."""
    starts, windows, fade = [], [], min(FADE, margin - 1)
    for start, stop in pairwise(cuts):
        voxels = np.arange(start - fade * (start not in walls), stop + fade * (stop not in walls))
        starts.append(int(voxels[0]))
        windows.append(np.minimum(voxels - start, stop - 1 - voxels) + fade + 0.5)
    reads = [slice(*ends) for ends in _with_margins(cuts, margin, cell)]
    return replace(AxisLattice.of_windows(starts, windows), reads=reads)


def _reversed(side: slice, size: int) -> slice:
    return slice(size - side.stop, size - side.start)
