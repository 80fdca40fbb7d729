"""An offset and a slowly varying gain: what takes one scan's intensities to the first scan's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ..physics.scan import Scan
from ..volume.resample import resample

_POWERS = np.array([powers for powers in product(range(4), repeat=3) if sum(powers) <= 3])
BIAS_SPREAD = np.array([1.0, 1.0, *(0.2 / _POWERS[1:].sum(axis=1) ** 2)])
"""How large each term of `BiasField.terms` may plausibly be."""
_LEAST_GAIN = 0.02
_KNOTS = 16


@dataclass(frozen=True, eq=False)
class BiasField:
    """Corrected = offset + gain x value, where the gain is a cubic polynomial of the position."""

    low: np.ndarray
    high: np.ndarray
    """The corners, in LPS, of what was compared. Beyond them the gain stays as it is at their faces."""
    terms: np.ndarray
    """The offset, then the polynomial's coefficients."""

    @classmethod
    def neutral(cls, points_lps: np.ndarray) -> BiasField:
        return cls(points_lps.min(axis=0), points_lps.max(axis=0) + 1e-3, np.eye(1, len(BIAS_SPREAD), 1)[0])

    def gain(self, points_lps: np.ndarray) -> np.ndarray:
        return np.maximum(self._monomials(points_lps) @ self.terms[1:], _LEAST_GAIN)

    def slopes(self, points_lps: np.ndarray, corrected: np.ndarray) -> np.ndarray:
        """[n, terms]: how corrected values change with each term."""
        values = (corrected - self.terms[0]) / self.gain(points_lps)
        return np.column_stack([np.ones(len(values)), self._monomials(points_lps) * values[:, None]])

    def corrected(self, scan: Scan) -> Scan:
        grid = scan.grid
        knots = grid.with_spacing(grid.spacing * np.maximum(np.divide(grid.shape, _KNOTS), 1))
        gains = self.gain(knots.to_lps(np.indices(knots.shape).reshape(3, -1).T)).reshape(knots.shape)
        gain = float(self.gain((self.low + self.high)[None] / 2)[0])
        gains = resample(gains.astype(np.float32), knots, grid)
        if uneven := scan.acquisition.uneven:
            gains = gains.take(np.rint(uneven.positions).astype(int), uneven.axis, mode="clip")
        voxels = scan.voxels * gains + np.float32(self.terms[0])
        return replace(scan, voxels=voxels, noise=scan.noise * gain, gain=scan.gain * gain)

    def _monomials(self, points_lps: np.ndarray) -> np.ndarray:
        place = (2 * (points_lps.T.copy() - self.low[:, None]) / (self.high - self.low)[:, None] - 1).clip(-1, 1)
        powers = np.stack([np.ones_like(place), place, place * place, place * place * place])
        return (powers[_POWERS[:, 0], 0] * powers[_POWERS[:, 1], 1] * powers[_POWERS[:, 2], 2]).T
