"""A scan's voxels with each slice shifted within its plane and its gain undone, computed for a box at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...volume.grid import Box, Shape, relative_box, widened
from ...volume.matrices import mirrored

_LOBES = 4
"""The lobes of the Lanczos kernel. Its reach is finite, so a box equals that box of the whole."""


@dataclass(frozen=True, eq=False)
class CorrectedSlices:
    source: Any
    axis: int
    shifts: np.ndarray
    """[slice, 2]: how far each slice is moved, in pixels along the other two axes."""
    gains: np.ndarray
    """What each slice is divided by."""
    black: float
    """The value that a gain leaves as it is."""
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> Shape:
        return self.source.shape

    def __getitem__(self, box: Box) -> np.ndarray:
        reach = np.abs(self.shifts).max(axis=0)
        around = widened(box, np.insert(reach + _LOBES * (reach > 0), self.axis, 0), self.shape)
        slices, chosen = np.moveaxis(np.asarray(self.source[around]), self.axis, 0), box[self.axis]
        if reach.any():
            slices = shifted(slices, self.shifts[chosen])
        if (self.gains != 1).any():
            factors = (1 / self.gains[chosen, None, None]).astype(np.float32)
            slices = slices * factors + np.float32(self.black) * (1 - factors)
        return np.ascontiguousarray(np.moveaxis(slices, 0, self.axis)[relative_box(box, around)])


def shifted(slices: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """[slice, row, column], each moved by its own shifts in pixels, and mirrored at its sides."""
    whole = np.floor(-shifts).astype(int)
    taps = np.arange(1 - _LOBES, _LOBES + 1)
    distance = taps + (whole + shifts)[..., None]
    weights = np.sinc(distance) * np.sinc(distance / _LOBES)
    weights = (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)
    moved = np.empty_like(slices)
    for number, plane in enumerate(slices):
        for first, kernel in zip(whole[number] + taps[0], weights[number], strict=True):
            size = len(plane)
            padded = plane[mirrored(first + np.arange(size + len(taps) - 1), size)]
            plane = np.transpose(sum(weight * padded[tap : tap + size] for tap, weight in enumerate(kernel)))
        moved[number] = plane
    return moved
