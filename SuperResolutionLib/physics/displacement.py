"""How the anatomy lay when a scan saw it, beyond one rigid motion: a pose for each slice, and a smooth deformation.

A sample at the place p that the scan's grid gives it saw the point P of the result, where P = pose(p) + field(P).
Points are in LPS, in mm.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ..volume.grid import Grid


@dataclass(frozen=True, eq=False)
class Displacement:
    to_slice: np.ndarray
    """4: (left, posterior, superior, 1) of a sample to its slice's number, which so survives cropping the scan."""
    centre: np.ndarray
    poses: np.ndarray
    """[slice, 6]: a rotation vector about `centre`, in radians, then a translation."""
    nodes: Grid
    field: np.ndarray
    """[*nodes.shape, 3], interpolated linearly."""
    radius: float
    """From `centre` to the farthest point that matters."""

    @property
    def reach(self) -> float:
        """The farthest that a sample is displaced."""
        turns, shifts = (np.linalg.norm(part, axis=1) for part in np.split(self.poses, 2, axis=1))
        return float((turns * self.radius + shifts).max() + np.linalg.norm(self.field, axis=-1).max())

    @property
    def deformation_mm(self) -> float:
        """Root mean square, over the nodes within the output."""
        return float(np.sqrt(np.square(self.field[1:-1, 1:-1, 1:-1]).sum(axis=-1).mean()))

    @property
    def slice_motion(self) -> tuple[float, float]:
        """The slices' root mean square rotation in degrees, and translation in mm, about their mean pose."""
        turn, shift = np.sqrt(self.poses.var(axis=0).reshape(2, 3).sum(axis=1))
        return float(np.degrees(turn)), float(shift)

    @cached_property
    def rotations(self) -> np.ndarray:
        return scipy.spatial.transform.Rotation.from_rotvec(self.poses[:, :3]).as_matrix()

    @property
    def matrices(self) -> np.ndarray:
        """[slice, 4, 4]: the poses."""
        matrices = np.tile(np.eye(4), (len(self.poses), 1, 1))
        matrices[:, :3, :3] = self.rotations
        matrices[:, :3, 3] = self.centre + self.poses[:, 3:] - self.rotations @ self.centre
        return matrices

    def slice_at(self, sample_points: np.ndarray) -> np.ndarray:
        return np.rint(sample_points @ self.to_slice[:3] + self.to_slice[3]).astype(int).clip(0, len(self.poses) - 1)

    def field_at(self, points: np.ndarray) -> np.ndarray:
        if not self.field.any():
            return np.zeros_like(points)
        indices = np.moveaxis(self.nodes.to_index(points), -1, 0)
        parts = np.moveaxis(self.field, -1, 0)
        return np.stack(
            [scipy.ndimage.map_coordinates(part, indices, order=1, mode="nearest") for part in parts], axis=-1
        )

    def undone(self, points: np.ndarray, slices: np.ndarray) -> np.ndarray:
        """[n, 3]: where the scan's grid has what each of these slices saw at these points of the result."""
        offsets = points - self.field_at(points) - self.centre - self.poses[slices, 3:]
        return np.einsum("na,nab->nb", offsets, self.rotations[slices]) + self.centre
