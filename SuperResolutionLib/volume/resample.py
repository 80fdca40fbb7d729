"""Linear ways from one grid to a parallel one: interpolation, shrinking and damped deconvolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from ..physics.acquisition import Acquisition, AxisSampling, Profile
from .grid import Box, Grid, Shape, as_box
from .matrices import along_axes, spline_matrix

REACH = 14
"""Samples on either side that a resampled voxel depends on. Being finite, it lets blocks be computed alone."""

_SPECTRUM_SLOPE = 3.0
"""Along one axis, anatomy's power falls about as this power of frequency."""


def resampling_matrices(source: Grid, target: Grid, order: int = 3) -> list[np.ndarray | None]:
    """For `along_axes`: interpolation on axes that get finer, and a low-pass filter on those that get coarser."""
    matrices: list[np.ndarray | None] = []
    for axis in AxisSampling.between(source, target):
        if axis.is_identity:
            matrices.append(None)
        elif axis.ratio >= 1:
            matrices.append(spline_matrix(axis.fine_positions, axis.coarse_count, order))
        else:
            distance = (np.arange(axis.coarse_count) - axis.fine_positions[:, None]) * axis.ratio
            lanczos = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)
            matrices.append(lanczos / lanczos.sum(axis=1, keepdims=True))
    return matrices


def resample(voxels: Any, source: Grid, target: Grid, order: int = 3) -> Any:
    """Float voxels on the parallel grid `target`; cubic B-spline, or linear with order 1."""
    return along_axes(resampling_matrices(source, target, order), voxels)


def restoration_matrix(axis: AxisSampling, profile: Profile, damping: float = 0.0) -> np.ndarray:
    """[fine, coarse]: the best linear estimate of the fine samples, for anatomy with a power-law spectrum.

    `damping` is the noise's power over the unblurred anatomy's, at the finest detail that the coarse samples hold.
    """
    if axis.ratio < 1.001:
        return spline_matrix(axis.fine_positions, axis.coarse_count)
    observe = axis.matrix(profile)
    frequency = np.arange(axis.fine_count) / axis.fine_count * axis.ratio  # 1 at the coarse Nyquist frequency
    power = axis.ratio * (frequency**2 + 0.05**2) ** (-_SPECTRUM_SLOPE / 2)
    covariance = fft.idct(fft.dct(observe, axis=1) * power, axis=1)
    # The floor keeps overlapping slices, whose finest detail is all but gone, from blowing up.
    gram = covariance @ observe.T + (damping + 0.005) * np.eye(axis.coarse_count)
    restore = np.linalg.solve(gram, covariance).T
    distance = np.abs(np.arange(axis.coarse_count) - axis.fine_positions.clip(0, axis.coarse_count - 1)[:, None])
    restore *= np.sin(np.pi / 2 * (2 - 2 * distance / REACH).clip(0, 1)) ** 2
    restore[np.abs(restore) < 1e-9] = 0
    return restore / restore.sum(axis=1, keepdims=True)


def restoration_matrices(acquisition: Acquisition, fine: Grid, damping: float = 0.0) -> list[np.ndarray | None]:
    """For `along_axes`: from the scan to its damped deconvolution on the parallel grid `fine`."""
    pairs = zip(AxisSampling.between(acquisition.grid, fine), acquisition.profiles, strict=True)
    return [None if axis.is_identity else restoration_matrix(axis, profile, damping) for axis, profile in pairs]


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
