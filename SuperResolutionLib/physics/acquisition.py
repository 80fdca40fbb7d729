"""A scan is the anatomy seen through a grid and a blur profile on each axis. This file states that, once.

Everything is one matrix an axis, built in numpy and applied to numpy arrays or torch tensors alike.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from ..volume.grid import Grid
from ..volume.matrices import along_axes, spline_matrix

FWHM_PER_SIGMA = 2.354820045


@dataclass(frozen=True)
class Profile:
    """The blur along one axis: a mixture of a Gaussian, a box and, for the rest, k-space truncation."""

    gaussian: float = 0.0
    box: float = 0.0
    fill: float = 1.0
    """Full width at half maximum over spacing: below 1 slices have gaps, above 1 they overlap."""

    @property
    def sinc(self) -> float:
        return max(0.0, 1.0 - self.gaussian - self.box)

    @classmethod
    def named(cls, name: str, fill: float = 1.0) -> Profile:
        gaussian, box = {"gaussian": (1.0, 0.0), "box": (0.0, 1.0), "sinc": (0.0, 0.0)}[name]
        return cls(gaussian, box, fill)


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

    def matrix(self, profile: Profile) -> np.ndarray:
        return profile_matrix(self.centres, self.fine_count, self.ratio, profile)


def profile_matrix(centres: np.ndarray, fine_count: int, ratio: float, profile: Profile) -> np.ndarray:
    """[coarse, fine]: how samples at `centres` (fine indices, `ratio` apart) weigh the fine voxels. Rows sum to 1."""
    # An axis that keeps its spacing is left as sharp as it is, and one that nearly does must not behave very
    # differently, so the blur fades in between ratios 1 and 1.5.
    blurred = float(np.clip(2 * (ratio - 1), 0, 1))
    width = max(ratio * profile.fill, 1.0)
    offsets = np.arange(fine_count) - np.clip(centres, -0.5, fine_count - 0.5)[:, None]
    matrix = np.zeros(offsets.shape)

    def add(share: float, weights: np.ndarray) -> None:
        matrix[:] += share * weights / weights.sum(axis=1, keepdims=True)

    if blurred < 1:
        add(1 - blurred, spline_matrix(centres, fine_count))
    if blurred and profile.gaussian:
        # The cut keeps denormal numbers, which are slow, out of every product with this matrix.
        sigmas = np.abs(offsets) * FWHM_PER_SIGMA / width
        add(blurred * profile.gaussian, np.exp(-0.5 * np.minimum(sigmas, 6) ** 2) * (sigmas < 6))
    if blurred and profile.box:
        overlap = np.minimum(offsets + 0.5, width / 2) - np.maximum(offsets - 0.5, -width / 2)
        add(blurred * profile.box, overlap.clip(0))
    if blurred and profile.sinc:
        passed = (fine_count / width - np.arange(fine_count)).clip(0, 1)
        add(blurred * profile.sinc, _band_limited(centres, passed))
    return matrix


def _band_limited(positions: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Samples, at `positions`, of a mirrored signal whose cosine components are scaled by `gains`."""
    count = len(gains)
    cosines = np.cos(np.pi / count * np.outer(positions + 0.5, np.arange(count)))
    return fft.idct(cosines * gains, axis=1)


@dataclass(frozen=True, eq=False)
class Acquisition:
    grid: Grid
    profiles: tuple[Profile, ...]
    """One for each array axis."""

    @classmethod
    def named(cls, grid: Grid, profile: str, thickness: float | None = None) -> Acquisition:
        """One profile shape on every axis, `thickness` mm wide on the thick one."""
        fills = np.ones(3)
        if thickness is not None:
            fills[grid.thick_axis] = thickness / grid.spacing[grid.thick_axis]
        return cls(grid, tuple(Profile.named(profile, float(fill)) for fill in fills))

    def matrices(self, fine: Grid) -> list[np.ndarray | None]:
        """For `along_axes`: from anatomy on the parallel grid `fine` to this scan."""
        pairs = zip(AxisSampling.between(self.grid, fine), self.profiles, strict=True)
        return [None if axis.is_identity else axis.matrix(profile) for axis, profile in pairs]

    def observe(self, anatomy: Any, fine: Grid) -> Any:
        """The scan of `anatomy`, a float array or tensor on the parallel grid `fine`."""
        return along_axes(self.matrices(fine), anatomy)
