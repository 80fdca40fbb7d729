"""A sharper scan of the same anatomy, in any contrast, ready to lend its edges."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..volume.grid import Grid


@dataclass(frozen=True, eq=False)
class Guide:
    voxels: np.ndarray
    """float32, mostly within 0..1."""
    grid: Grid
    """Of `voxels`; parallel to the output."""
    field_of_view: Grid
    """The guide's own grid, aligned. Beyond it, `voxels` mean nothing."""
