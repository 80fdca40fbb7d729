"""How hard the solver works and smooths. docs/how-it-works.md says how these numbers were found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from ..physics.scan import Scan
from .edge_prior import EdgeSettings
from .error_model import merged_regularisation

_FLAT_SLOPE_PER_NOISE = 0.7
_REGULARISATION = 0.015
_NOISE_REGULARISATION = 0.36
"""The most that noise adds. More would remove more noise, and small faint lesions with it."""
_HALF_NOISE = 0.013
_MERGED_STEPS = 0.625
_COARSE_SHARE = 0.07
"""As a share of the regularisation of the next finer level."""


@dataclass(frozen=True)
class Settings:
    steps: int
    coarse_steps: int
    flat_slope: float
    undershoot: float
    """How far a valley may deepen, over its depth in the scan."""

    @staticmethod
    def for_fineness(fineness: float) -> Settings:
        """`fineness` is how many output voxels the closest samples are apart."""
        table = np.array([astuple(each) for each in (SLICES, DOUBLED, FAR_APART)])
        steps, coarse_steps, *others = (float(np.interp(fineness, (1, 2, 4), column)) for column in table.T)
        return Settings(round(steps), round(coarse_steps), *others)

    def for_scans(self, scans: Sequence[Scan]) -> Settings:
        """Series that cross leave an edge less far to move. If slices moved, later steps fit their poses' errors."""
        if not any(scans[0].crosses(other) for other in scans[1:]):
            return self
        steps = round(_MERGED_STEPS * self.steps) if scans[0].displacement else self.steps
        return replace(self, steps=steps, coarse_steps=round(_MERGED_STEPS * self.coarse_steps))

    def steps_at(self, level: int) -> int:
        return self.coarse_steps if level else self.steps

    def edges(self, noise: float, level: int) -> EdgeSettings:
        flat_slope = float(np.hypot(self.flat_slope, _FLAT_SLOPE_PER_NOISE * noise))
        if level:
            return EdgeSettings(flat_slope, 0.75, 1.3, range(0, self.coarse_steps, 4))
        return EdgeSettings(flat_slope, 0.6, 0.87, (0, 2, 6, 12))


SLICES = Settings(12, 20, flat_slope=0.014, undershoot=1.4)
DOUBLED = Settings(16, 20, flat_slope=0.03, undershoot=1.4)
"""With no sharp axis to tell a smooth object from a blurred one, gentle slopes are not steepened into edges."""
FAR_APART = Settings(20, 32, flat_slope=0.007, undershoot=0.1)
"""Slopes a voxel are gentler, an edge has farther to settle, and no sharp axis shows how deep a valley is."""


def regularisation(scan: Scan, first: Scan, level: int, *, merged: bool, oblique: bool) -> float:
    """The prior's weight against a scan."""
    if merged:
        weight = merged_regularisation(scan, first, coarse=level > 0, oblique=oblique)
    else:
        weight = _REGULARISATION + _NOISE_REGULARISATION * _saturating(scan.noise / _HALF_NOISE)
    return weight * _COARSE_SHARE**level


def _saturating(size: float) -> float:
    return size**2 / (1 + size**2)
