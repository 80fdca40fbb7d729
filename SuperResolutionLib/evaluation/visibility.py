"""Errors as a reader sees them: in a narrow window, and in quiet tissue. PSNR over the full range hides both."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from ..volume.grid import Grid
from ..volume.header import Header
from ..volume.intensity import IntensityScale
from ..volume.volume import Volume
from ..volume.warp import depth_within, warp

Windows = Mapping[str, tuple[float, float]]
"""By name, the values shown as black and as white."""

CT_WINDOWS = {"brain": (0.0, 80.0), "soft tissue": (-160.0, 240.0), "bone": (-500.0, 1300.0)}
"""In Hounsfield units."""
_TISSUE_LEVEL = 0.1
_QUIET_SHARE = 0.4
_UNSEEN = 1e-3
"""As a share of the intensity range. A smaller error shows in no window, so it earns nothing."""


def ct_windows(intensity: IntensityScale, header: Header) -> Windows:
    """On the normalised scale; none unless the header, or air near -1000 beside tissue, says that this is CT."""
    has_air = -1200 < intensity.offset < -850 and intensity.offset + intensity.span > 0
    if not (header.modality == "CT" or (has_air and not header.modality)):
        return {}
    offset, span = intensity.offset, intensity.span
    return {name: ((low - offset) / span, (high - offset) / span) for name, (low, high) in CT_WINDOWS.items()}


def marked_on(grid: Grid, mask: Volume) -> np.ndarray:
    """Which voxels of a grid lie where the mask is not zero."""
    marked = (np.nan_to_num(mask.voxels) != 0).astype(np.uint8)
    return (warp(marked, mask.grid, grid, order=0) > 0) & (depth_within(grid, mask.grid) >= 0)


def quiet_tissue(voxels: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Among the `scored` voxels that are brighter than air, those whose surroundings vary least. Normalised voxels."""
    smooth = ndimage.gaussian_filter(voxels, 1)
    tissue, variation = scored & (smooth > _TISSUE_LEVEL), ndimage.morphological_gradient(smooth, 5)
    return tissue & (variation <= np.quantile(variation[tissue], _QUIET_SHARE)) if tissue.any() else tissue


class Viewer:
    """Gains in dB over the better of linear and B-spline interpolation. All arrays are normalised."""

    def __init__(self, truth: np.ndarray, interpolated: list[np.ndarray], windows: Windows, scored: np.ndarray) -> None:
        self._truth = truth
        self._views = {"quiet tissue": (quiet_tissue(truth, scored), (-math.inf, math.inf))}
        self._views |= {f"{name} window": (scored, limits) for name, limits in windows.items()}
        self._least = {name: min(self._error(each, name) for each in interpolated) for name in self._views}

    def gains(self, estimate: np.ndarray) -> dict[str, float]:
        """By view. One that holds no voxel is left out."""
        names = (name for name, (where, _) in self._views.items() if where.any())
        return {name: 10 * math.log10(self._least[name] / self._error(estimate, name)) for name in names}

    def _error(self, estimate: np.ndarray, view: str) -> float:
        where, limits = self._views[view]
        difference = estimate[where].clip(*limits) - self._truth[where].clip(*limits)
        return float(np.square(difference).sum(dtype=np.float64)) / max(difference.size, 1) + _UNSEEN**2
