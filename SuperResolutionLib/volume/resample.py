"""From one grid to a parallel one: interpolation and shrinking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .grid import Box, Grid, Shape, as_box
from .matrices import along_axes, box_matrix, mirrored, spline_matrix

REACH = 14
"""Samples on either side that a resampled voxel depends on. Being finite, it lets blocks be computed alone."""
SINC = np.inf
"""As the order of an interpolation: a short windowed sinc, which tends to the identity as two grids come to agree."""
SINC_LOBES = 2
"""With more, a skull's edge would ring into stripes that a narrow window shows."""


@dataclass(frozen=True)
class AxisSampling:
    """A row of coarse samples, placed on a row of fine ones."""

    coarse_count: int
    fine_count: int
    ratio: float
    """Coarse spacing over fine spacing."""
    first: float
    """The first coarse sample's centre, as a continuous fine index."""

    @classmethod
    def between(cls, coarse: Grid, fine: Grid) -> list[AxisSampling]:
        """One for each array axis of two parallel grids."""
        if not coarse.is_parallel_to(fine):
            raise ValueError("the grids' axes differ")
        to_fine = coarse.index_map_to(fine).round(7)
        return [cls(coarse.shape[a], fine.shape[a], float(to_fine[a, a]), float(to_fine[a, 3])) for a in range(3)]

    @property
    def centres(self) -> np.ndarray:
        """The coarse samples as continuous fine indices."""
        return self.first + self.ratio * np.arange(self.coarse_count)

    @property
    def fine_positions(self) -> np.ndarray:
        """The fine samples as continuous coarse indices."""
        return (np.arange(self.fine_count) - self.first) / self.ratio

    @property
    def is_identity(self) -> bool:
        return self.coarse_count == self.fine_count and np.allclose(self.centres, np.arange(self.fine_count), atol=1e-3)


def resampling_matrices(source: Grid, target: Grid, order: float = 3) -> list[np.ndarray | None]:
    """For `along_axes`: interpolation on axes that get finer, and a low-pass filter on those that get coarser.

    Order 1 never overshoots: it interpolates linearly, and shrinks by averaging.
    """
    matrices: list[np.ndarray | None] = []
    for axis in AxisSampling.between(source, target):
        if axis.is_identity:
            matrices.append(None)
        elif order == SINC:
            matrices.append(_sinc_matrix(axis))
        elif axis.ratio >= 1:
            matrices.append(spline_matrix(axis.fine_positions, axis.coarse_count, int(order)))
        elif order == 1:
            matrices.append(box_matrix(axis.fine_positions, axis.coarse_count, 1 / axis.ratio))
        else:
            distance = (np.arange(axis.coarse_count) - axis.fine_positions[:, None]) * axis.ratio
            lanczos = windowed_sinc(distance, 3)
            matrices.append(lanczos / lanczos.sum(axis=1, keepdims=True))
    return matrices


def windowed_sinc(distance: np.ndarray, lobes: int) -> np.ndarray:
    """Lanczos's kernel."""
    return np.sinc(distance) * np.sinc(distance / lobes) * (np.abs(distance) < lobes)


def _sinc_matrix(axis: AxisSampling) -> np.ndarray:
    """Either way between the two rows, mirrored at the voxel edges."""
    narrowing = min(axis.ratio, 1)
    reach = int(np.ceil(SINC_LOBES / narrowing))
    taps = np.floor(axis.fine_positions).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    weights = windowed_sinc((taps - axis.fine_positions[:, None]) * narrowing, SINC_LOBES)
    matrix = np.zeros((axis.fine_count, axis.coarse_count))
    np.add.at(matrix, (np.arange(len(taps))[:, None], mirrored(taps, axis.coarse_count)), weights)
    matrix[np.abs(matrix) < 1e-9] = 0  # denormal numbers are slow
    return matrix / matrix.sum(axis=1, keepdims=True)


def resample(voxels: Any, source: Grid, target: Grid, order: float = 3) -> Any:
    """Float voxels on the parallel grid `target`; cubic B-spline, or linear with order 1."""
    return along_axes(resampling_matrices(source, target, order), voxels)


def narrowed(matrices: Sequence[np.ndarray | None], box: Box) -> tuple[Box, list[np.ndarray | None]]:
    """For one box of what `along_axes` would give: the box of its input that matters, and the matrices between them."""
    starts, stops = [], []
    parts: list[np.ndarray | None] = []
    for side, matrix in zip(box, matrices, strict=True):
        used = np.arange(side.start, side.stop) if matrix is None else np.flatnonzero(matrix[side].any(axis=0))
        starts.append(used[0])
        stops.append(used[-1] + 1)
        parts.append(None if matrix is None else matrix[side, used[0] : used[-1] + 1].astype(np.float32))
    return as_box(starts, stops), parts


class Resampled:
    """`along_axes(matrices, voxels)`, computed for a box at a time."""

    dtype = np.dtype(np.float32)

    def __init__(self, matrices: Sequence[np.ndarray | None], voxels: Any, shape: Shape) -> None:
        self.matrices, self._voxels, self.shape = matrices, voxels, shape

    def __getitem__(self, box: Box) -> Any:
        read, matrices = narrowed(self.matrices, box)
        return self._multiply(matrices, self._voxels[read])

    def _multiply(self, matrices: Sequence[np.ndarray | None], voxels: Any) -> Any:
        return along_axes(matrices, voxels)
