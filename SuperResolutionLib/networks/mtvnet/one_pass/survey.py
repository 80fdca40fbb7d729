"""What the any-ratio network knows of a scan. Its weights were trained on exactly this, so none of it may change."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ....physics.acquisition import Acquisition
from ....physics.noise import sample_blocks, white_noise
from ....physics.profile import Profile, profile_matrix
from ....physics.scan import Scan
from ....volume.grid import ANISOTROPY, Grid
from ....volume.matrices import mirrored, spline_matrix
from ....volume.resample import REACH, AxisSampling

TEXTURE_BANDS = 7

_UNKNOWN_SLICES = Profile(box=0.8)
_UNKNOWN_ISOTROPIC = Profile(box=0.5)
_SPECTRUM_SLOPE = 3.0
"""Along one axis, anatomy's power falls about as this power of frequency."""


@dataclass(frozen=True, eq=False)
class Survey:
    voxels: Any
    """Normalised, and on the acquisition's grid."""
    acquisition: Acquisition
    profile_known: bool
    noise: float
    damping: float
    """For `restoration_matrix`."""
    texture: np.ndarray
    """[axis, frequency]: how fine the detail along each array axis is."""

    @classmethod
    def measure(cls, voxels: Any, acquisition: Acquisition, known: bool) -> Survey:
        """Unless the profiles are `known`, only their widths count."""
        blocks = sample_blocks(voxels)
        noise, assumed = white_noise(blocks), acquisition if known else _with_unknown_profile(acquisition)
        return cls(voxels, assumed, known, noise, _damping(blocks, noise, assumed), _texture(blocks, noise))

    @classmethod
    def of(cls, scan: Scan) -> Survey:
        scan = scan.evened()
        return cls.measure(scan.voxels, scan.acquisition, scan.profile_source != "default")

    @property
    def grid(self) -> Grid:
        return self.acquisition.grid


def restoration_matrix(axis: AxisSampling, profile: Profile, damping: float = 0.0) -> np.ndarray:
    """[fine, coarse]: the best linear estimate of the fine samples, for anatomy with a power-law spectrum.

    `damping` is the noise's power over the unblurred anatomy's, at the finest detail that the coarse samples hold.
    """
    if axis.ratio < 1.001:
        return spline_matrix(axis.fine_positions, axis.coarse_count)
    forward = profile_matrix(axis.centres, axis.fine_count, axis.ratio, profile)
    frequency = np.arange(axis.fine_count) / axis.fine_count * axis.ratio  # 1 at the coarse Nyquist frequency
    power = axis.ratio * (frequency**2 + 0.05**2) ** (-_SPECTRUM_SLOPE / 2)
    covariance = fft.idct(fft.dct(forward, axis=1) * power, axis=1)
    # The floor keeps overlapping slices, whose finest detail is all but gone, from blowing up.
    gram = covariance @ forward.T + (damping + 0.005) * np.eye(axis.coarse_count)
    restore = np.linalg.solve(gram, covariance).T
    distance = np.abs(np.arange(axis.coarse_count) - axis.fine_positions.clip(0, axis.coarse_count - 1)[:, None])
    restore *= np.sin(np.pi / 2 * (2 - 2 * distance / REACH).clip(0, 1)) ** 2
    restore[np.abs(restore) < 1e-9] = 0
    return restore / restore.sum(axis=1, keepdims=True)


def restoration_matrices(acquisition: Acquisition, fine: Grid, damping: float = 0.0) -> list[np.ndarray | None]:
    """For `along_axes`: from the scan to its damped deconvolution on the parallel grid `fine`."""
    pairs = zip(AxisSampling.between(acquisition.grid, fine), acquisition.profiles, strict=True)
    return [None if axis.is_identity else restoration_matrix(axis, profile, damping) for axis, profile in pairs]


def _with_unknown_profile(acquisition: Acquisition) -> Acquisition:
    """The same grid and thickness, with the profile shape that stands for an unknown one."""
    spacing = np.sort(acquisition.grid.spacing)
    shape = _UNKNOWN_SLICES if spacing[2] >= (ANISOTROPY - 1e-6) * spacing[1] else _UNKNOWN_ISOTROPIC
    thick_axis = acquisition.grid.thick_axis
    profiles = (
        replace(shape if axis == thick_axis else _UNKNOWN_ISOTROPIC, relative_thickness=profile.relative_thickness)
        for axis, profile in enumerate(acquisition.profiles)
    )
    return replace(acquisition, profiles=tuple(profiles))


def _damping(blocks: np.ndarray, noise: float, acquisition: Acquisition) -> float:
    """Grows with the noise's share of the finest detail along the coarsest axes.

    Equally coarse axes are averaged: along fibres alone, all detail would look like noise.
    """
    spacing = acquisition.grid.spacing
    axes = [a + 1 for a in range(3) if (ANISOTROPY - 1e-6) * spacing[a] > spacing.max() and blocks.shape[a + 1] > 3]
    if not axes or not noise:
        return 0.0
    finest_power = float(np.mean([np.mean(np.diff(blocks, 3, axis) ** 2) for axis in axes])) / 20
    share = min(noise**2 / (finest_power + 1e-20), 0.9)
    return 0.5 * share / (1 - share)


def _texture(blocks: np.ndarray, noise: float) -> np.ndarray:
    """[axis, frequency]: how short runs of voxels share their detail among frequencies; zeros for white noise.

    Runs that stand above the noise count alike, so faint ringing beside an edge shows as well as the edge does, and
    the amount of empty air does not matter.
    """
    powers = [_run_powers(blocks, axis) for axis in (1, 2, 3)]
    faint = 4 * TEXTURE_BANDS * noise**2 + 1e-3 * np.mean([power.sum(axis=1).mean() for power in powers]) + 1e-10
    shares = []
    for power in powers:
        detail = power.sum(axis=1) + 1e-20
        weights = (detail / (detail + faint)) ** 2
        shares.append((weights / detail @ power + 1e-9 / TEXTURE_BANDS) / (weights.sum() + 1e-9))
    return np.log(TEXTURE_BANDS * np.array(shares) + 1e-4)


def _run_powers(blocks: np.ndarray, axis: int) -> np.ndarray:
    """[run, frequency], for a sample of the runs along one axis."""
    blocks = blocks.take(mirrored(np.arange(max(blocks.shape[axis], TEXTURE_BANDS + 1)), blocks.shape[axis]), axis)
    step = max(1, round((blocks.size / 20_000) ** 0.5))
    runs = sliding_window_view(np.moveaxis(blocks, axis, -1)[:, ::step, ::step], TEXTURE_BANDS + 1, -1)[..., ::3, :]
    return fft.dct(runs.reshape(-1, TEXTURE_BANDS + 1).astype(np.float64), norm="ortho")[:, 1:] ** 2
