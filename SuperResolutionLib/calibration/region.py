"""The part of the patient that drives the alignment, and rigid motions about its centre."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import SuperResolutionError
from ..volume.grid import Grid, as_box, whole_box
from ..volume.volume import Volume

_LEAST_SHARE = 1e-3


class Region:
    """The output, within the mask if there is one."""

    def __init__(self, output: Grid, mask: Volume | None) -> None:
        self.grid = output
        self._mask: tuple[np.ndarray, Grid] | None = None
        if mask is not None:
            marked = np.nan_to_num(np.asarray(mask.voxels[whole_box(mask.grid.shape)])) != 0
            spans = [np.flatnonzero(marked.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
            if not spans[0].size:
                raise SuperResolutionError(f"the mask {mask.name} is empty; mark the anatomy to align, or leave it out")
            bounds = mask.grid.cropped(as_box((s[0] for s in spans), (s[-1] + 1 for s in spans)))
            self._mask = marked, mask.grid
            box = self.grid.box_around(bounds.corners_lps())
            self.grid = self.grid if box is None else self.grid.cropped(box)
        points = self.draw(20_000)
        if mask is not None and len(points) < _LEAST_SHARE * 20_000:
            raise SuperResolutionError(
                f"the mask {mask.name} marks next to nothing within the output; check its position"
            )
        self.centre = points.mean(axis=0)
        self.radius = float(np.sqrt(points.var(axis=0).sum()))
        """Root mean square distance from the centre, in mm."""
        self.volume = float(self.grid.spacing.prod() * self.grid.voxel_count)
        """Of its bounding box, in cubic mm."""

    def draw(self, attempts: int) -> np.ndarray:
        """[n, 3]: points in LPS, evenly at random; the same ones each time."""
        points = self.grid.to_lps(np.random.default_rng(0).random((attempts, 3)) * self.grid.shape - 0.5)
        return points[self.contains(points)]

    def contains(self, points_lps: np.ndarray) -> np.ndarray:
        inside = is_within(self.grid, self.grid.to_index(points_lps))
        if self._mask is not None:
            marked, grid = self._mask
            indices = grid.to_index(points_lps)
            nearest = np.rint(indices).astype(int).clip(0, np.subtract(grid.shape, 1))
            inside &= is_within(grid, indices) & marked[tuple(np.moveaxis(nearest, -1, 0))]
        return inside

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
        degrees, shift = self.size_of(motion)
        return float(np.hypot(np.radians(degrees) * self.radius, shift))


def is_within(grid: Grid, indices: np.ndarray) -> np.ndarray:
    return (np.abs(indices - np.subtract(grid.shape, 1) / 2) <= np.divide(grid.shape, 2)).all(axis=-1)
