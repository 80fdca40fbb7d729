"""One input, ready to be reconstructed from: clean voxels, where each lies, and how far to believe it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any, Literal

import numpy as np

from ..volume.grid import Box, Grid, as_box, as_shape
from ..volume.intensity import IntensityScale
from ..volume.orientation import with_wider_voxels
from ..volume.resample import SINC, Resampled, resampling_matrices
from ..volume.slices import evening_matrix
from .acquisition import Acquisition, UnevenSlices
from .displacement import Displacement
from .profile import Profile

ProfileSource = Literal["user", "header", "estimated", "default"]
LEAST_CROSSING_SINE = 0.35
"""Slices that meet at a smaller angle than this (20 degrees) count as parallel."""


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    voxels: Any
    """The acquisition's samples: float32, finite, without CT padding, mostly within 0..1, and perhaps read lazily."""
    acquisition: Acquisition
    slice_axis: int
    profile_source: ProfileSource
    """The source of the profiles' shape."""
    thickness_source: ProfileSource
    noise: float
    """Standard deviation, on the voxels' scale."""
    intensity: IntensityScale
    weights: tuple[np.ndarray, ...]
    """For each axis, from 0 to 1 for each index. A sample's weight is the product of its three."""
    motion: np.ndarray = field(default_factory=lambda: np.eye(4))
    """4 x 4 in LPS: from where the header put the anatomy to where it is in the first scan, and now in `grid`."""
    gain: float = 1.0
    """What the voxels were multiplied by to match the first scan."""
    mismatch: float = 0.0
    """The typical difference from other scans where they cross, on the voxels' scale."""
    is_crossed: bool = True
    """If not, the mismatch is with a parallel series, and holds what lies between the slices of either."""
    slices_down_weighted: int = 0
    """How many count less than half, since they contradict the other scans."""
    displacement: Displacement | None = None
    """What moved besides, if anything did. Only even slices have one."""
    band: tuple[float, ...] = (1.0, 1.0, 1.0)
    """For each axis, the share of its Nyquist band that was sampled. Below 1, k-space was padded with zeros."""

    @property
    def profile_uncertainty(self) -> float:
        """From 0 to 1: how far the blur is left to be judged from the anatomy.

        A scan that may have no blur at all leaves none. Smooth anatomy would be taken for blur, and sharpened.
        """
        return (self.profile_source == "default") * (1 - self.slice_profile.sinc) ** 4

    @property
    def grid(self) -> Grid:
        return self.acquisition.grid

    @property
    def slice_profile(self) -> Profile:
        return self.acquisition.profiles[self.slice_axis]

    @property
    def slice_spacing(self) -> float:
        return float(self.grid.spacing[self.slice_axis])

    @property
    def normal(self) -> np.ndarray:
        """The slices' unit normal, in LPS."""
        normal = np.linalg.inv(self.grid.index_to_lps)[self.slice_axis, :3]
        return normal / np.linalg.norm(normal)

    def sine_to(self, other: Scan) -> float:
        """The sine of the angle between the two scans' slices."""
        return float(np.linalg.norm(np.cross(self.normal, other.normal)))

    def crosses(self, other: Scan) -> bool:
        return self.sine_to(other) > LEAST_CROSSING_SINE

    def slice_step(self, other: Grid) -> np.ndarray:
        """From one slice to the next along their normal, in another grid's indices."""
        step = self.normal * (self.normal @ self.grid.index_to_lps[:3, self.slice_axis])
        return np.linalg.solve(other.index_to_lps[:3, :3], step)

    def slice_at(self, points_lps: np.ndarray) -> np.ndarray:
        """The nearest of the grid's slices, had none moved."""
        index = np.rint(self.grid.to_index(points_lps)[:, self.slice_axis]).astype(int)
        return index.clip(0, self.grid.shape[self.slice_axis] - 1)

    def to_index(self, points_lps: np.ndarray, slices: np.ndarray) -> np.ndarray:
        """[n, 3]: points of the result as continuous indices of the grid, each with the pose of one of the slices."""
        return self.grid.to_index(self.displacement.undone(points_lps, slices) if self.displacement else points_lps)

    def samples_near(self, tile: Grid) -> Box:
        """Those whose centres may lie in the tile."""
        reach = np.ceil(self.displacement.reach / tile.spacing) if self.displacement else np.zeros(3)
        return self.acquisition.samples_within(tile.cropped(as_box(-reach, tile.shape + reach)))

    def with_motion(self, motion: np.ndarray) -> Scan:
        grid = self.grid.moved(motion @ np.linalg.inv(self.motion))
        return replace(self, acquisition=replace(self.acquisition, grid=grid), motion=motion)

    def with_slice_profile(self, profile: Profile) -> Scan:
        profiles = (profile if axis == self.slice_axis else old for axis, old in enumerate(self.acquisition.profiles))
        return replace(self, acquisition=replace(self.acquisition, profiles=tuple(profiles)))

    def with_weights(self, axis: int, factors: np.ndarray) -> Scan:
        return replace(self, weights=tuple(old * factors if a == axis else old for a, old in enumerate(self.weights)))

    def cropped(self, samples: Box) -> Scan:
        """In memory."""
        weights = tuple(old[side] for old, side in zip(self.weights, samples, strict=True))
        return replace(
            self, voxels=self.voxels[samples], acquisition=self.acquisition.cropped(samples), weights=weights
        )

    def evened(self) -> Scan:
        """Uneven slices interpolated to the grid's, for what can only work on a grid. The solver needs none of this."""
        if not (uneven := self.acquisition.uneven):
            return self
        matrix = evening_matrix(uneven.positions, self.grid.shape[uneven.axis])
        return self._resampled([matrix if axis == uneven.axis else None for axis in range(3)], self.grid, None)

    def no_finer_than(self, target: Grid, order: float = 3, tolerance: float = 1e-3) -> Scan:
        """Axes finer than the target get its spacing and, where they are parallel to it, its voxel centres."""
        grid, uneven = self.grid, self.acquisition.uneven
        step = 1 / np.linalg.norm(grid.index_map_to(target)[:3, :3], axis=0)
        if not (finer := step > 1 + tolerance).any():
            return self
        if uneven and finer[uneven.axis]:
            return self.evened().no_finer_than(target, order, tolerance)
        first = (grid.to_index(target.to_lps([0, 0, 0])) + 0.5 + 1e-6) % step - 0.5 - 1e-6
        first = np.where(first < np.subtract(grid.shape, 0.5), first, np.subtract(grid.shape, 1))
        new_to_old = np.diag([*np.where(finer, step, 1), 1.0])
        new_to_old[:3, 3] = np.where(finer, first, 0)
        shape = np.where(finer, (np.subtract(grid.shape, 0.5 - 1e-6) - first) // step + 1, grid.shape)
        shrunk = Grid(as_shape(shape), grid.index_to_lps @ new_to_old)
        scan = self._resampled(resampling_matrices(grid, shrunk, order), shrunk, uneven)
        profiles = (
            replace(profile, relative_thickness=profile.relative_thickness / factor)
            if is_finer and not profile.fades
            else profile
            for profile, factor, is_finer in zip(self.acquisition.profiles, step, finer, strict=True)
        )
        band = np.where(finer, step, 1) * self.band
        noise = self.noise / float(np.sqrt(band.clip(1).prod()))
        acquisition = replace(scan.acquisition, profiles=tuple(profiles))
        return replace(scan, acquisition=acquisition, noise=noise, band=tuple(band.clip(max=1).tolist()))

    def as_sampled_for(self, target: Grid) -> Scan:
        """Without the zeros that padded its k-space, and no finer than the parallel grid `target`."""
        if min(self.band) < 1:
            factors = np.where(np.less(self.band, 1), self.grid.spacing / self.band / target.spacing, 1)
            target = with_wider_voxels(target, factors.clip(1))
        scan = self.no_finer_than(target, SINC, 1e-6)
        # Where slices were interpolated, a header's thickness is the spacing of those that were acquired.
        profiles = (
            replace(
                profile, relative_thickness=max(profile.relative_thickness * share, min(profile.relative_thickness, 1))
            )
            for profile, share in zip(scan.acquisition.profiles, self.band, strict=True)
        )
        return replace(scan, acquisition=replace(scan.acquisition, profiles=tuple(profiles)), band=(1.0, 1.0, 1.0))

    def rotated_to(self, target: Grid) -> Scan:
        """The same samples, in memory, with axes swapped and flipped to run most nearly along the target's."""
        linear, grid, uneven = self.grid.index_map_to(target)[:3, :3], self.grid, self.acquisition.uneven
        order = max(permutations(range(3)), key=lambda order: np.abs(linear[range(3), order]).prod())
        steps = [slice(None, None, -1 if linear[axis, old] < 0 else 1) for axis, old in enumerate(order)]
        new_to_old = np.eye(4)[:, [*order, 3]]
        for axis, old in enumerate(order):
            if steps[axis].step < 0:
                new_to_old[old, [axis, 3]] = -1, grid.shape[old] - 1
        if uneven:
            axis = order.index(uneven.axis)
            positions = new_to_old[uneven.axis, axis] * uneven.positions + new_to_old[uneven.axis, 3]
            uneven = UnevenSlices(axis, positions, uneven.relative_thicknesses)[steps[axis]]
        grid = Grid(as_shape(np.take(grid.shape, order)), grid.index_to_lps @ new_to_old)
        return replace(
            self,
            voxels=np.ascontiguousarray(self.voxels.transpose(order)[tuple(steps)]),
            acquisition=Acquisition(grid, tuple(self.acquisition.profiles[old] for old in order), uneven),
            band=tuple(self.band[old] for old in order),
            slice_axis=order.index(self.slice_axis),
            weights=tuple(self.weights[old][step] for old, step in zip(order, steps, strict=True)),
        )

    def _resampled(self, matrices: list[np.ndarray | None], grid: Grid, uneven: UnevenSlices | None) -> Scan:
        acquisition = Acquisition(grid, self.acquisition.profiles, uneven)
        weights = (
            old if matrix is None else (matrix * old).sum(axis=1).clip(0, 1)
            for matrix, old in zip(matrices, self.weights, strict=True)
        )
        voxels = Resampled(matrices, self.voxels, acquisition.shape)
        return replace(self, voxels=voxels, acquisition=acquisition, weights=tuple(weights))
