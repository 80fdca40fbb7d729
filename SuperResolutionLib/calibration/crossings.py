"""Where two scans measure the same thing.

Along the line where two slices cross, each is sharp in the direction in which the other is thick. Blur each with the
other's slice profile and the two must be equal, with no interpolation between slices and so no aliasing. That one
equation gives the motion, the gain, the profiles and the faulty slices, before anything is reconstructed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ..physics.operator import as_tensor
from ..physics.profile import Profile, profile_matrix
from ..physics.scan import LEAST_CROSSING_SINE, Scan
from ..physics.splines import cubic_at, cubic_coefficients
from .region import Region, is_within

_RUN_THICKNESSES = 1.3
"""How far a run reaches on either side of a crossing."""
_MOST_TAPS = 33
_PARTNERS = 3
_NEW_DIRECTION = 0.7
"""The sine of an angle to all partners so far, beyond which a scan is worth one more."""


@dataclass(frozen=True, eq=False)
class Runs:
    """One scan's values along short lines through the crossings, across the other scan's slices."""

    values: np.ndarray
    """[crossing, tap]."""
    gradients: np.ndarray
    """[crossing, tap, 3], per mm in LPS; approximate."""
    slices: np.ndarray
    """The slice of each crossing."""
    offsets: np.ndarray
    """The offsets of the taps from the other scan's slice centre, in taps."""
    ratio: float
    """The other scan's slice spacing, in taps."""

    def weights(self, profile: Profile) -> np.ndarray:
        return _tap_weights(*self._taps, profile)

    @cached_property
    def _taps(self) -> tuple[float, int, float]:
        return round(-float(self.offsets[0]), 6), len(self.offsets), round(self.ratio, 6)


@lru_cache(4096)
def _tap_weights(centre: float, count: int, ratio: float, profile: Profile) -> np.ndarray:
    return profile_matrix(np.array([centre]), count, ratio, profile)[0]


@dataclass(frozen=True, eq=False)
class Crossings:
    pair: tuple[int, int]
    points: np.ndarray
    """[crossing, 3] in LPS. They come in twins, a slice spacing apart on one line."""
    runs: tuple[Runs, Runs]
    sine: float
    """The sine of the angle between the slices."""

    @property
    def is_crossing(self) -> bool:
        """False for scans that are about parallel, which can be compared only by interpolating between slices."""
        return self.sine > LEAST_CROSSING_SINE

    def blurred(self, scans: list[Scan]) -> tuple[np.ndarray, np.ndarray]:
        """[2, crossing]: each scan seen through the other's profile; and [2, crossing, 3], its gradient."""
        others = (scans[index] for index in self.pair[::-1])
        weights = [run.weights(s.slice_profile) for run, s in zip(self.runs, others, strict=True)]
        pairs = list(zip(self.runs, weights, strict=True))
        return np.stack([run.values @ w for run, w in pairs]), np.stack([w @ run.gradients for run, w in pairs])


def spline_coefficients(scan: Scan, device: torch.device) -> Tensor:
    """The spline coefficients of the cubic B-spline through the voxels, mirrored at their edges."""
    return cubic_coefficients(as_tensor(scan.voxels, device))


def partners(scans: Sequence[Scan]) -> list[tuple[int, int]]:
    """The pairs to compare: the first scan with each other, in order, and then each with a few that cross it.

    All pairs would take time in the square of the scans' number.
    """
    sines = np.array([[first.sine_to(second) for second in scans] for first in scans]).round(2)
    paired = np.zeros(sines.shape, bool)
    paired[0, 1:] = paired[1:, 0] = True
    for number, own in enumerate(sines):
        crossing = own > LEAST_CROSSING_SINE
        while (free := crossing & ~paired[number]).any():
            met = crossing & paired[number]
            novelty = sines[met].min(axis=0, initial=1)
            if met.sum() >= _PARTNERS and novelty[free].max() < _NEW_DIRECTION:
                break
            best = np.where(free, own + novelty - 0.5 * paired.sum(axis=0) / paired.sum(axis=0).max(), -np.inf).argmax()
            paired[number, best] = paired[best, number] = True
    return [(a, b) for a, b in np.argwhere(np.triu(paired)).tolist()]


def find_crossings(
    pair: tuple[int, int], scans: list[Scan], splines: list[Tensor], region: Region, voxel: float, count: int
) -> Crossings:
    """Up to `count` crossings within the region. `voxel` is the output's spacing in mm."""
    first, second = both = [scans[index] for index in pair]
    sine, points = first.sine_to(second), region.draw(4 * count)
    along = np.linalg.svd([first.normal, second.normal])[2][2]  # within both slices
    apart = max(first.slice_spacing, second.slice_spacing, 3 * voxel)
    slices = [scan.slice_at(points).repeat(2) for scan in both]
    points = (points[:, None] + np.outer([-0.5, 0.5], apart * along)).reshape(-1, 3)
    if sine > LEAST_CROSSING_SINE:
        points = on_slices(points, both, slices)
    else:
        points = on_slices(points, both[1:], slices[1:])
        slices[0] = first.slice_at(points)
    lines = [_line(first, second, sine, voxel), _line(second, first, sine, voxel)]
    usable = region.contains(points)
    for index, scan, numbers, (direction, _, ratio) in zip(pair, both, slices, lines, strict=True):
        usable &= region.marked_in(index, scan.motion, points)
        for end in (-1, 1) if sine > LEAST_CROSSING_SINE else (-0.49, 0.49):
            usable &= is_within(scan.grid, scan.to_index(points + end * ratio * direction, numbers))
    kept = np.flatnonzero(usable.reshape(-1, 2).all(axis=1).repeat(2))[: count // 2 * 2]
    a, b = (
        _runs(scans[index], splines[index], points[kept], numbers[kept], *line)
        for index, numbers, line in zip(pair, slices, lines, strict=True)
    )
    return Crossings(pair, points[kept], (a, b), sine)


def on_slices(points: np.ndarray, scans: Sequence[Scan], slices: Sequence[np.ndarray]) -> np.ndarray:
    """Each point moved, by about the shortest way, onto a given slice of every scan."""
    steps = np.linalg.pinv([np.linalg.inv(scan.grid.index_to_lps)[scan.slice_axis, :3] for scan in scans]).T
    for _ in range(3 if any(scan.displacement for scan in scans) else 1):
        misses = [n - scan.to_index(points, n)[:, scan.slice_axis] for scan, n in zip(scans, slices, strict=True)]
        points = points + np.column_stack(misses) @ steps
    return points


def kernel_across(scan: Scan, other: Scan) -> np.ndarray:
    """[row, column]: within the scan's slices, the profile of the other's slices, which cross them."""
    pixel = float(np.delete(scan.grid.spacing, scan.slice_axis).min())
    step, offsets, ratio = _line(scan, other, scan.sine_to(other), pixel)
    weights = _tap_weights(round(-offsets[0], 6), len(offsets), round(ratio, 6), other.slice_profile)
    taps = np.outer(np.delete(np.linalg.solve(scan.grid.index_to_lps[:3, :3], step), scan.slice_axis), offsets).round(2)
    reach = np.ceil(np.abs(taps).max(axis=1)).astype(int)
    rows, columns = (
        (1 - np.abs(np.arange(-r, r + 1) - at[:, None])).clip(0) for r, at in zip(reach, taps, strict=True)
    )
    return (rows.T * weights) @ columns


def _line(scan: Scan, other: Scan, sine: float, voxel: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The step between taps in LPS, their offsets, and the other scan's slice spacing in taps."""
    direction = other.normal
    if sine > LEAST_CROSSING_SINE and abs(np.log(scan.slice_spacing / other.slice_spacing)) < np.log(1.5):
        # At any angle, a slice blurred within its plane by about its own thickness has a round blur, as has the other.
        direction = (direction - (direction @ scan.normal) * scan.normal) / sine
    reach = _RUN_THICKNESSES * other.slice_spacing * max(other.slice_profile.relative_thickness, 1.0)
    step = max(voxel, 2 * reach / _MOST_TAPS)
    ratio = other.slice_spacing / step
    # Taps sit where output voxels would, so that an estimated profile means the same in the fit.
    phase = (ratio - 1) / 2 % 1
    half = int(np.ceil(reach / step))
    return step * direction, np.arange(-half, half + 1 + (phase > 0.25)) - phase, ratio


def _runs(
    scan: Scan,
    spline: Tensor,
    points: np.ndarray,
    slices: np.ndarray,
    step: np.ndarray,
    offsets: np.ndarray,
    ratio: float,
) -> Runs:
    to_index = np.linalg.inv(scan.grid.index_to_lps)[:3, :3]
    indices = scan.to_index(points, slices).T[..., None] + (to_index @ step)[:, None, None] * offsets
    found = (
        cubic_at(spline, as_tensor(indices.reshape(3, -1), spline.device)).cpu().numpy().reshape(4, *indices.shape[1:])
    )
    return Runs(found[0], np.moveaxis(found[1:], 0, -1) @ to_index.astype(np.float32), slices, offsets, ratio)
