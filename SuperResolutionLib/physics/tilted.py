"""The operator of a CT with gantry tilt, on its own sheared grid.

A slice is blurred along its normal, and not along the table's travel, which is the grid's slice axis. So each plane is
slid until the normals are straight columns, the columns are blurred, and each slice is slid back.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..volume.grid import Grid
from ..volume.matrices import along_axes, spline_matrix
from .operator import matrix_rows
from .scan import Scan
from .separable import SeparableOperator

LEAST_DRIFT = 0.1
"""In voxels, from one slice to the next. Less makes no difference."""


def drifts(scan: Scan, tile: Grid) -> np.ndarray:
    """How far a slice's normal leaves the slice axis by the next slice, in the parallel tile's voxels."""
    return np.where(np.arange(3) == scan.slice_axis, 0, scan.slice_step(tile))


class TiltedOperator(SeparableOperator):
    def __init__(self, scan: Scan, tile: Grid, device: torch.device) -> None:
        super().__init__(scan, tile, device)
        self._axis = axis = scan.slice_axis
        self._blur, self._forward[axis], self._adjoint[axis] = self._forward[axis], None, None
        self._slides: list[tuple[int, Tensor, Tensor]] = []
        self._cover: Tensor | None = None
        middle = (tile.shape[axis] - 1) / 2
        for side, drift in enumerate(drifts(scan, tile)):
            if abs(drift) >= LEAST_DRIFT:
                slope, size = drift / scan.slice_step(tile)[axis], tile.shape[side]
                reach = int(np.ceil(abs(slope) * middle)) + 2
                there = np.arange(-reach, size + reach) + slope * (np.arange(tile.shape[axis]) - middle)[:, None]
                back = reach + np.arange(size) - slope * (self.centres[axis] - middle)[:, None]
                self._slides.append((side, _sliding(there, size, device), _sliding(back, size + 2 * reach, device)))

    def forward(self, volume: Tensor) -> Tensor:
        for side, there, _ in self._slides:
            volume = self._slid(volume, side, there)
        if self._blur is not None:
            volume = torch.tensordot(self._blur, volume, ([1], [self._axis])).movedim(0, self._axis)
        for side, _, back in self._slides:
            volume = self._slid(volume, side, back)
        return super().forward(volume)

    def adjoint(self, samples: Tensor) -> Tensor:
        return self._along_normals(super().adjoint(samples), None if self._blur is None else self._blur.T)

    def interpolate(self, samples: Tensor) -> Tensor:
        in_plane = [None if axis == self._axis else matrix for axis, matrix in enumerate(self.interpolation)]
        spread = self._along_normals(along_axes(in_plane, samples), self.interpolation[self._axis])
        if self._cover is None:  # near the tile's sides, a normal meets one slice or none
            ones = along_axes(in_plane, torch.ones_like(samples))
            self._cover = self._along_normals(ones, self.interpolation[self._axis]).clamp_(min=0.5)
        return spread.div_(self._cover).contiguous()

    def _along_normals(self, values: Tensor, matrix: Tensor | None) -> Tensor:
        """From slices to planes, by a [plane, slice] matrix."""
        for side, _, back in self._slides:
            values = self._slid(values, side, back.transpose(1, 2))
        if matrix is not None:
            values = torch.tensordot(matrix, values, ([1], [self._axis])).movedim(0, self._axis)
        for side, there, _ in self._slides:
            values = self._slid(values, side, there.transpose(1, 2))
        return values

    def _slid(self, values: Tensor, side: int, matrices: Tensor) -> Tensor:
        """Each plane across the slice axis by its own matrix, along the axis `side`."""
        return (matrices @ values.movedim((self._axis, side), (0, 1))).movedim((0, 1), (self._axis, side))


def _sliding(positions: np.ndarray, size: int, device: torch.device) -> Tensor:
    return matrix_rows(lambda at: spline_matrix(at, size), positions, device)
