"""Where two scans measure the same thing.

Along the line where two slices cross, each is sharp in the direction in which the other is thick. Blur each with the
other's slice profile and the two must be equal, with no interpolation between slices and so no aliasing. That one
equation gives the motion, the gain, the profiles and the faulty slices, before anything is reconstructed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from ..physics.profile import Profile, profile_matrix
from ..physics.scan import Scan
from .region import Region, is_within

_LEAST_SINE = 0.35
"""Slices that meet at a smaller angle than this (20 degrees) count as parallel."""
_RUN_THICKNESSES = 1.3
"""How far a run reaches on either side of a crossing."""
_MOST_TAPS = 33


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
    """Of the taps from the other scan's slice centre, in taps."""
    ratio: float
    """The other scan's slice spacing, in taps."""

    def weights(self, profile: Profile) -> np.ndarray:
        return _tap_weights(round(-self.offsets[0], 6), len(self.offsets), round(self.ratio, 6), profile)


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
    """Of the angle between the slices."""

    @property
    def is_crossing(self) -> bool:
        """False for scans that are about parallel, which can be compared only by interpolating between slices."""
        return self.sine > _LEAST_SINE

    def blurred(self, scans: list[Scan]) -> tuple[np.ndarray, np.ndarray]:
        """[2, crossing]: each scan seen through the other's profile; and [2, crossing, 3], its gradient."""
        others = (scans[index] for index in self.pair[::-1])
        weights = [run.weights(s.slice_profile) for run, s in zip(self.runs, others, strict=True)]
        pairs = list(zip(self.runs, weights, strict=True))
        return np.stack([run.values @ w for run, w in pairs]), np.stack([w @ run.gradients for run, w in pairs])


def spline_coefficients(scan: Scan) -> np.ndarray:
    return ndimage.spline_filter(scan.voxels, output=np.float32, mode="reflect")


def are_crossing(first: Scan, second: Scan) -> bool:
    return _sine(first, second) > _LEAST_SINE


def find_crossings(
    pair: tuple[int, int], scans: list[Scan], splines: list[np.ndarray], region: Region, voxel: float, count: int
) -> Crossings:
    """Up to `count` crossings within the region. `voxel` is the output's spacing in mm."""
    first, second = both = [scans[index] for index in pair]
    sine, points = _sine(first, second), region.draw(4 * count)
    along = np.linalg.svd([first.normal, second.normal])[2][2]  # within both slices
    apart = max(first.slice_spacing, second.slice_spacing, 3 * voxel)
    slices = [scan.slice_at(points).repeat(2) for scan in both]
    points = (points[:, None] + np.outer([-0.5, 0.5], apart * along)).reshape(-1, 3)
    if sine > _LEAST_SINE:
        points = on_slices(points, both, slices)
    else:
        points = on_slices(points, both[1:], slices[1:])
        slices[0] = first.slice_at(points)
    lines = [_line(first, second, sine, voxel), _line(second, first, sine, voxel)]
    usable = region.contains(points)
    for index, scan, numbers, (direction, _, ratio) in zip(pair, both, slices, lines, strict=True):
        usable &= region.marked_in(index, scan.motion, points)
        for end in (-1, 1) if sine > _LEAST_SINE else (-0.49, 0.49):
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


def blurred_across(scan: Scan, other: Scan) -> np.ndarray:
    """The voxels, blurred within their slices by the profile of the other's slices, which cross them."""
    pixel = float(np.delete(scan.grid.spacing, scan.slice_axis).min())
    step, offsets, ratio = _line(scan, other, _sine(scan, other), pixel)
    weights = _tap_weights(round(-offsets[0], 6), len(offsets), round(ratio, 6), other.slice_profile)
    taps = np.outer(offsets, np.linalg.solve(scan.grid.index_to_lps[:3, :3], step)).round(2)
    taps[:, scan.slice_axis] = 0
    reach = np.ceil(np.abs(taps).max(axis=0)).astype(int)
    k, j, i = ((1 - np.abs(np.arange(-r, r + 1) - at[:, None])).clip(0) for r, at in zip(reach, taps.T, strict=True))
    kernel = np.einsum("t,tk,tj,ti->kji", weights, k, j, i)
    return ndimage.correlate(scan.voxels, np.where(np.abs(kernel) > 1e-4, kernel, 0), mode="reflect")


def _sine(first: Scan, second: Scan) -> float:
    return float(np.linalg.norm(np.cross(first.normal, second.normal)))


def _line(scan: Scan, other: Scan, sine: float, voxel: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The step between taps in LPS, their offsets, and the other scan's slice spacing in taps."""
    direction = other.normal
    if sine > _LEAST_SINE and abs(np.log(scan.slice_spacing / other.slice_spacing)) < np.log(1.5):
        # At any angle, a slice blurred within its plane by about its own thickness has a round blur, as has the other.
        direction = (direction - (direction @ scan.normal) * scan.normal) / sine
    reach = _RUN_THICKNESSES * other.slice_spacing * max(other.slice_profile.fill, 1.0)
    step = max(voxel, 2 * reach / _MOST_TAPS)
    ratio = other.slice_spacing / step
    # Taps sit where output voxels would, so that an estimated profile means the same in the fit.
    phase = (ratio - 1) / 2 % 1
    half = int(np.ceil(reach / step))
    return step * direction, np.arange(-half, half + 1 + (phase > 0.25)) - phase, ratio


def _runs(
    scan: Scan,
    spline: np.ndarray,
    points: np.ndarray,
    slices: np.ndarray,
    step: np.ndarray,
    offsets: np.ndarray,
    ratio: float,
) -> Runs:
    to_index = np.linalg.inv(scan.grid.index_to_lps)[:3, :3]
    indices = scan.to_index(points, slices).T[..., None] + (to_index @ step)[:, None, None] * offsets
    values = ndimage.map_coordinates(spline, indices, prefilter=False, mode="reflect")
    last = np.subtract(scan.grid.shape, 1)
    nearest = np.rint(indices).astype(int).clip(0, last[:, None, None])
    flat = np.ravel_multi_index(tuple(nearest), scan.grid.shape)
    strides = np.array(spline.strides) // spline.itemsize
    slopes = [
        spline.take(flat + stride * (index < end)) - spline.take(flat - stride * (index > 0))
        for stride, index, end in zip(strides, nearest, last, strict=True)
    ]
    return Runs(values, np.stack(slopes, axis=-1) @ (to_index / 2), slices, offsets, ratio)
