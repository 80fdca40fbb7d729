"""Where the tiles of a volume lie along one axis, and how much each counts where they overlap."""

from __future__ import annotations

import numpy as np


def overlap_for(core: int, small: bool = False) -> int:
    """The paper's text says 4 voxels, and its code uses 8."""
    return min(4 if small else 8, core // 2)


def core_starts(size: int, core: int, overlap: int) -> list[int]:
    """As in the paper: even steps, and a last core flush with the far end. A short axis sits centred in one core."""
    if size <= core:
        return [-((core - size) // 2)]
    return [*range(0, size - core, core - overlap), size - core]


class AxisLattice:
    """It depends on the whole axis only, so a box of the result is the same whichever box is asked for."""

    def __init__(self, size: int, core: int, overlap: int, scale: int = 1, taper: int = 1) -> None:
        """A tile's result is `scale` times its core, and is weighted by a Hann window to the power `taper`."""
        self.size, self.core = size, core
        self.starts = core_starts(size, core, overlap)
        """In input voxels."""
        self.spans = [slice(scale * start, scale * (start + core)) for start in self.starts]
        """In output voxels."""
        hann = np.sin(np.pi * np.arange(1, scale * core + 1) / (scale * core + 1)) ** (2 * taper)
        firsts = scale * (np.array(self.starts) - self.starts[0])
        places = firsts[:, None] + np.arange(scale * core)
        totals = np.bincount(places.ravel(), np.tile(hann, len(firsts)))
        self.weights = (hann / totals[places]).astype(np.float32)
        """[tile, output voxel]. They sum to 1 everywhere, so no volume of summed weights is needed."""

    def tiles_over(self, side: slice) -> list[int]:
        """The tiles that reach into a range of output voxels."""
        return [tile for tile, span in enumerate(self.spans) if span.start < side.stop and span.stop > side.start]
