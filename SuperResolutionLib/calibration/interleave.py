"""Slices that are brighter and darker by turns, as interleaved MRI leaves them. Sharpening would double those bands."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..volume.grid import Box, Shape, as_box

_LEAST_SLICES = 12
_SAMPLE_SHAPE = (64, 192, 192)
_PATCH = 4
_LEAST_AMPLITUDE = 0.002
_MOST_AMPLITUDE = 0.25
"""Of the intensity range. A stronger alternation is taken for the object itself, such as a line-pair phantom."""
_SIGNIFICANCE = 5.0
_LEAST_CONSISTENCY = 0.85
"""The share of the slices that must show it."""


@dataclass(frozen=True, eq=False)
class Deinterleaved:
    """Lazy voxels, less `offset + slope x value` on even slices and plus that on odd ones."""

    source: Any
    axis: int
    offset: float
    slope: float
    amplitude: float
    """Typical, as a share of the intensity range."""
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> Shape:
        return self.source.shape

    def __getitem__(self, box: Box) -> np.ndarray:
        signs = (1 - 2 * (np.arange(self.shape[self.axis])[box[self.axis]] % 2)).astype(np.float32)
        signs = signs.reshape([-1 if axis == self.axis else 1 for axis in range(3)])
        return (self.source[box] - signs * np.float32(self.offset)) / (1 + signs * np.float32(self.slope))


def deinterleaved(voxels: Any, axis: int) -> Deinterleaved | None:
    """None unless nearly all slices, in many independent places, alternate in step."""
    edges = np.minimum(np.roll(_SAMPLE_SHAPE, axis), voxels.shape)
    starts = (voxels.shape - edges) // 4 * 2
    if edges[axis] < _LEAST_SLICES or np.delete(edges, axis).min() < 4 * _PATCH:
        return None
    slices = np.moveaxis(np.asarray(voxels[as_box(starts, starts + edges)]), axis, 0)
    count, rows, columns = len(slices), slices.shape[1] // _PATCH, slices.shape[2] // _PATCH
    patches = slices[:, : rows * _PATCH, : columns * _PATCH].reshape(count, rows, _PATCH, columns, _PATCH)
    patches = patches.mean(axis=(2, 4), dtype=np.float64).reshape(count, -1)
    # The fourth difference passes the alternation whole, and little of the anatomy.
    signs = (-1.0) ** np.arange(count - 4)[:, None]
    swings = np.diff(patches, 4, axis=0) / 16 * signs
    levels = patches[2:-2] - swings * signs
    slope, offset = np.linalg.lstsq(
        np.column_stack([levels.mean(axis=0), np.ones(rows * columns)]), swings.mean(axis=0), rcond=1e-3
    )[0]
    fitted = offset + slope * levels
    amplitude = float(np.sqrt(np.mean(fitted**2)))
    error = (swings - fitted).mean(axis=0).std() / np.sqrt(rows * columns / 4)  # neighbouring patches are alike
    if not max(_LEAST_AMPLITUDE, _SIGNIFICANCE * error) < amplitude:
        return None
    shares = (swings * fitted).sum(axis=1) / (np.square(fitted).sum(axis=1) + 1e-30)
    if (
        np.mean(np.abs(shares - 1) < 0.75) < _LEAST_CONSISTENCY
        or amplitude > _MOST_AMPLITUDE
        or abs(slope) > _MOST_AMPLITUDE
    ):
        return None
    # An edge that happens to cross the slices in step shows in few places, and a scanner's fault in nearly all.
    expected, found = fitted.mean(axis=0), swings.mean(axis=0)
    clear = np.abs(expected) > 0.5 * amplitude
    if not clear.any() or abs(np.median(found[clear] / expected[clear]) - 1) > 0.3:
        return None
    return Deinterleaved(voxels, axis, float(offset), float(slope), amplitude)
