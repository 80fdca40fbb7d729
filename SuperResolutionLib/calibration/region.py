"""The part of the patient that drives the alignment, and rigid motions about its centre."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import SuperResolutionError
from ..volume.grid import Grid, as_box, whole_box
from ..volume.volume import Volume

_LEAST_SHARE = 1e-3


class _Mask:
    def __init__(self, volume: Volume) -> None:
        self._marked = np.nan_to_num(np.asarray(volume.voxels[whole_box(volume.grid.shape)])) != 0
        self._grid = volume.grid
        counts = [self._marked.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        spans = list(map(np.flatnonzero, counts))
        if not spans[0].size:
            raise SuperResolutionError(f"the mask {volume.name} is empty; mark the anatomy to align, or leave it out")
        self.bounds = volume.grid.cropped(as_box((s[0] for s in spans), (s[-1] + 1 for s in spans)))
        self.centre = volume.grid.to_lps([np.average(np.arange(len(each)), weights=each) for each in counts])

    def contains(self, points_lps: np.ndarray) -> np.ndarray:
        indices = self._grid.to_index(points_lps)
        nearest = np.rint(indices).astype(int).clip(0, np.subtract(self._grid.shape, 1))
        return is_within(self._grid, indices) & self._marked[tuple(np.moveaxis(nearest, -1, 0))]


class Region:
    """The output, within the first mask if there is one. Further masks mark the same anatomy in the further scans."""

    def __init__(self, output: Grid, masks: Sequence[Volume] = ()) -> None:
        self._masks = [_Mask(mask) for mask in masks]
        self._excluded: _Mask | None = None
        box = output.box_around(self._masks[0].bounds.corners_lps()) if masks else None
        self.grid = output if box is None else output.cropped(box)
        points = self.draw(20_000)
        if masks and len(points) < _LEAST_SHARE * 20_000:
            raise SuperResolutionError(
                f"the mask {masks[0].name} marks next to nothing within the output; check its position"
            )
        self.centre = points.mean(axis=0)
        self.radius = float(np.sqrt(points.var(axis=0).sum()))
        """Root mean square distance from the centre, in mm."""
        self.volume = float(self.grid.spacing.prod() * self.grid.voxel_count)
        """The volume of its bounding box, in cubic mm."""

    def without(self, part: Volume) -> Region:
        """With the same centre, so that motions keep their meaning."""
        region = copy.copy(self)
        region._excluded = _Mask(part)
        return region

    def draw(self, attempts: int) -> np.ndarray:
        """[n, 3]: points in LPS, evenly at random; the same ones each time."""
        points = self.grid.to_lps(np.random.default_rng(0).random((attempts, 3)) * self.grid.shape - 0.5)
        return points[self.contains(points)]

    def contains(self, points_lps: np.ndarray) -> np.ndarray:
        inside = is_within(self.grid, self.grid.to_index(points_lps))
        if self._excluded:
            inside &= ~self._excluded.contains(points_lps)
        return inside & self._masks[0].contains(points_lps) if self._masks else inside

    def marked_in(self, scan: int, motion: np.ndarray, points_lps: np.ndarray) -> np.ndarray:
        """Whether a further scan's own mask, if it has one, holds each point once both have made `motion`."""
        if not 0 < scan < len(self._masks):
            return np.ones(len(points_lps), bool)
        return self._masks[scan].contains((points_lps - motion[:3, 3]) @ motion[:3, :3])

    def shift_in(self, scan: int) -> np.ndarray:
        """From the first mask's centre to that of a further scan's own, in LPS."""
        return self._masks[scan].centre - self._masks[0].centre if scan < len(self._masks) else np.zeros(3)

    def motion_slopes(self, points_lps: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """[n, 6]: how the intensity found at each point changes as the point takes each part of a `motion`."""
        return np.concatenate([np.cross((points_lps - self.centre) / self.radius, gradients), gradients], axis=1)

    def motion(self, step: np.ndarray) -> np.ndarray:
        """4 x 4, from six lengths in mm: a rotation vector times the radius, then a translation."""
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(step[:3] / self.radius).as_matrix()
        matrix[:3, 3] = self.centre + step[3:] - matrix[:3, :3] @ self.centre
        return matrix

    def size_of(self, motion: np.ndarray) -> tuple[float, float]:
        """A motion's angle in degrees, and how far it takes the centre in mm."""
        angle = np.degrees(Rotation.from_matrix(motion[:3, :3]).magnitude())
        return float(angle), float(np.linalg.norm(motion[:3, :3] @ self.centre + motion[:3, 3] - self.centre))

    def displacement(self, motion: np.ndarray) -> float:
        """About how far a motion takes a typical point, in mm."""
        return float(np.linalg.norm(self.step_of(motion)))

    def step_of(self, motion: np.ndarray) -> np.ndarray:
        """The inverse of `motion`."""
        turn = Rotation.from_matrix(motion[:3, :3]).as_rotvec() * self.radius
        return np.append(turn, motion[:3, :3] @ self.centre + motion[:3, 3] - self.centre)


def is_within(grid: Grid, indices: np.ndarray) -> np.ndarray:
    k, j, i = (np.abs(indices[..., axis] - (size - 1) / 2) <= size / 2 for axis, size in enumerate(grid.shape))
    return k & j & i
