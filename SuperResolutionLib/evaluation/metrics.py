"""PSNR, SSIM and NRMSE, over a volume and by the MTVNet paper's slice-wise protocol, and an uncertainty's coverage."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from skimage import metrics

from ..volume.grid import as_box
from ..volume.resample import AxisSampling
from ..volume.volume import Volume
from .slices import array_axes

_TRIMMED_COARSE_VOXELS = 4
_FOREGROUND_LEVEL = 0.05
_FOREGROUND_SHARE = 0.2
_WINDOW = 11
"""The width of SSIM's Gaussian weights, whose sigma is 1.5 voxels."""


class Scores(NamedTuple):
    """NaN where there is too little to score."""

    psnr: float = math.nan
    ssim: float = math.nan
    nrmse: float = math.nan


def scores(truth: np.ndarray, estimate: np.ndarray, where: np.ndarray | None = None) -> Scores:
    """For 2D or 3D arrays on a scale where the intensity range is 1; over all voxels, or those marked in `where`."""
    ssim = math.nan
    if min(truth.shape) >= _WINDOW:
        ssim, local = metrics.structural_similarity(
            truth, estimate, data_range=1, gaussian_weights=True, use_sample_covariance=False, full=True
        )
        ssim = ssim if where is None else local[where].mean()
    if where is not None:
        truth, estimate = truth[where], estimate[where]
    with np.errstate(divide="ignore", invalid="ignore"):
        psnr = metrics.peak_signal_noise_ratio(truth, estimate, data_range=1)
        return Scores(float(psnr), float(ssim), float(metrics.normalized_root_mse(truth, estimate)))


def slicewise_scores(truth: Volume, coarse: Volume, estimate: np.ndarray) -> Scores:
    """The mean over axial slices that hold anatomy, with the truth's extremes as 0 and 1 and the faces trimmed."""
    lowest, span = truth.voxels.min(), np.ptp(truth.voxels) or 1
    axes = AxisSampling.between(coarse.grid, truth.grid)
    trim = np.rint([_TRIMMED_COARSE_VOXELS * axis.ratio for axis in axes])
    if (truth.grid.shape <= 2 * trim).any():
        return Scores()
    inner = as_box(trim, truth.grid.shape - trim)
    coarse_inner = as_box([_TRIMMED_COARSE_VOXELS] * 3, np.subtract(coarse.grid.shape, _TRIMMED_COARSE_VOXELS))

    axial = array_axes(truth.grid)[2]
    bright = np.moveaxis(coarse.voxels[coarse_inner], axial, 0) > lowest + _FOREGROUND_LEVEL * span
    holds_anatomy = bright.mean(axis=(1, 2)) > _FOREGROUND_SHARE
    within = np.rint(axes[axial].fine_positions[inner[axial]]).astype(int) - _TRIMMED_COARSE_VOXELS
    kept = np.flatnonzero(holds_anatomy[within.clip(0, len(bright) - 1)])[:: round(axes[axial].ratio)]
    stacks = [np.moveaxis(voxels[inner], axial, 0) for voxels in (truth.voxels, estimate)]
    each = [scores(*(((stack[index] - lowest) / span).clip(0, 1) for stack in stacks)) for index in kept]
    return Scores(*np.mean(each, axis=0).tolist()) if each else Scores()


class Coverage(NamedTuple):
    """How well an uncertainty map tells the error, in percent. NaN for a method that gave none."""

    within_two_deviations: float = math.nan
    """A percentage of the voxels. It is 95 for Gaussian errors."""
    error_in_top_tenth: float = math.nan
    """The percentage of the squared error, in the tenth of the voxels with the largest deviation. Guessing gives 10."""


def coverage(errors: np.ndarray, deviations: np.ndarray) -> Coverage:
    squares = np.square(errors.ravel(), dtype=np.float64)
    top = np.argpartition(deviations.ravel(), start := squares.size * 9 // 10)[start:]
    within = float(np.mean(np.abs(errors) <= 2 * deviations))
    return Coverage(100 * within, float(100 * squares[top].sum() / (squares.sum() or math.nan)))
