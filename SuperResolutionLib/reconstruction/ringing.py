"""Removing the dark and bright halos that sharpening leaves beside metal, bone and air."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..job import Scan
from ..volume.grid import Grid, as_box, relative_box, widened
from ..volume.matrices import along_axes
from ..volume.resample import narrowed, resampling_matrices

_REACH = 3
"""Scan voxels that a bound depends on: two for the depth of a valley, one for its neighbours."""
_SLAB = 48


def remove_ringing(voxels: np.ndarray, grid: Grid, scan: Scan) -> None:
    """Clamp `voxels`, on a grid parallel to the scan, in place to what the scan's voxels around each allow.

    A result may leave the range of its neighbours in the scan only at a thin valley or ridge, which blur has made
    shallower, and there by that valley's own depth. Beside a step there is no such valley, so no halo survives.
    """
    interpolate = resampling_matrices(scan.grid, grid, order=1)
    for start in range(0, grid.shape[0], _SLAB):
        slab = as_box((start, 0, 0), (min(start + _SLAB, grid.shape[0]), *grid.shape[1:]))
        read, to_slab = narrowed(interpolate, slab)
        around = widened(read, _REACH, scan.grid.shape)
        samples = np.asarray(scan.voxels[around])
        for outer, inner in ((np.minimum, np.maximum), (np.maximum, np.minimum)):
            filled = _extreme(outer, _extreme(inner, samples))
            bound = _extreme(outer, 2 * samples - filled)[relative_box(read, around)]
            inner(voxels[slab], along_axes(to_slab, bound), out=voxels[slab])


def _extreme(pick: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
    """The least or greatest of each 3 x 3 x 3 neighbourhood. Shifted slices are several times faster than scipy."""
    for axis in range(3):
        before, after = ((slice(None),) * axis + (side,) for side in (slice(None, -1), slice(1, None)))
        picked = values.copy()
        pick(picked[after], values[before], out=picked[after])
        pick(picked[before], values[after], out=picked[before])
        values = picked
    return values
