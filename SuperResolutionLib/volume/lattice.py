"""Where the tiles of a volume lie along each axis, and how much each counts where they overlap.

A lattice depends on the whole axis only, so a box of the result is the same whichever box is asked for.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .grid import Shape

BLOCK_EDGE = 384
"""No solver tile reaches across a multiple of this, so blocks of this edge compute no tile twice."""
TILE_VOXELS = 1_100_000
"""With its context. More would fall out of a processor's cache, and fewer would be mostly context."""
FADE = 2
"""Voxels on either side of a cut over which two solver tiles are cross-faded."""
LONGEST_EDGE = 200
"""Matrices along an axis are dense, so their cost a voxel grows with the edge."""


@dataclass(frozen=True, eq=False)
class AxisLattice:
    spans: Sequence[slice]
    """Of each tile's result, in output voxels."""
    weights: Sequence[np.ndarray]
    """Over each span. They sum to 1 everywhere, so no volume of summed weights is needed."""

    @classmethod
    def of_windows(cls, starts: Sequence[int], windows: Sequence[np.ndarray]) -> AxisLattice:
        places = [start - starts[0] + np.arange(len(window)) for start, window in zip(starts, windows, strict=True)]
        totals = np.bincount(np.concatenate(places), np.concatenate(windows))
        return cls(
            [slice(start, start + len(window)) for start, window in zip(starts, windows, strict=True)],
            [(window / totals[place]).astype(np.float32) for window, place in zip(windows, places, strict=True)],
        )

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


def fitted_lattices(shape: Shape, context: np.ndarray) -> list[AxisLattice]:
    """The solver's tiles, shaped so that little is spent on the `context` voxels that each needs beyond its span."""
    sizes, counts = np.minimum(shape, BLOCK_EDGE), np.ones(3, int)
    while True:
        pitches = sizes / counts
        edges = np.minimum(pitches + (context + FADE) * np.minimum(counts - 1, 2), sizes)
        divisible = pitches > 3 * (context + FADE)
        if (too_long := divisible & (edges > LONGEST_EDGE)).any():
            counts += too_long
        elif edges.prod() > TILE_VOXELS and divisible.any():
            counts[np.argmax(divisible * pitches / (context + FADE))] += 1
        else:
            return [faded_lattice(_even_cuts(size, pitch), FADE) for size, pitch in zip(shape, pitches, strict=True)]


def faded_lattice(cuts: Sequence[int], fade: int) -> AxisLattice:
    """`cuts` run from 0 to the axis's size. Within a block, tiles are cross-faded over `fade` voxels each way."""
    starts, windows = [], []
    for start, stop in pairwise(cuts):
        first = start // BLOCK_EDGE * BLOCK_EDGE
        voxels = np.arange(max(start - fade, first), min(stop + fade, first + BLOCK_EDGE, cuts[-1]))
        starts.append(int(voxels[0]))
        windows.append(np.minimum(voxels - start, stop - 1 - voxels) + fade + 0.5)
    return AxisLattice.of_windows(starts, windows)


def _even_cuts(size: int, pitch: float) -> list[int]:
    cuts = [0]
    for first, last in pairwise([*range(0, size, BLOCK_EDGE), size]):
        cuts += (
            np.linspace(first, last, int(np.ceil((last - first) / pitch - 1e-6)) + 1)[1:].round().astype(int).tolist()
        )
    return cuts
