"""Linear maps along one axis at a time, built in numpy and applied to numpy arrays or torch tensors alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import matmul
from typing import Any

import numpy as np

from .cosines import dct, idct


def spline_matrix(positions: np.ndarray, count: int, order: int = 3) -> np.ndarray:
    """[positions, count]: cubic B-spline (or, with order 1, linear) interpolation, mirrored at the voxel edges."""
    knots = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    distance = np.abs(knots - positions[:, None])
    linear = (1 - distance).clip(0)
    weights = linear if order == 1 else ((2 - distance).clip(0) ** 3 - 4 * linear**3) / 6
    matrix = np.zeros((len(positions), count))
    np.add.at(matrix, (np.arange(len(positions))[:, None], mirrored(knots, count)), weights)
    if order == 1:
        return matrix
    # Whichever has fewer rows is transformed.
    matrix = matrix @ _to_coefficients(np.eye(count)) if len(positions) > count else _to_coefficients(matrix)
    return np.where(np.abs(matrix) < 1e-9, 0, matrix)


def _to_coefficients(rows: np.ndarray) -> np.ndarray:
    """The cubic B-spline's prefilter, which is symmetric."""
    count = rows.shape[1]
    return idct(dct(rows) * 6 / (4 + 2 * np.cos(np.pi * np.arange(count) / count)))


def linear_matrix(positions: np.ndarray, count: int) -> np.ndarray:
    """[count, positions]: linear interpolation, at whole indices, of values at rising `positions`."""
    return spline_matrix(np.interp(np.arange(count), positions, np.arange(len(positions))), len(positions), order=1)


def box_matrix(centres: np.ndarray, count: int, width: float | np.ndarray) -> np.ndarray:
    """[centres, count]: the mean over `width` voxels, one number or a column of them, around each centre."""
    offsets = np.arange(count) - centres.clip(-0.5, count - 0.5)[:, None]
    overlap = (np.minimum(offsets + 0.5, width / 2) - np.maximum(offsets - 0.5, -width / 2)).clip(0)
    return overlap / overlap.sum(axis=1, keepdims=True)


def gaussian_matrix(count: int, sigma: float) -> np.ndarray:
    """[count, count]: a blur with a standard deviation of `sigma` voxels, mirrored at the voxel edges."""
    offsets = np.arange(-round(4 * sigma), round(4 * sigma) + 1)
    weights, matrix, rows = np.exp(-0.5 * (offsets / sigma) ** 2), np.zeros((count, count)), np.arange(count)[:, None]
    np.add.at(matrix, (rows, mirrored(rows + offsets, count)), weights / weights.sum())
    return matrix


def mirrored(indices: np.ndarray, count: int) -> np.ndarray:
    """Indices folded back into 0..count-1, as if the samples were mirrored at both voxel edges."""
    folded = indices % (2 * count)
    return np.minimum(folded, 2 * count - 1 - folded)


def along_axes(matrices: Sequence[Any], values: Any, product: Callable[[Any, Any], Any] = matmul) -> Any:
    """Apply one [new, old] matrix to each of the last three axes of an array or tensor. None skips an axis."""
    used = [axis for axis in range(3) if matrices[axis] is not None]
    # Shrinking first and growing last keeps every intermediate small.
    for axis in sorted(used, key=lambda axis: matrices[axis].shape[0] / matrices[axis].shape[1]):
        matrix = matrices[axis]
        if isinstance(values, np.ndarray):
            matrix = matrix.astype(values.dtype, copy=False)
        elif isinstance(matrix, np.ndarray):
            matrix = values.new_tensor(matrix)
        if axis == 2:
            values = product(values.reshape(-1, values.shape[-1]), matrix.T).reshape(*values.shape[:-1], len(matrix))
        elif axis == 1:
            values = matrix @ values
        else:
            *batch, depth, height, width = values.shape
            values = product(matrix, values.reshape(*batch, depth, -1)).reshape(*batch, len(matrix), height, width)
    return values
