"""A first rigid alignment of one scan to another, on coarse copies, with SimpleITK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..physics.scan import Scan
from ..runtime.cores import in_threads
from ..runtime.progress import Progress
from ..volume.grid import Grid
from ..volume.resample import resample
from .region import Region

_SAMPLES_AN_EDGE = (12, 24)
"""Across the region, at each level."""
_ITERATIONS = 60


def register(scans: Sequence[Scan], region: Region, progress: Progress) -> list[np.ndarray]:
    """`Scan.motion` for each scan after the first."""
    warnings, motions = sitk.ProcessObject.GetGlobalWarningDisplay(), list[np.ndarray]()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        for motion in in_threads(
            lambda n: _motion(scans[0], scans[n], region, region.shift_in(n)), range(1, len(scans))
        ):
            motions.append(motion)
            progress(len(motions) / len(scans), "Aligning")
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(warnings)
    return motions


def _motion(fixed: Scan, moving: Scan, region: Region, shift: np.ndarray) -> np.ndarray:
    """Sought from a guess that the anatomy lies `shift` (LPS, mm) further on in `moving`."""
    transform = sitk.Euler3DTransform(region.centre.tolist(), 0.0, 0.0, 0.0, shift.tolist())
    for samples in _SAMPLES_AN_EDGE:
        step = region.volume ** (1 / 3) / samples
        fixed_voxels, fixed_grid = _coarse(fixed, step)
        inside = region.contains(fixed_grid.to_lps(np.moveaxis(np.indices(fixed_grid.shape), 0, -1)))
        method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # sums in a fixed order, so that a run repeats exactly
        method.SetMetricAsCorrelation()
        method.SetMetricFixedMask(as_image(inside.astype(np.uint8), fixed_grid))
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetMetricUseMovingImageGradientFilter(False)
        method.SetSmoothingSigmasPerLevel([0])
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(step / 2, step / 50, _ITERATIONS, 0.6, 1e-12)
        method.SetOptimizerScales([region.radius**2] * 3 + [1.0] * 3)
        images = as_image(fixed_voxels, fixed_grid), as_image(*_coarse(moving, step))
        candidate = sitk.Euler3DTransform(transform)
        method.SetInitialTransform(candidate, inPlace=True)
        try:
            before = method.MetricEvaluate(*images)
            method.Execute(*images)
        except RuntimeError:  # the scans slid apart; the comparison that follows judges the placement
            continue
        if method.GetMetricValue() < before:
            transform = candidate
    return np.linalg.inv(as_matrix(transform))


def _coarse(scan: Scan, step: float) -> tuple[np.ndarray, Grid]:
    grid = scan.grid.with_spacing(np.maximum(scan.grid.spacing, step))
    return resample(scan.voxels, scan.grid, grid), grid


def as_image(voxels: np.ndarray, grid: Grid) -> Any:
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(grid.spacing_ijk.tolist())
    image.SetDirection((grid.ijk_to_lps[:3, :3] / grid.spacing_ijk).ravel().tolist())
    image.SetOrigin(grid.ijk_to_lps[:3, 3].tolist())
    return image


def as_matrix(transform: Any) -> np.ndarray:
    """4 x 4 in LPS, from the fixed image to the moving one."""
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0.0, 0.0, 0.0))])
    return matrix
