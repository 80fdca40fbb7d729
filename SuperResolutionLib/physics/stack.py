"""A scan as a fit sees it: turned to the output's axes, nowhere finer than the output, and with its place known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from ..job import Scan
from ..volume.grid import Grid, as_shape
from ..volume.resample import resample
from .acquisition import Acquisition, Profile

_UNKNOWN_BLUR_SHARE = 0.6
"""A fit undoes the whole of the blur that it is given, so it takes only this share of one that is a guess. With the
whole, scans that were truncated in k-space, and not blurred, often came out worse than interpolation."""


@dataclass(frozen=True, eq=False)
class Stack:
    name: str
    voxels: np.ndarray
    header_grid: Grid
    profiles: tuple[Profile, ...]
    noise: float
    trust: tuple[np.ndarray, ...]
    """For each axis, a weight from 0 to 1 for each index. A voxel's weight is the product of its three."""
    thick_axis: int
    motion: np.ndarray
    """4 x 4 in LPS: from where the header puts the anatomy to where it is in the first stack."""
    gain: float = 1.0
    """What the intensities were multiplied by to match the first stack."""

    @classmethod
    def of(cls, scan: Scan, target: Grid) -> Stack:
        order, voxels, grid = _turned(np.asarray(scan.voxels), scan.grid, target)
        shrunk = _no_finer_than(grid, target)
        noise = scan.noise * float(np.sqrt(grid.spacing.prod() / shrunk.spacing.prod()))
        return cls(
            scan.name,
            np.ascontiguousarray(resample(voxels, grid, shrunk)),
            shrunk,
            tuple(_assumed(scan, axis) for axis in order),
            noise,
            tuple(np.ones(size, np.float32) for size in shrunk.shape),
            order.index(scan.grid.thick_axis),
            np.eye(4),
        )

    @property
    def grid(self) -> Grid:
        return self.header_grid.moved(self.motion)

    @property
    def acquisition(self) -> Acquisition:
        return Acquisition(self.grid, self.profiles)

    @property
    def slice_spacing(self) -> float:
        return float(self.header_grid.spacing[self.thick_axis])

    @property
    def normal(self) -> np.ndarray:
        """The slices' unit normal, in LPS."""
        normal = np.linalg.inv(self.grid.index_to_lps)[self.thick_axis, :3]
        return normal / np.linalg.norm(normal)

    def with_slice_profile(self, profile: Profile) -> Stack:
        profiles = (profile if axis == self.thick_axis else old for axis, old in enumerate(self.profiles))
        return replace(self, profiles=tuple(profiles))

    def with_trust(self, axis: int, factors: np.ndarray) -> Stack:
        return replace(self, trust=tuple(old * factors if a == axis else old for a, old in enumerate(self.trust)))


def _assumed(scan: Scan, axis: int) -> Profile:
    profile, share = scan.acquisition.profiles[axis], 1.0 if scan.profile_known else _UNKNOWN_BLUR_SHARE
    return replace(profile, gaussian=share * profile.gaussian, box=share * profile.box)


def _turned(voxels: np.ndarray, grid: Grid, target: Grid) -> tuple[tuple[int, ...], np.ndarray, Grid]:
    """The same samples, with axes swapped and flipped so that each runs as nearly as it can along the target's."""
    linear = grid.index_map_to(target)[:3, :3]
    order = max(permutations(range(3)), key=lambda order: np.abs(linear[range(3), order]).prod())
    new_to_old = np.eye(4)[:, [*order, 3]]
    voxels = voxels.transpose(order)
    for axis, old in enumerate(order):
        if linear[axis, old] < 0:
            voxels = np.flip(voxels, axis)
            new_to_old[old, [axis, 3]] = -1, grid.shape[old] - 1
    return order, voxels, Grid(as_shape(voxels.shape), grid.index_to_lps @ new_to_old)


def _no_finer_than(grid: Grid, target: Grid) -> Grid:
    """Axes that are finer than the target get its spacing and, where they are parallel to it, its voxel centres."""
    step = 1 / np.linalg.norm(grid.index_map_to(target)[:3, :3], axis=0)
    finer = step > 1.001
    first = np.minimum((grid.to_index(target.to_lps([0, 0, 0])) + 0.5) % step - 0.5, np.subtract(grid.shape, 1))
    new_to_old = np.diag([*np.where(finer, step, 1), 1.0])
    new_to_old[:3, 3] = np.where(finer, first, 0)
    shape = np.where(finer, (np.subtract(grid.shape, 0.5) - first) // step + 1, grid.shape)
    return Grid(as_shape(shape), grid.index_to_lps @ new_to_old)
