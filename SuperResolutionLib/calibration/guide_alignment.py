"""Rigid alignment of a guide to a scan of another contrast.

Mutual information finds the neighbourhood from afar. Gauss-Newton steps on the model that the solver uses, in which the
scan's detail is locally a multiple of the guide's, then find the pose to a small part of a voxel.
"""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from ..physics.profile import FWHM_PER_SIGMA
from ..volume.grid import Grid
from ..volume.resample import resample
from ..volume.volume import Volume
from ..volume.warp import depth_within, voxel_extent, warp
from .region import Region
from .registration import as_image, as_matrix

CONVINCING = 0.35
"""A pose that explains this share of the detail ends the search for a better one."""
_SEARCH_SAMPLES = (16**3, 26**3)
_FIT_SAMPLES = 200_000
_FIT_STEPS = 16
_OVER_RELAXATION = 1.5
"""The weights favour what fits already, which makes plain steps fall short."""
_SETTLED = 0.02
"""As a share of the finest spacing at which the two are compared."""
_WINDOW = 5
"""Samples along each edge of a neighbourhood."""
_FAINT = 0.005**2
"""The variance, on the normalised scale, of detail that says nothing."""
_LEAST_SAMPLES = 500


def align_guide(scan: Volume, guide: Volume, start: np.ndarray) -> tuple[np.ndarray, float]:
    """The guide's motion, 4 x 4 in LPS, searched from `start`; and the share of the scan's detail that it explains.

    Both volumes are normalised and in memory.
    """
    shared = scan.grid.box_around(guide.grid.moved(start).corners_lps())
    if shared is None:
        return start, 0.0
    scan = _shrunk(scan.cropped(shared), _FIT_SAMPLES, guide.grid.spacing.min())
    region = Region(scan.grid)
    # Only the detail that both could see is compared: slices that cross share none across either's thickness.
    scan, guide = _blurred(scan, guide.grid.moved(start)), _blurred(guide, scan.grid.moved(np.linalg.inv(start)))
    # Linear interpolation between thick slices would favour the poses at which samples fall on them.
    grid = guide.grid.with_spacing(np.minimum(guide.grid.spacing, 2 * guide.grid.spacing.min()))
    guide = Volume(resample(guide.voxels, guide.grid, grid), grid)
    motion, explained = _fitted(scan, guide, _searched(scan, guide, start, region), region)
    if explained < CONVINCING:  # a search can stray, above all in a thin slab or a round head
        return max((motion, explained), _fitted(scan, guide, start, region), key=lambda found: found[1])
    return motion, explained


def _searched(scan: Volume, guide: Volume, start: np.ndarray, region: Region) -> np.ndarray:
    transform = sitk.Euler3DTransform(region.centre.tolist())
    for count in _SEARCH_SAMPLES:
        fixed = _shrunk(scan, count)
        step = float(fixed.grid.spacing.min())
        moving = _shrunk(Volume(guide.voxels, guide.grid.moved(start)), guide.grid.voxel_count, step)
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(20)
        method.SetOptimizerAsRegularStepGradientDescent(step, step / 8, 40, 0.6, 1e-12)
        method.SetOptimizerScales([region.radius**2] * 3 + [1.0] * 3)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetMetricUseMovingImageGradientFilter(False)
        method.SetNumberOfWorkUnits(1)  # or sums would be taken in an order that differs from run to run
        found = sitk.Euler3DTransform(transform)
        method.SetInitialTransform(found, inPlace=True)
        try:
            method.Execute(as_image(fixed.voxels, fixed.grid), as_image(moving.voxels, moving.grid))
        except RuntimeError:  # too thin, featureless, or slid apart: the fit judges where the search has got to
            continue
        transform = found
    return np.linalg.solve(as_matrix(transform), start)


def _fitted(scan: Volume, guide: Volume, motion: np.ndarray, region: Region) -> tuple[np.ndarray, float]:
    grid, wanted = scan.grid, _detail(scan.voxels)
    points = grid.to_lps(np.indices(grid.shape).reshape(3, -1).T)
    nudge, energy = 0.3 * float(grid.spacing.min()), _local(wanted * wanted)

    def seen(pose: np.ndarray) -> np.ndarray:
        return _detail(warp(guide.voxels, guide.grid.moved(pose), grid, order=1))

    slopes, explained = np.empty(0), 0.0
    for step in range(_FIT_STEPS):
        inside = depth_within(grid, guide.grid.moved(motion)) > 0.25
        if inside.sum() < _LEAST_SAMPLES:
            return motion, 0.0
        detail = seen(motion)
        if step % 4 == 0:
            ahead, behind = (
                np.stack([seen(region.motion(shift) @ motion).ravel() for shift in way * np.eye(6)[3:]], axis=1)
                for way in (nudge, -nudge)
            )
            gradients = (ahead - behind) / (2 * nudge)
            slopes = region.motion_slopes(points, gradients).astype(np.float32)
        covariance = _local(wanted * detail)
        gain = covariance / (_local(detail * detail) + _FAINT)
        # Each neighbourhood counts nearly alike, or the outline of any head would explain that of any other.
        counts = inside * energy / (energy + 16 * _FAINT)
        explained = float((counts * gain * covariance / (energy + _FAINT)).sum() / (counts.sum() + 1e-6))
        weights = inside / ((energy - gain * covariance).clip(0) + _FAINT)
        normal = slopes.T @ (slopes * (weights * gain * gain).reshape(-1, 1))
        gradient = slopes.T @ (weights * gain * (wanted - gain * detail)).ravel()
        change = region.motion(_OVER_RELAXATION * np.linalg.lstsq(normal.astype(float), gradient, rcond=1e-4)[0])
        motion = change @ motion
        if region.displacement(change) < _SETTLED * grid.spacing.min():
            break
    return motion, explained


def _blurred(volume: Volume, other: Grid) -> Volume:
    """Along each axis on which the other grid's voxels are the wider ones, to their width."""
    widths = np.sqrt((voxel_extent(other, volume.grid) ** 2 - 1).clip(0))
    return Volume(ndimage.gaussian_filter(volume.voxels, 0.85 * widths / FWHM_PER_SIGMA, truncate=3), volume.grid)


def _local(values: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter(values, _WINDOW)


def _detail(voxels: np.ndarray) -> np.ndarray:
    return voxels - ndimage.uniform_filter(voxels, 3)


def _shrunk(volume: Volume, count: int, finest: float = 0.0) -> Volume:
    """Averaged to about `count` voxels at most, and to none under `finest` mm."""
    grid: Grid = volume.grid.with_spacing(np.maximum(volume.grid.spacing, finest))
    while grid.voxel_count > count:
        grid = volume.grid.with_spacing(np.maximum(grid.spacing, 1.1 * grid.spacing.min()))
    return Volume(resample(volume.voxels, volume.grid, grid, order=1), grid)
