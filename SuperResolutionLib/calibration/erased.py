"""Parts that one series lacks, as after defacing or skull stripping. Their edges would be aligned with real ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy

from ..physics.scan import Scan
from ..volume.grid import Grid
from ..volume.volume import Volume
from ..volume.warp import depth_within, warp

_BLANK = 1e-4
_TISSUE = 0.1
"""Both above a scan's lowest value, on the voxels' scale."""
_MARGIN = 3
"""In slice spacings: as far as the erased edge reaches into the comparison of two slices."""
_MOST_SHARE = 0.8


def erased_parts(scans: Sequence[Scan], region: Grid) -> Volume | None:
    """On a coarse grid: 1 around where a series is blank, several slices deep, and another shows tissue."""
    grid = region.with_spacing(np.maximum(region.spacing, max(scan.slice_spacing for scan in scans)))
    seen = [
        (warp(scan.voxels, scan.grid, grid, 0) - _lowest(scan), depth_within(grid, scan.grid) > 0) for scan in scans
    ]
    blank = np.any([inside & scipy.ndimage.minimum_filter(np.abs(values) < _BLANK, 3) for values, inside in seen], 0)
    # Most of a neighbourhood is tissue just where its median is.
    shares = (
        scipy.ndimage.uniform_filter((values > _TISSUE).astype(np.float32), 3) * inside for values, inside in seen
    )
    tissue = np.any([share > 0.5 for share in shares], 0)
    erased = scipy.ndimage.maximum_filter(blank & tissue, 2 * _MARGIN + 1)
    # If next to nothing is left, the series are compared as they are, and refused if they must be.
    is_useful = erased.any() and erased[tissue].mean() < _MOST_SHARE
    return Volume(erased.view(np.uint8), grid) if is_useful else None


def _lowest(scan: Scan) -> float:
    return (scan.intensity.lowest - scan.intensity.offset) / scan.intensity.span
