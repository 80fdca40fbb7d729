"""Where a scanner's samples lie and how each is blurred. Simulating a scan and reconstructing one both use this."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..volume.grid import Box, Grid, Shape, as_box, as_shape
from ..volume.matrices import along_axes
from ..volume.resample import AxisSampling
from ..volume.slices import nearest_sample
from .profile import Profile, profile_matrix


@dataclass(frozen=True, eq=False)
class UnevenSlices:
    axis: int
    positions: np.ndarray
    """Rising, continuous indices of the grid along `axis`."""
    relative_thicknesses: np.ndarray
    """Each slice's thickness over the grid's spacing."""

    @property
    def crowding(self) -> np.ndarray:
        """From 0 to 1: how nearly each slice repeats a neighbour, as where two blocks of a series meet."""
        gaps = np.diff(self.positions)
        if len(gaps) < 2:
            return np.zeros(len(self.positions))
        nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
        return (1 - nearest / np.minimum(np.median(gaps), self.relative_thicknesses) / 0.7).clip(0)

    def __getitem__(self, side: slice) -> UnevenSlices:
        return UnevenSlices(self.axis, self.positions[side], self.relative_thicknesses[side])


@dataclass(frozen=True)
class AxisAcquisition:
    """Plain values, so that what is built from them can be cached."""

    centres: tuple[float, ...]
    """The centres of the samples, as continuous indices of a row of `fine_count` voxels."""
    relative_thicknesses: tuple[float, ...]
    fine_count: int
    ratio: float
    profile: Profile
    is_kept: bool
    """Whether the samples are the voxels."""

    def matrix(self) -> np.ndarray | None:
        if self.is_kept:
            return None
        return profile_matrix(
            np.array(self.centres), self.fine_count, self.ratio, self.profile, np.array(self.relative_thicknesses)
        )


@dataclass(frozen=True, eq=False)
class Acquisition:
    grid: Grid
    profiles: tuple[Profile, ...]
    """One for each array axis."""
    uneven: UnevenSlices | None = None
    """The slices, if they are not the grid's own."""

    @classmethod
    def named(cls, grid: Grid, profile: str, thickness: float | None = None) -> Acquisition:
        """One profile shape on every axis, `thickness` mm wide on the thick one."""
        relative_thicknesses = np.ones(3)
        if thickness is not None:
            relative_thicknesses[grid.thick_axis] = thickness / grid.spacing[grid.thick_axis]
        return cls(
            grid,
            tuple(Profile.named(profile, float(relative_thickness)) for relative_thickness in relative_thicknesses),
        )

    @property
    def shape(self) -> Shape:
        """The shape of the samples."""
        return as_shape(len(self.positions(axis)) for axis in range(3))

    def positions(self, axis: int) -> np.ndarray:
        """The positions of the samples along an axis, as continuous indices of the grid."""
        return self.uneven.positions if self.uneven and self.uneven.axis == axis else np.arange(self.grid.shape[axis])

    @property
    def widest_gaps(self) -> np.ndarray:
        """Between neighbouring samples along each axis, in the grid's spacings."""
        return np.array([np.diff(self.positions(axis)).max(initial=1) for axis in range(3)])

    @property
    def mean_spacing(self) -> np.ndarray:
        """Millimetres between neighbouring samples along each axis."""
        gaps = (np.diff(self.positions(axis)) for axis in range(3))
        return self.grid.spacing * [each.mean() if len(each) else 1 for each in gaps]

    def relative_thicknesses(self, axis: int) -> np.ndarray:
        if self.uneven and self.uneven.axis == axis:
            return self.uneven.relative_thicknesses
        return np.full(self.grid.shape[axis], self.profiles[axis].relative_thickness)

    def nearest(self, axis: int, indices: np.ndarray) -> np.ndarray:
        """The sample nearest to each continuous index of the grid."""
        return nearest_sample(self.positions(axis), indices)

    def samples_within(self, other: Grid) -> Box:
        """The samples whose centres lie in the box around another grid or, failing that, the nearest."""
        ends = self.grid.to_index(other.corners_lps())
        starts, stops = [], []
        for axis, (low, high) in enumerate(zip(ends.min(axis=0), ends.max(axis=0), strict=True)):
            start, stop = np.searchsorted(self.positions(axis), [low - 1e-3, high + 1e-3])
            starts.append(int(start if start < stop else self.nearest(axis, (low + high) / 2)))
            stops.append(max(stop, starts[-1] + 1))
        return as_box(starts, stops)

    def cropped(self, samples: Box) -> Acquisition:
        if not self.uneven:
            return replace(self, grid=self.grid.cropped(samples))
        uneven, (starts, stops) = (
            self.uneven[samples[self.uneven.axis]],
            np.array([(s.start, s.stop) for s in samples]).T,
        )
        starts[uneven.axis], stops[uneven.axis] = np.rint(uneven.positions[[0, -1]]) + np.array([0, 1])
        uneven = replace(uneven, positions=uneven.positions - starts[uneven.axis])
        return Acquisition(self.grid.cropped(as_box(starts, stops)), self.profiles, uneven)

    def centres(self, fine: Grid) -> list[np.ndarray]:
        """The centres of the samples along each axis, as continuous indices of the parallel grid `fine`."""
        axes = AxisSampling.between(self.grid, fine)
        return [axis.first + axis.ratio * self.positions(number) for number, axis in enumerate(axes)]

    def matrices(self, fine: Grid) -> list[np.ndarray | None]:
        """For `along_axes`: from anatomy on the parallel grid `fine` to this scan."""
        return [self.along(axis, fine).matrix() for axis in range(3)]

    def along(self, axis: int, fine: Grid) -> AxisAcquisition:
        """One axis, as the parallel grid `fine` sees it."""
        sampling, profile = AxisSampling.between(self.grid, fine)[axis], self.profiles[axis]
        is_uneven = self.uneven and self.uneven.axis == axis
        is_kept = sampling.is_identity and not is_uneven and (profile.fades or profile.relative_thickness <= 1)
        centres = sampling.first + sampling.ratio * self.positions(axis)
        relative_thicknesses = tuple(self.relative_thicknesses(axis).tolist())
        return AxisAcquisition(
            tuple(centres.tolist()), relative_thicknesses, sampling.fine_count, sampling.ratio, profile, is_kept
        )

    def forward(self, anatomy: Any, fine: Grid) -> Any:
        """The scan of `anatomy`, a float array or tensor on the parallel grid `fine`."""
        return along_axes(self.matrices(fine), anatomy)
