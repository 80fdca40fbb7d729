"""A label map as it was drawn: on slices that may be unevenly spaced, and that may each have been moved since."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...volume.grid import ANISOTROPY, Box, Grid, as_box, as_shape, whole_box, widened
from ...volume.labels import ranked
from ...volume.resample import resample
from ...volume.slices import AcquiredSlices
from ...volume.volume import Volume
from ...volume.warp import depth_within, voxel_extent, warp

REACH = 2.0
"""In slice spacings: how far a boundary may move from one slice to the next and still be joined up."""


@dataclass(frozen=True, eq=False)
class Drawing:
    """Boxes and flat indices count the voxels of `ranks`, which are the grid's unless the slices are uneven."""

    values: np.ndarray
    """The labels, in rising order."""
    ranks: np.ndarray
    """Each drawn voxel's place among `values`."""
    grid: Grid
    axis: int
    """The array axis across the slices."""
    positions: np.ndarray
    """The positions of the slices, as rising, continuous indices of the grid along `axis`."""
    poses: np.ndarray | None
    """[slice, 4, 4] in LPS mm: from where the grid has each slice to where it lies in the result. None if still."""

    @classmethod
    def around(cls, target: Grid, volume: Volume, axis: int, poses: np.ndarray | None = None) -> Drawing | None:
        """The part of a map that bears on the target, if any does. `poses` has one for each of the grid's slices."""
        grid = volume.grid
        margin = 2 * REACH * grid.spacing.max() + _farthest_move(grid, poses)
        if (box := grid.box_around(target.corners_lps(), margin / grid.spacing)) is None:
            return None
        if isinstance(volume.voxels, AcquiredSlices):
            axis, positions, box = 0, volume.voxels.positions, (slice(0, grid.shape[0]), *box[1:])
            voxels = volume.acquired[slice(0, len(positions)), *box[1:]]
        else:
            voxels = volume.voxels[box]
            positions = np.arange(voxels.shape[axis])
        if poses is not None:
            poses = poses[(box[axis].start + np.rint(positions).astype(int)).clip(0, len(poses) - 1)]
        return cls(*ranked(np.asarray(voxels), volume.name), grid.cropped(box), axis, positions, poses)

    def is_coarser_than(self, target: Grid) -> bool:
        """Whether a drawn voxel spans several of the target's, along any axis."""
        return bool(voxel_extent(target, self.grid).min() <= 1 / ANISOTROPY + 1e-6)

    def near(self, box: Box) -> Box:
        """The box, and as much around it as a label inside it may reach."""
        margin = REACH * self.grid.spacing.max() + 2 * _farthest_move(self.grid, self.poses)
        return widened(box, margin / self.grid.spacing + 1, as_shape(self.ranks.shape))

    def extent(self, box: Box) -> Grid:
        """The grid's voxels that the drawn ones in a box cover."""
        return self.grid.cropped(self._covered(box))

    def volumes_within(self, target: Grid) -> np.ndarray:
        """For each label, how many of the target's voxels its drawn ones amount to."""
        share = (depth_within(self.grid, target, voxel_extent(self.grid, target)) + 0.5).clip(0, 1)
        if self._is_uneven:
            # A plane of the grid may lie partly in each of two slices. Giving it whole to either would shift labels.
            overlaps = np.diff((self._faces[:, None] - np.arange(len(share)) + 0.5).clip(0, 1), axis=0)
            share = np.tensordot(overlaps, share, 1)
        counts = np.bincount(self.ranks.ravel(), share.ravel(), len(self.values))
        return counts * abs(np.linalg.det(self.grid.index_map_to(target)))

    def owners(self, target: Grid) -> np.ndarray:
        """For each voxel of the target, the flat index of the drawn voxel that it lies in, or else nearest to."""
        indices = np.arange(self.ranks.size, dtype=np.min_scalar_type(-self.ranks.size)).reshape(self.ranks.shape)
        return self.placed(indices, whole_box(self.ranks.shape), target, order=0)

    def placed(self, values: np.ndarray, box: Box, target: Grid, order: int = 1) -> np.ndarray:
        """A value for each drawn voxel of a box, on the target: interpolated linearly or, with order 0, the nearest."""
        grid = self.extent(box)
        if self._is_uneven or self.poses is not None:
            values, grid = self._on_even_planes(values, box, target, order)
        if not grid.is_parallel_to(target):
            return warp(values, grid, target, order)
        if order:
            return resample(values, grid, target, order)
        to_grid = target.index_map_to(grid).round(7)
        for axis in (2, 1, 0):
            nearest = np.floor(to_grid[axis, axis] * np.arange(target.shape[axis]) + to_grid[axis, 3] + 0.5)
            values = values.take(nearest.astype(int), axis, mode="clip")
        return values

    @property
    def _is_uneven(self) -> bool:
        return not np.array_equal(self.positions, np.arange(self.grid.shape[self.axis]))

    @property
    def _faces(self) -> np.ndarray:
        """Where each slice begins and the last one ends, as indices of the grid."""
        end = self.grid.shape[self.axis] - 0.5
        return np.concatenate([[-0.5], (self.positions[1:] + self.positions[:-1]) / 2, [end]]).clip(-0.5, end)

    def _covered(self, box: Box) -> Box:
        starts, stops = np.array([(side.start, side.stop) for side in box]).T
        low, high = self._faces[[starts[self.axis], stops[self.axis]]] + 0.5
        starts[self.axis], stops[self.axis] = np.floor(low), np.ceil(high)
        return as_box(starts, stops)

    def _on_even_planes(self, values: np.ndarray, box: Box, target: Grid, order: int) -> tuple[np.ndarray, Grid]:
        """Each slice is moved within its plane, and then every column is interpolated at the target's spacing."""
        extent, axis = self.extent(box), self.axis
        slices = np.moveaxis(values, axis, 0)
        heights = (self.positions[box[axis]] - self._covered(box)[axis].start).reshape(-1, 1, 1)
        if self.poses is not None:
            axes = [axis, *np.delete(range(3), axis), 3]
            moves = (extent.moved(pose).index_map_to(extent)[np.ix_(axes, axes)] for pose in self.poses[box[axis]])
            moved = [_moved(*each, order) for each in zip(slices, heights.ravel(), moves, strict=True)]
            slices, heights = (np.stack(part) for part in zip(*moved, strict=True))
            rising = heights.argsort(axis=0)  # slices may cross
            slices, heights = (np.take_along_axis(part, rising, 0) for part in (slices, heights))
        count = np.ceil(1 / voxel_extent(target, extent)[axis] - 1e-3)
        fine = extent.with_spacing(extent.spacing / np.where(np.arange(3) == axis, count, 1))
        planes = [_between(slices, heights, (number + 0.5) / count - 0.5, order) for number in range(fine.shape[axis])]
        return np.stack(planes, axis), fine


def _farthest_move(grid: Grid, poses: np.ndarray | None) -> float:
    """In mm."""
    if poses is None:
        return 0.0
    corners = np.column_stack([grid.corners_lps(), np.ones(8)]).T
    return float(np.linalg.norm(poses @ corners - corners, axis=1).max())


def _moved(plane: np.ndarray, position: float, move: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """A slice, and its height at each pixel, after a move that is 4 x 4 in (slice, row, column) indices."""
    back = np.linalg.inv(move[1:3, 1:3])
    offset = -back @ (move[1:3, 0] * position + move[1:3, 3])
    slopes, rows, columns = move[0, 1:3] @ back, np.arange(len(plane))[:, None], np.arange(plane.shape[1])
    height = slopes[0] * rows + slopes[1] * columns + move[0] @ (position, *offset, 1)
    return ndimage.affine_transform(plane, back, offset, order=order, mode="nearest"), height.astype(np.float32)


def _between(slices: np.ndarray, heights: np.ndarray, height: float, order: int) -> np.ndarray:
    """The plane at a height, from slices whose heights rise in every column."""
    first = max(int(np.searchsorted(heights[:, 0, 0], height)) - 1, 0)
    while first and heights[first].max() > height:
        first -= 1
    plane = slices[first]
    for number in range(first + 1, len(slices)):
        below, above = heights[number - 1 : number + 1]
        if below.min() >= height:
            break
        share = ((height - below) / np.maximum(above - below, 1e-6)).clip(0, 1).astype(np.float32)
        plane = plane + share * (slices[number] - plane) if order else np.where(share >= 0.5, slices[number], plane)
    return plane
