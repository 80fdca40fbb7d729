"""How far each sample of a merge is believed: by series, slice, band and place.

A series errs in two ways. Noise, and motion that its slices' poses left, differ from slice to slice, so series and the
prior average them away. Contrast, shading and chemical shift are systematic: every slice repeats them, and the first
series defines what is right. They can only show in the band that the first measured too, so a further series loses
weight in that band alone, and keeps it for the detail that it alone measured.

Calibration has weighed the slices and measured each series' mismatch. Nothing here waits for the device.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from ..physics.operator import Operator
from ..physics.scan import Scan
from .bands import SlicePlane

_INTERPOLATION_ERROR = 0.008
"""As a share of the intensity range: the mismatch that aliasing and resampling leave between series that agree."""
_CONFLICT_TIMES, _LEAST_CONFLICT = 2.0, 0.04
"""A place's weight has fallen to 1/e where a series differs this many times more than usual, and by at least this."""
_PLACE_WIDTH = 0.5
"""In the first series' slice spacings: the standard deviation of the window in which a conflict is measured."""
_LEAST_WEIGHT = 1e-6

_LEAST_REGULARISATION = 0.02
_OBLIQUE_REGULARISATION = 0.1
"""An oblique scan's slices are resampled within their planes."""
_MISMATCH_REGULARISATION = 2.0
"""The most that it adds, for slices four pixels thick. With more voxels to a sample, each is less certain."""
_HALF_MISMATCH = 0.004
"""At which it adds half of that."""
_HALF_PER_GRAIN = 0.45
"""As a share of a series' measured noise.

Where the mismatch is much less, that grain is texture which the series share.
"""
_NOISE_SHARE, _HALF_NOISE = 0.45, 0.01
"""Smoothing does not remove a systematic mismatch. In its place, noise adds up to this share of that most."""
_DISPUTED_EDGE = 1.5
"""Times the systematic mismatch."""


def systematic_share(scan: Scan, first: Scan) -> float:
    """The share of the variance of a series' mismatch.

    That is what neither noise nor the first series' moving slices account for. Parallel series differ by what
    each one's slices passed over, which is the detail that merging them is for.
    """
    if first.displacement or not scan.is_crossed:
        return 0.0
    independent = scan.noise**2 + _INTERPOLATION_ERROR**2
    return 1 - independent / max(scan.mismatch**2, independent)


def faintest_edge(first: Scan) -> float:
    """The size of what is too faint to be taken for an edge and steepened: noise, or what other series dispute."""
    return max(first.noise, _DISPUTED_EDGE * systematic_share(first, first) * first.mismatch)


def believed_undershoot(first: Scan, undershoot: float) -> float:
    """Where series disagree, a thin valley or ridge may be one slice's own brightness, and no blur to be undone."""
    return undershoot * (1 - systematic_share(first, first))


def merged_regularisation(scan: Scan, first: Scan, *, coarse: bool, oblique: bool) -> float:
    """The prior's weight against a series."""
    thickness = 1 if coarse else min(scan.slice_spacing / scan.grid.spacing.min() / 4, 2)
    half = max(_HALF_MISMATCH, _HALF_PER_GRAIN * scan.noise)
    sizes = _saturating(scan.mismatch, half), _NOISE_SHARE * _saturating(scan.noise, _HALF_NOISE)
    size = float(np.interp(systematic_share(scan, first), (0, 1), sizes))
    return _LEAST_REGULARISATION + _OBLIQUE_REGULARISATION * oblique + _MISMATCH_REGULARISATION * thickness * size


def _saturating(size: float, half: float) -> float:
    return size**2 / (size**2 + half**2)


def start_for_weighing(first: Operator) -> Tensor:
    """Without a coarser level. Interpolation alone is blurred, and every edge would look like a conflict with it."""
    estimate = first.first_estimate()
    for _ in range(2):
        estimate += first.interpolate(first.residual(estimate) * first.weights)
    return estimate


def weigh(scans: Mapping[int, Scan], operators: Mapping[int, Operator], estimate: Tensor) -> None:
    """Give the further series' operators their weights by band and by place.

    Both mappings are by the scans' numbers, and `estimate` agrees with the first scan.
    """
    first = scans[0]
    for number, operator in operators.items():
        if not number:
            continue
        scan, plane = scans[number], SlicePlane(scans[number], operator)
        shared = plane.seen_by(first)
        if systematic := systematic_share(scan, first):
            operator.weigh_bands = plane.filter(1 - systematic * shared)
        # Where a jaw moved, a face was erased or contrast arrived, the series' own detail does not belong either.
        conflict = plane.filter(shared)(operator.residual(estimate) * (operator.weights > 0.1))
        limit = max(_CONFLICT_TIMES * scan.mismatch, _LEAST_CONFLICT)
        nearby = plane.filter(plane.gaussian(_PLACE_WIDTH * first.slice_spacing) / limit**2)(conflict.square())
        operator.weights = operator.weights * nearby.clamp(0, -np.log(_LEAST_WEIGHT)).neg_().exp_()
