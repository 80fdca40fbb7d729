"""Within a series' slices: the band of frequencies that another series measured too, and the detail beyond it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..physics.oblique import ObliqueOperator
from ..physics.operator import Operator, as_tensor
from ..physics.scan import Scan
from ..runtime.transfers import constant
from ..volume.cosines import dct

SHARED_CUTOFF = 0.3
"""In cycles a slice spacing. Towards 0.5, slices blur and alias too much to say what lies across them."""
_OWN_CUTOFF = 0.45
_FINEST_DETAIL = 1 / 6
"""In slice spacings: a blur of this standard deviation takes out what is mostly noise."""


class SlicePlane:
    """Filters on an operator's samples, within their slices. They are matrix products, so any device runs them."""

    def __init__(self, scan: Scan, operator: Operator) -> None:
        if isinstance(operator, ObliqueOperator):
            self._axis, steps = 2, operator.column_steps
        else:
            self._axis, steps = scan.slice_axis, np.delete(scan.grid.index_to_lps[:3, :3], scan.slice_axis, 1)
        sizes, self._device = np.delete(operator.samples.shape, self._axis), operator.samples.device
        self._rows, self._columns = (constant(_cosines(size), self._device) for size in sizes)
        down, across = (
            np.arange(size)[:, None] / (2 * size) * dual
            for size, dual in zip(sizes, np.linalg.pinv(steps), strict=True)
        )
        self._frequencies = np.stack([down[:, None] + across, down[:, None] - across])
        """[2, row, column, 3], in cycles a mm in LPS. A product of cosines is two waves, one along each diagonal."""

    def seen_by(self, other: Scan, cutoff: float = SHARED_CUTOFF) -> np.ndarray:
        """[row, column]: from 1, for what lies along the other series' slices, to 0 for fine detail across them."""
        width = other.slice_spacing * max(other.slice_profile.relative_thickness, 1)
        return np.mean(1 / (1 + (self._frequencies @ other.normal * width / cutoff) ** 6), axis=0)

    def gaussian(self, sigma: float) -> np.ndarray:
        """[row, column]: the gains of a blur with a standard deviation of `sigma` mm."""
        return np.exp(-np.minimum(2 * (np.pi * sigma) ** 2 * np.square(self._frequencies).sum(axis=-1), 20)).mean(
            axis=0
        )

    def filter(self, gains: np.ndarray) -> BandFilter:
        return BandFilter(self._axis, self._rows, self._columns, as_tensor(gains, self._device))


class BandFilter:
    """Scales the cosine components of each slice. It is symmetric."""

    def __init__(self, axis: int, rows: Tensor, columns: Tensor, gains: Tensor) -> None:
        self._axis, self._rows, self._columns, self._gains = axis, rows, columns, gains

    def __call__(self, samples: Tensor) -> Tensor:
        components = self._rows @ (samples.movedim(self._axis, 0) @ self._columns.T)
        return ((self._rows.T @ components.mul_(self._gains)) @ self._columns).movedim(0, self._axis)


def squarest_partner(scan: Scan, scans: Sequence[Scan]) -> Scan | None:
    """The series whose slices cross this one's most nearly at right angles, if any does."""
    crossing = [other for other in scans if scan.crosses(other)]
    return min(crossing, key=lambda other: round(abs(other.normal @ scan.normal), 1), default=None)


def own_detail(scan: Scan, partner: Scan, operator: Operator, residual: Tensor, counted: Tensor) -> Tensor:
    """Sums of squares of the detail across the partner's slices: that a result misses, and that the scan shows."""
    plane, seen = SlicePlane(scan, operator), operator.weights > 0
    detail = plane.filter(
        (1 - plane.seen_by(partner, _OWN_CUTOFF)) * plane.gaussian(_FINEST_DETAIL * partner.slice_spacing)
    )
    # Where the samples end, their edge would pass for detail.
    inner = counted * (plane.filter(plane.gaussian(partner.slice_spacing))(seen.to(residual.dtype)) > 0.97)
    return torch.stack([(detail(values * seen) * inner).square().sum() for values in (residual, operator.samples)])


@lru_cache(64)
def _cosines(size: int) -> np.ndarray:
    """Orthonormal, with one component in each row."""
    rows = dct(np.eye(size)).T
    return np.ascontiguousarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)
