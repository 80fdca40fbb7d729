"""A subject who moves: between series, from slice to slice, or by changing shape. Arrays are float32 anatomy."""

from __future__ import annotations

import numpy as np
import scipy

from ..physics.acquisition import Acquisition
from ..volume.grid import Grid, as_box
from ..volume.matrices import along_axes

_DEFORMATION_NODES = 4
"""Along each axis of the volume."""
_FAINTEST_WEIGHT = 2e-3
"""As a share of a slice profile's peak. Fainter planes are not worth moving."""


def rigid_motion(grid: Grid, pose: np.ndarray) -> np.ndarray:
    """4 x 4 in LPS. `pose` is a rotation vector in degrees about the grid's centre, and then a shift in mm."""
    centre, motion = grid.corners_lps().mean(axis=0), np.eye(4)
    motion[:3, :3] = scipy.spatial.transform.Rotation.from_rotvec(pose[:3], degrees=True).as_matrix()
    motion[:3, 3] = centre + pose[3:] - motion[:3, :3] @ centre
    return motion


def displaced(anatomy: np.ndarray, grid: Grid, rigid: float, bend: float, random: np.random.Generator) -> np.ndarray:
    """After a rigid motion and a smooth deformation, with standard deviations of so many mm, or degrees, an axis."""
    if not (rigid or bend):
        return anatomy
    to_source = grid.moved(rigid_motion(grid, rigid * random.standard_normal(6))).index_map_to(grid)
    indices = np.tensordot(to_source[:3, :3], np.indices(grid.shape), 1) + to_source[:3, 3, None, None, None]
    for axis in range(3 if bend else 0):
        nodes = random.standard_normal((_DEFORMATION_NODES,) * 3)
        field = along_axes([_smooth_steps(size) for size in grid.shape], nodes)
        indices[axis] += (field - field.mean()) * (bend / grid.spacing[axis] / field.std())
    return scipy.ndimage.map_coordinates(anatomy, indices, mode="mirror")


def scan_of_moving(
    anatomy: np.ndarray, grid: Grid, acquisition: Acquisition, motion: float, random: np.random.Generator
) -> np.ndarray:
    """Each slice sees another pose. Their mean is the pose that `anatomy` has, so the scan as a whole stays there."""
    axis, matrices = acquisition.grid.thick_axis, acquisition.matrices(grid)
    profiles = matrices[axis]
    profiles = np.eye(grid.shape[axis]) if profiles is None else profiles
    poses = motion * random.standard_normal((len(profiles), 6))
    coefficients = scipy.ndimage.spline_filter(anatomy, output=np.float32, mode="mirror")
    slices, is_across = [], np.arange(3) == axis
    for profile, pose in zip(profiles, poses - poses.mean(axis=0), strict=True):
        first, last = np.flatnonzero(np.abs(profile) > _FAINTEST_WEIGHT * profile.max())[[0, -1]]
        slab = grid.cropped(as_box(first * is_across, np.where(is_across, last + 1, grid.shape)))
        to_source = slab.moved(rigid_motion(grid, pose)).index_map_to(grid)
        seen = scipy.ndimage.affine_transform(coefficients, to_source, 0, slab.shape, mode="mirror", prefilter=False)
        matrices[axis] = profile[None, first : last + 1] / profile[first : last + 1].sum()
        slices.append(along_axes(matrices, seen))
    return np.concatenate(slices, axis)


def _smooth_steps(size: int) -> np.ndarray:
    """[size, node]: Gaussian weights that spread the nodes' values over an axis."""
    distances = np.linspace(0, _DEFORMATION_NODES - 1, size)[:, None] - np.arange(_DEFORMATION_NODES)
    return np.exp(-np.square(distances))
