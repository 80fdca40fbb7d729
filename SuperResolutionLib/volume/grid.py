"""Where voxels lie in the patient.

Inside the library every triple is in array order, (k, j, i), as SimpleITK's and Slicer's arrays are indexed. Names
ending in `_ijk` are in the order that users and file headers use. Patient space is LPS, in millimetres, and whole
indices are voxel centres.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..errors import SuperResolutionError

Shape = tuple[int, int, int]
Box = tuple[slice, slice, slice]
"""A block of voxels. Every slice has a start and a stop, and no step."""

ANISOTROPY = 1.5
"""A grid whose spacings differ by this much has thick slices."""
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
_SPACING_PRECISION = 1e-5
"""Relative. NIfTI stores spacings in float32 and DICOM in a few decimals, and neither may decide a size."""
_REVERSE_AXES = [2, 1, 0, 3]


def as_shape(sizes: Iterable[float]) -> Shape:
    k, j, i = (int(size) for size in sizes)
    return k, j, i


def as_box(starts: Iterable[float], stops: Iterable[float]) -> Box:
    k, j, i = (slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))
    return k, j, i


def whole_box(shape: Iterable[int]) -> Box:
    return as_box((0, 0, 0), shape)


def box_shape(box: Box) -> Shape:
    return as_shape(side.stop - side.start for side in box)


def relative_box(inner: Box, outer: Box) -> Box:
    """`inner`, counted from the first voxel of `outer`."""
    starts = np.array([a.start - b.start for a, b in zip(inner, outer, strict=True)])
    return as_box(starts, starts + box_shape(inner))


def shifted_box(inner: Box, outer: Box) -> Box:
    """`inner`, which is counted from the first voxel of `outer`, in the indices that `outer` uses."""
    starts = np.array([a.start + b.start for a, b in zip(inner, outer, strict=True)])
    return as_box(starts, starts + box_shape(inner))


def intersection(first: Box, second: Box) -> Box:
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    return as_box(starts, np.maximum([min(a.stop, b.stop) for a, b in zip(first, second, strict=True)], starts))


def widened(box: Box, margin: ArrayLike, shape: Shape) -> Box:
    """`margin` voxels more on every side, cut to a volume of `shape`."""
    starts, stops = np.array([(side.start, side.stop) for side in box]).T
    return as_box(np.maximum(starts - np.ceil(margin), 0), np.minimum(stops + np.ceil(margin), shape))


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxels, which may be oblique, mirrored or sheared."""

    shape: Shape
    index_to_lps: np.ndarray
    """4 x 4: (k, j, i, 1) to (left, posterior, superior, 1)."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", as_shape(self.shape))
        object.__setattr__(self, "index_to_lps", np.array(self.index_to_lps, dtype=np.float64))
        if min(self.shape) < 1:
            raise SuperResolutionError("the volume has no voxels")
        if not np.isfinite(self.index_to_lps).all() or (
            abs(np.linalg.det(self.index_to_lps[:3, :3])) <= 1e-6 * self.spacing.prod()
        ):
            raise SuperResolutionError("the volume's geometry is invalid: a spacing is zero or two axes coincide")

    @classmethod
    def from_ijk(cls, size_ijk: Iterable[int], ijk_to_lps: ArrayLike) -> Grid:
        return cls(as_shape(size_ijk)[::-1], np.asarray(ijk_to_lps)[:, _REVERSE_AXES])

    @classmethod
    def axis_aligned(cls, shape: Iterable[int], spacing: ArrayLike = 1.0) -> Grid:
        """i, j and k along L, P and S, from the origin. `shape` and `spacing` are in array order."""
        return cls.from_ijk(as_shape(shape)[::-1], np.diag([*np.broadcast_to(spacing, 3)[::-1], 1.0]))

    @property
    def ijk_to_lps(self) -> np.ndarray:
        return self.index_to_lps[:, _REVERSE_AXES]

    @property
    def size_ijk(self) -> Shape:
        return self.shape[::-1]

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres between voxel centres along each array axis."""
        return np.linalg.norm(self.index_to_lps[:3, :3], axis=0)

    @property
    def spacing_ijk(self) -> np.ndarray:
        return self.spacing[::-1]

    @property
    def voxel_count(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def thick_axis(self) -> int:
        """The array axis with the largest spacing; among equals, the slice axis k."""
        return int(np.argmax(self.spacing >= self.spacing.max() * (1 - 1e-4)))

    @property
    def is_sheared(self) -> bool:
        directions = self.index_to_lps[:3, :3] / self.spacing
        return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)

    def to_lps(self, indices: ArrayLike) -> np.ndarray:
        """Patient positions of continuous indices, both [..., 3]."""
        return np.asarray(indices) @ self.index_to_lps[:3, :3].T + self.index_to_lps[:3, 3]

    def to_index(self, points_lps: ArrayLike) -> np.ndarray:
        """Continuous indices of patient positions, both [..., 3]."""
        return (np.asarray(points_lps) - self.index_to_lps[:3, 3]) @ np.linalg.inv(self.index_to_lps[:3, :3]).T

    def index_map_to(self, other: Grid) -> np.ndarray:
        """4 x 4: this grid's indices to the other's."""
        return np.linalg.solve(other.index_to_lps, self.index_to_lps)

    def is_parallel_to(self, other: Grid) -> bool:
        """Whether each axis runs along the other's same axis, to a hundredth of a voxel over the whole grid."""
        linear = self.index_map_to(other)[:3, :3]
        drift = np.abs(linear - np.diag(np.diag(linear))) @ self.shape
        return bool(drift.max() < 0.01 and np.diag(linear).min() > 0)

    def corners_lps(self) -> np.ndarray:
        """[8, 3]: the corners of the extent, measured to voxel edges."""
        return self.to_lps(list(product(*((-0.5, size - 0.5) for size in self.shape))))

    def with_spacing(self, spacing: ArrayLike) -> Grid:
        """The same axes at exactly `spacing`: extent over spacing, rounded, and centred on this grid's extent."""
        step = np.broadcast_to(spacing, 3) / self.spacing
        step = np.where(np.abs(step - 1) < _SPACING_PRECISION, 1.0, step)
        shape = np.maximum(np.floor(self.shape / step + 0.5 + _SPACING_PRECISION * np.divide(self.shape, step)), 1)
        new_to_old = np.diag([*step, 1.0])
        new_to_old[:3, 3] = (np.subtract(self.shape, 1) - step * (shape - 1)) / 2
        return Grid(as_shape(shape), self.index_to_lps @ new_to_old)

    def cropped(self, box: Box) -> Grid:
        matrix = self.index_to_lps.copy()
        matrix[:3, 3] = self.to_lps([side.start for side in box])
        return Grid(box_shape(box), matrix)

    def moved(self, lps_to_lps: ArrayLike) -> Grid:
        return Grid(self.shape, np.asarray(lps_to_lps) @ self.index_to_lps)

    def box_around(self, points_lps: ArrayLike, margin: ArrayLike = 0) -> Box | None:
        """The voxels that the points' bounding box touches, and `margin` more; None if it misses the grid."""
        indices = self.to_index(points_lps)
        starts = np.floor(indices.min(axis=0) + 0.5 + 1e-3)
        stops = np.maximum(np.ceil(indices.max(axis=0) + 0.5 - 1e-3), starts + 1)
        if (stops <= 0).any() or (starts >= self.shape).any():
            return None
        return widened(as_box(starts, stops), margin, self.shape)

    def box_of(self, part: Grid, tolerance: float = 1e-3) -> Box | None:
        """The voxels that are those of `part`, to within `tolerance` of the finest spacing; None if there are none."""
        box = self.box_around(part.corners_lps())
        if box is None or (found := self.cropped(box)).shape != part.shape:
            return None
        return box if np.abs(found.corners_lps() - part.corners_lps()).max() < tolerance * self.spacing.min() else None
