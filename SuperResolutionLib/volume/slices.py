"""Slices that do not lie on an even grid, or that differ in thickness, kept as they were acquired."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .grid import Box, Grid, Shape

POSITION_ROUNDING = 0.05
"""As a share of a slice gap: what positions written with few decimals can be off by."""


@dataclass(frozen=True, eq=False)
class AcquiredSlices:
    """A volume's voxels. Reconstruction reads `slices`; whatever else slices this gets them interpolated to `depth`."""

    slices: Any
    """[slice, j, i]: an array, or lazy voxels."""
    positions: np.ndarray
    """The positions of the slices, as rising, continuous k indices of the volume's grid."""
    depth: int
    thicknesses: np.ndarray | None = None
    """The thicknesses of each slice, in mm along k, where the header states them."""

    @property
    def shape(self) -> Shape:
        return self.depth, self.slices.shape[1], self.slices.shape[2]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.slices.dtype)

    def __getitem__(self, box: Box) -> np.ndarray:
        return self._interpolated[box]

    @cached_property
    def _interpolated(self) -> np.ndarray:
        from .intensity import IntensityScale  # brings scipy, which the panel does without while it plans
        from .volume import Volume

        voxels, positions = np.asarray(self.slices[:, :, :]), self.positions
        wanted, weights = np.arange(self.depth).clip(positions[0], positions[-1]), evening_matrix(positions, self.depth)
        scale = IntensityScale.measure(Volume(voxels, Grid.axis_aligned(voxels.shape)))
        even = np.empty(self.shape, voxels.dtype)
        for plane, row, position in zip(even, weights, wanted, strict=True):
            distances = np.abs(positions - position)
            plane[:] = nearest = voxels[distances.argmin()]
            if distances.min() > 1e-3:
                used = np.flatnonzero(row)
                values = np.tensordot(row[used].astype(np.float32), scale.normalise(voxels[used]), 1)
                np.copyto(plane, scale.restore(values, even.dtype), where=nearest != scale.padding)
        return even


def nearest_sample(positions: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each of `wanted`, the number of the nearest of the rising `positions`."""
    return np.searchsorted((positions[1:] + positions[:-1]) / 2, wanted, side="right")


def evening_matrix(positions: np.ndarray, depth: int) -> np.ndarray:
    """[depth, positions]: cubic interpolation from slices at rising, continuous indices to the whole indices."""
    from scipy.interpolate import CubicHermiteSpline  # slow to import, and rarely needed

    count = len(positions)
    if count == 1:
        return np.ones((depth, 1))
    before, after = np.maximum(np.arange(count) - 1, 0), np.minimum(np.arange(count) + 1, count - 1)
    # Slopes span both neighbours: a smoother spline would swing wildly around two slices that nearly coincide.
    slopes = (np.eye(count)[after] - np.eye(count)[before]) / (positions[after] - positions[before])[:, None]
    return CubicHermiteSpline(positions, np.eye(count), slopes)(np.arange(depth).clip(positions[0], positions[-1]))


def even_lattice(heights: np.ndarray) -> tuple[float, float, int, bool]:
    """First height, step and count of even slices over the range of `heights`, and whether those miss them.

    `heights` rise from 0, in mm.
    """
    even = np.linspace(0, heights[-1], len(heights))
    if np.abs(heights - even).max() <= POSITION_ROUNDING * even[1]:
        return 0.0, float(even[1]), len(heights), False
    # The finest spacing that is common, in step with those slices.
    gaps = np.diff(heights)
    common = np.abs(gaps / np.quantile(gaps, 0.25, method="nearest") - 1) < POSITION_ROUNDING
    step = float(gaps[common].mean())
    anchor = heights[common.argmax()]
    first = float(anchor - step * round(anchor / step))
    return first, step, round((heights[-1] - first) / step) + 1, True
