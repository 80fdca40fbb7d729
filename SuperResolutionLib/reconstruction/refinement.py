"""From a result on wider voxels to the output's, with the detail that only the scan's own pixels show."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..physics.operator import as_tensor
from ..physics.scan import Scan
from ..runtime.products import product
from ..runtime.progress import Progress
from ..runtime.transfers import constant
from ..volume.grid import Box, Grid, relative_box
from ..volume.matrices import along_axes
from ..volume.resample import SINC, SINC_LOBES, narrowed, resampling_matrices
from .bounds import local_bounds
from .terms import operator_for
from .tiles import Solved, TileSolver, parts_near


class RefiningSolver(TileSolver):
    preparing_share = 0.7

    def __init__(
        self, scan: Scan, reduced: Scan, grid: Grid, wider: Grid, block: Callable[[Box, Progress], Tensor]
    ) -> None:
        """`block` gives a box of the grid `wider`, as solved from `reduced`: the scan with pixels to suit that grid."""
        self._scan, self._grid, self._wider, self._block = scan, grid, wider, block
        down, up = (resampling_matrices(a.grid, b.grid, SINC) for a, b in ((scan, reduced), (reduced, scan)))
        self._low_pass = [None if first is None else second @ first for first, second in zip(down, up, strict=True)]

    def prepare(self, around: Box, progress: Progress) -> None:
        grid = self._grid.cropped(around)
        needed = self._wider.box_around(grid.corners_lps(), SINC_LOBES)
        assert needed is not None
        self._around, self._coarse = around, self._block(needed, progress)
        sharp, linear = (resampling_matrices(self._wider.cropped(needed), grid, order) for order in (SINC, 1))
        # Across the slices there is no detail to lose, and any undershoot would lie as a dark line under a skull.
        self._enlarging = [linear[axis] if self._low_pass[axis] is None else sharp[axis] for axis in range(3)]

    def solve(self, tile: Box, progress: Progress) -> Solved:
        grid, device = self._grid.cropped(tile), self._coarse.device
        operator = operator_for(parts_near([self._scan], grid)[0], grid, device)
        read, matrices = narrowed(self._enlarging, relative_box(tile, self._around))
        volume = along_axes(_on(device, matrices), self._coarse[read], product)
        read, matrices = narrowed(self._low_pass, self._scan.samples_near(grid))
        seen = along_axes(_on(device, matrices), as_tensor(self._scan.voxels[read], device), product)
        volume = volume.add_(operator.interpolate(operator.samples - seen))
        return volume.clamp_(*local_bounds(operator, [], self._scan.intensity)), {0: operator}


def _on(device: torch.device, matrices: list) -> list[Tensor | None]:
    return [None if matrix is None else constant(matrix, device) for matrix in matrices]
