"""Linear and B-spline interpolation, as baselines that go through the same driver as the methods."""

from __future__ import annotations

import numpy as np

from ..physics.scan import Scan
from ..volume.grid import Grid
from ..volume.matrices import spline_matrix
from ..volume.resample import Resampled, resampling_matrices
from .tiles import TileSolver, WholeBoxSolver


def interpolating_solver(scan: Scan, grid: Grid, order: int) -> TileSolver:
    """Uneven slices are interpolated between the places at which they were acquired."""
    matrices = resampling_matrices(scan.grid, grid, order)
    if uneven := scan.acquisition.uneven:
        centres = scan.acquisition.centres(grid)[uneven.axis]
        positions = np.interp(np.arange(grid.shape[uneven.axis]), centres, np.arange(len(centres)))
        matrices[uneven.axis] = spline_matrix(positions, len(centres), order)
    voxels = Resampled(matrices, scan.voxels, grid.shape)
    return WholeBoxSolver(lambda box, _progress: np.array(voxels[box], np.float32, order="C"), [scan], grid)
