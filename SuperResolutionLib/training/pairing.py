"""A real fine scan, brought onto the grid and the intensity scale of a real coarse scan of the same anatomy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..errors import SuperResolutionError
from ..physics.acquisition import Acquisition
from ..volume.grid import Grid, as_shape
from ..volume.header import Header
from ..volume.resample import resample
from ..volume.volume import Volume
from .simulation import MAX_RATIO

_MIN_OVERLAP = 4
"""Coarse voxels on each axis."""
_MIN_CORRELATION = 0.5


def matched_pair(fine: Volume, coarse: Volume, scale: float | None) -> tuple[Volume, Volume, np.ndarray]:
    """Normalised volumes, cut to their overlap, and which of the new fine voxels the fine scan covers.

    The new fine grid is the coarse one divided by `scale` or, without one, at about the fine scan's own spacing.
    """
    overlap = coarse.grid.box_around(fine.grid.corners_lps())
    if overlap is None or min(side.stop - side.start for side in overlap) < _MIN_OVERLAP:
        raise SuperResolutionError("the coarse and the fine scan do not overlap in patient space")
    coarse = coarse.cropped(overlap)
    fine_voxels_a_step = np.linalg.norm(coarse.grid.index_map_to(fine.grid)[:3, :3], axis=0)
    if fine_voxels_a_step.max() < 1.1:
        raise SuperResolutionError("the coarse scan is no coarser than the fine one")
    ratios = np.full(3, scale) if scale else fine_voxels_a_step.clip(1, MAX_RATIO)
    # Caches hold pairs with the coarsest axis first.
    order = np.argsort(-ratios.round(2), kind="stable")
    rotated = Grid(as_shape(np.take(coarse.grid.shape, order)), coarse.grid.index_to_lps[:, [*order, 3]])
    coarse = replace(coarse, voxels=coarse.voxels.transpose(order), grid=rotated)
    target = rotated.with_spacing(rotated.spacing / ratios[order])
    voxels, covered = _regridded(fine, target)

    # The two scans rarely share units, so the fine one takes the line that best makes it agree with the coarse one.
    scanner = Acquisition.named(coarse.grid, "box")
    shared = scanner.forward(covered.astype(np.float32), target) > 0.99
    seen, measured = scanner.forward(voxels, target)[shared], coarse.voxels[shared]
    covariance = np.cov(seen, measured) if seen.size > 1 else np.zeros((2, 2))
    if covariance[0, 1] <= _MIN_CORRELATION * np.sqrt(covariance[0, 0] * covariance[1, 1]):
        raise SuperResolutionError("the coarse and the fine scan differ where they overlap; register them first")
    gain = np.float32(covariance[0, 1] / covariance[0, 0])
    voxels = (voxels - seen.mean()) * gain + measured.mean()
    if not covered.all():
        voxels = np.where(covered, voxels, resample(coarse.voxels, coarse.grid, target))
    return replace(fine, voxels=voxels, grid=target, header=Header()), coarse, covered


def _regridded(volume: Volume, target: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The voxels on a grid of any orientation, and which of them lie within the volume."""
    to_source = target.index_map_to(volume.grid)
    inside = np.broadcast_to(np.uint8(1), volume.grid.shape)
    covered = ndimage.affine_transform(inside, to_source, output_shape=target.shape, order=0, mode="grid-constant")
    # Axes much finer than the target are shrunk first, since a spline alone would alias them.
    excess = 1 / np.linalg.norm(volume.grid.index_map_to(target)[:3, :3], axis=0)
    source = volume.grid.with_spacing(volume.grid.spacing * np.where(excess > 1.2, excess, 1))
    voxels = resample(volume.voxels, volume.grid, source)
    voxels = ndimage.affine_transform(voxels, target.index_map_to(source), output_shape=target.shape, mode="reflect")
    return voxels, covered.astype(bool)
