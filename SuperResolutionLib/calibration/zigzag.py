"""Slices that lie to one side and the other by turns. Taken at their word, they would give every surface ripples.

Interleaved MRI leaves them when the patient moves between the passes, and so does a tilted CT that takes two slices a
rotation. Only the alternating part of the shifts can be told from anatomy, so only that is undone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..volume.grid import Box, Shape, as_box, relative_box, widened
from ..volume.matrices import along_axes, gaussian_matrix

_LEAST_RUN = 8
"""Slices over which a shift must keep alternating. One block of a series may zigzag while another does not."""
_LEAST_SHIFT = 0.3
"""In pixels."""
_MOST_SLICES = 128
_WIDEST = 512
_POOLED_EDGE = 96
_WINDOW = 5
_ROUNDS = 4
_SPLINE_REACH = 8


@dataclass(frozen=True, eq=False)
class Realigned:
    """Lazy voxels, with each slice moved within its plane."""

    source: Any
    axis: int
    shifts: np.ndarray
    """[slice, 2], in pixels along the other two axes."""
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> Shape:
        return self.source.shape

    def __getitem__(self, box: Box) -> np.ndarray:
        around = widened(box, np.insert(np.abs(self.shifts).max(axis=0) + _SPLINE_REACH, self.axis, 0), self.shape)
        slices = _moved(np.moveaxis(self.source[around], self.axis, 0), self.shifts[box[self.axis]])
        return np.ascontiguousarray(np.moveaxis(slices, 0, self.axis)[relative_box(box, around)])


def realigned(voxels: Any, axis: int) -> Realigned | None:
    """None unless a long run of slices zigzags by a good part of a pixel."""
    edges = np.minimum(voxels.shape, np.where(np.arange(3) == axis, np.inf, _WIDEST)).astype(int)
    if not _LEAST_RUN + 4 <= edges[axis] <= _MOST_SLICES or np.delete(edges, axis).min() < 32:
        return None
    starts = (voxels.shape - edges) // 2
    slices = np.moveaxis(np.asarray(voxels[as_box(starts, starts + edges)]), axis, 0)
    pool = min(-(-max(slices.shape[1:]) // _POOLED_EDGE), min(slices.shape[1:]) // 16)
    count, rows, columns = len(slices), slices.shape[1] // pool, slices.shape[2] // pool
    pooled = slices[:, : rows * pool, : columns * pool].reshape(count, rows, pool, -1).mean(axis=2)
    blurs = [None, gaussian_matrix(rows, 1.0), gaussian_matrix(columns, 1.0)]
    pooled = along_axes(blurs, pooled.reshape(count, rows, columns, pool).mean(axis=3))

    signs, shifts = (-1.0) ** np.arange(count)[:, None], np.zeros((count, 2))
    for number in range(_ROUNDS):
        swings = _alternating_offsets(_moved(pooled, shifts) if number else pooled)
        if not number:
            if np.count_nonzero(np.abs(swings) * pool > _LEAST_SHIFT) < _LEAST_RUN:  # which spares importing ndimage
                return None
            runs = sum(
                scipy.ndimage.binary_opening(s * swings * pool > _LEAST_SHIFT, np.ones((_LEAST_RUN, 1)))
                for s in (1, -1)
            )
            if not (zigzags := scipy.ndimage.binary_dilation(runs, np.ones((3, 1)))).any():
                return None
        typical = scipy.ndimage.median_filter(swings, (_WINDOW, 1), mode="nearest")
        shifts -= signs * np.pad(typical * zigzags, ((2, 2), (0, 0)), "edge")
    return Realigned(voxels, axis, shifts * pool)


def _alternating_offsets(slices: np.ndarray) -> np.ndarray:
    """[slice - 4, 2]: how far even slices lie to one side, and odd ones to the other, by least squares."""
    between = (slices[:-2] + slices[2:]) / 2
    gradients = np.stack(np.gradient((slices[1:-1] + between) / 2, axis=(1, 2)), axis=-1)[:, 2:-2, 2:-2]
    normal = np.einsum("sjia,sjib->sab", gradients, gradients)
    normal += (1e-2 * np.trace(normal, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.eye(2)
    slopes = np.einsum("sjia,sji->sa", gradients, (between - slices[1:-1])[:, 2:-2, 2:-2])
    offsets = np.linalg.solve(normal, slopes[..., None])[..., 0]
    # Curved anatomy offsets neighbouring slices alike, which the second difference removes.
    return -np.diff(offsets, 2, axis=0) / 8 * (-1.0) ** np.arange(len(offsets) - 2)[:, None]


def _moved(slices: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return np.stack([scipy.ndimage.shift(plane, by, mode="reflect") for plane, by in zip(slices, shifts, strict=True)])
