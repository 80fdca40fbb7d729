"""How hard the solver works and smooths. docs/how-it-works.md says how these numbers were found."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..physics.scan import Scan
from .edge_prior import EdgeSettings

_FLAT_SLOPE_PER_NOISE = 0.7
_REGULARISATION = 0.015
_NOISE_REGULARISATION = 0.36
"""The most that noise adds. More would remove more noise, and small faint lesions with it."""
_HALF_NOISE = 0.013
_COARSE_SHARE = 0.07
"""Of the regularisation of the next finer level."""

_MERGED_REGULARISATION = 0.02
_OBLIQUE_REGULARISATION = 0.1
"""An oblique scan's slices are resampled within their planes."""
_MISMATCH_REGULARISATION = 2.0
"""The most that it adds, for slices four pixels thick. With more voxels to a sample, each is less certain."""
_HALF_MISMATCH = 0.004
_MOST_DOUBT = 25.0
_HALF_DOUBT_MISMATCH = 0.045


@dataclass(frozen=True)
class Settings:
    steps: int
    coarse_steps: int
    flat_slope: float
    deepening: float
    """How far a valley may deepen, over its depth in the scan."""

    @staticmethod
    def for_fineness(fineness: float) -> Settings:
        """`fineness` is how many output voxels the closest samples are apart."""
        return SLICES if fineness < 1.5 else DOUBLED if fineness < 2.5 else FAR_APART

    def steps_at(self, level: int) -> int:
        return self.coarse_steps if level else self.steps

    def edges(self, noise: float, level: int) -> EdgeSettings:
        flat_slope = float(np.hypot(self.flat_slope, _FLAT_SLOPE_PER_NOISE * noise))
        if level:
            return EdgeSettings(flat_slope, 0.75, 1.3, range(0, self.coarse_steps, 4))
        return EdgeSettings(flat_slope, 0.6, 0.87, (0, 2, 6, 12))


SLICES = Settings(12, 20, flat_slope=0.014, deepening=1.4)
DOUBLED = Settings(16, 20, flat_slope=0.03, deepening=1.4)
"""With no sharp axis to tell a smooth object from a blurred one, gentle slopes are not steepened into edges."""
FAR_APART = Settings(20, 32, flat_slope=0.007, deepening=0.1)
"""Slopes a voxel are gentler, an edge has farther to settle, and no sharp axis shows how deep a valley is."""


def uncertainty(first: Scan) -> float:
    """The size of what is too faint to be taken for an edge and steepened: noise, or what other scans dispute."""
    return first.noise if first.displacement else max(first.noise, first.mismatch)


def restored_share(first: Scan) -> float:
    """Of the first scan's residual, that goes back into the result.

    Scans that disagree are smoothed hard, to keep their conflict from showing as a weave. That also wipes out the first
    scan's texture, of which only the share that noise accounts for should go.
    """
    return 1 - (first.noise / doubted) ** 2 if (doubted := uncertainty(first)) > first.noise else 0.0


def doubt(scan: Scan) -> float:
    """Of a further scan. One that still differs from the first may fill in what that misses, but only faintly."""
    return _MOST_DOUBT * _saturating((scan.mismatch / _HALF_DOUBT_MISMATCH) ** 2)


def regularisation(scan: Scan, level: int, *, merged: bool, oblique: bool) -> float:
    """The prior's weight against a scan."""
    if merged:  # what series share is anatomy, however much it looks like noise
        thickness = min(scan.slice_spacing / scan.grid.spacing.min() / 4, 2)
        weight = _MERGED_REGULARISATION + _OBLIQUE_REGULARISATION * oblique
        weight += _MISMATCH_REGULARISATION * _saturating(scan.mismatch / _HALF_MISMATCH) * (1 if level else thickness)
    else:
        weight = _REGULARISATION + _NOISE_REGULARISATION * _saturating(scan.noise / _HALF_NOISE)
    return weight * _COARSE_SHARE**level


def _saturating(size: float) -> float:
    return size**2 / (1 + size**2)
