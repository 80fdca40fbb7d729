"""What a slice's two neighbours say about its shift and its gain.

Anatomy differs from slice to slice too, but patch by patch: a vertebra goes one way, and the skin stays. Motion and
gain take the whole slice. So each slice is measured in patches, and whatever the patches dispute counts as error, with
the pattern along the stack that it has. That is why a spine, ribs or a screw, however periodic, are no evidence.
"""

from __future__ import annotations

import numpy as np

from ...physics.scan import Scan
from ...volume.grid import as_box
from ...volume.matrices import box_matrix
from .prior import Evidence, SlicePrior, alternation, believed
from .view import shifted

_LEAST_SLICES, _MOST_SLICES = 6, 200
"""More than that are not acquired one by one."""
_WIDEST = 512
_READ_VOXELS = 2**24
_LEAST_PIXELS, _MOST_PIXELS = 16, 96
"""Along a side of the reduced slices."""
_PIXELS_PER_SPACING = 3.0
_PATCHES, _PATCH_PIXELS = 8, 4
_QUIET = 0.002
"""As a share of the intensity range. A patch that its neighbours predict better than this counts no more for it."""
_SHARED_ERRORS = 2.0
"""Adjacent patches err alike, so the true variance is this many times what their scatter shows."""
_PATCH_WANDER, _SLICE_WANDER = 0.1, 0.02
"""In slice spacings: how far anatomy seems to shift in one patch, and in a whole slice."""
_PATCH_FLICKER, _SLICE_FLICKER = 0.01, 0.003
"""The same for its gain."""
_MIMICRY = 0.6
"""The share of what no shift or gain explains that can pass for one, in all patches alike."""
_BENDING, _BEND_SLICES = 2.0, 1.5
"""Anatomy that bends mimics the same in several slices running: so many times the variance, over so many slices."""
_REWEIGHTINGS = 3
_ROUNDS = 6
_SETTLED_SHIFT, _SETTLED_GAIN = 0.005, 0.0005
"""In reduced pixels, and of the logarithm."""


def shifts_and_gains(scan: Scan, prior: SlicePrior, black: float) -> tuple[np.ndarray, np.ndarray]:
    """[slice, 2]: the shifts in mm, along the other two axes, that put the slices back; and their gains' logarithms."""
    count = scan.voxels.shape[scan.slice_axis]
    shifts, gains = np.zeros((count, 2)), np.zeros((count, 1))
    is_enough = _LEAST_SLICES <= count <= _MOST_SLICES
    is_enough &= np.delete(scan.voxels.shape, scan.slice_axis).min() >= _LEAST_PIXELS
    if not is_enough or not (prior.shift.odds or prior.gain.odds):
        return shifts, gains[:, 0]

    given, pixel = _reduced(scan)
    given -= np.float32(black)
    positions = scan.acquisition.positions(scan.slice_axis)
    design, slices = _second_differences(positions), given
    gaps = np.sqrt(np.diff(positions)[:-1] * np.diff(positions)[1:]) * scan.slice_spacing
    for _ in range(_ROUNDS):
        patches, before = _Patches(slices, design, pixel), (shifts, gains)
        if prior.shift.odds:
            shifts = believed(patches.shifts(shifts, _PATCH_WANDER * gaps, _SLICE_WANDER * gaps), prior.shift)
        if prior.gain.odds:
            gains = believed(patches.gains(gains), prior.gain)
        if np.abs((shifts - before[0]) / pixel).max() < _SETTLED_SHIFT and np.ptp(gains - before[1]) < _SETTLED_GAIN:
            break
        slices = shifted(given, shifts / pixel) * np.exp(-gains[..., None]).astype(np.float32)
    return shifts, gains[:, 0]


def _reduced(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """[slice, row, column]: the middle of every slice, blurred and with fewer pixels; and their size in mm."""
    axis, shape = scan.slice_axis, np.array(scan.voxels.shape)
    starts = np.where(np.arange(3) == axis, 0, np.maximum(shape - _WIDEST, 0) // 2)
    stops = shape - starts
    sizes = np.delete(stops - starts, axis)
    extents = sizes * np.delete(scan.grid.spacing, axis)
    counts = np.rint(extents * _PIXELS_PER_SPACING / scan.slice_spacing).clip(_LEAST_PIXELS, _MOST_PIXELS)
    counts = np.minimum(counts, sizes).astype(int)
    rows, columns = map(_reduction, counts, sizes)
    parts, step = [], max(_READ_VOXELS // int(sizes.prod()), 1)
    for first in range(0, shape[axis], step):
        starts[axis], stops[axis] = first, min(first + step, shape[axis])
        slices = np.ascontiguousarray(np.moveaxis(np.asarray(scan.voxels[as_box(starts, stops)]), axis, 0))
        parts.append(rows @ slices @ columns.T)
    return np.concatenate(parts), extents / counts


def _reduction(count: int, size: int) -> np.ndarray:
    """[count, size]: a Gaussian as wide as a reduced pixel."""
    distance = np.abs((np.arange(size) + 0.5) * count / size - 0.5 - np.arange(count)[:, None])
    weights = np.exp(-0.5 * np.minimum(distance, 4) ** 2) - np.exp(-8)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _second_differences(positions: np.ndarray) -> np.ndarray:
    """[slice - 2, slice]: each inner slice less what its neighbours give there. Oblique anatomy drops out."""
    gaps, identity = np.diff(positions)[:, None], np.eye(len(positions))
    share = gaps[1:] / (gaps[:-1] + gaps[1:])
    return identity[1:-1] - share * identity[:-2] - (1 - share) * identity[2:]


class _Patches:
    """Each inner slice against its neighbours, as sums over patches: [slice - 2, patch]."""

    def __init__(self, slices: np.ndarray, design: np.ndarray, pixel: np.ndarray) -> None:
        self._design = design
        difference = np.tensordot(design.astype(np.float32), slices, 1)
        middle = slices[1:-1] - difference / 2
        self._slopes, disputed = (_slopes(each, pixel) for each in (middle, difference / 2))
        self._difference, self._level = difference[:, 1:-1, 1:-1], middle[:, 1:-1, 1:-1]
        self._windows = [_windows(size) for size in self._level.shape[1:]]
        shared, apart = (self._means(each[0] ** 2 + each[1] ** 2) for each in (self._slopes, disputed))
        # Edges that do not go on into the neighbours, such as those of noise, say nothing about a shift.
        self._persistence = (1 - apart / (shared + 1e-12)).clip(0) ** 2

    def shifts(self, undone: np.ndarray, patch_wander: np.ndarray, slice_wander: np.ndarray) -> Evidence:
        return self._evidence(self._slopes, self._persistence, undone, patch_wander, slice_wander)

    def gains(self, undone: np.ndarray) -> Evidence:
        ones = np.ones(len(self._design))
        return self._evidence([self._level], 1.0, undone, _PATCH_FLICKER * ones, _SLICE_FLICKER * ones)

    def _evidence(
        self,
        slopes: list[np.ndarray],
        worth: np.ndarray | float,
        undone: np.ndarray,
        own: np.ndarray,
        common: np.ndarray,
    ) -> Evidence:
        """Weighted least squares for each slice, with the sandwich covariance of columns of patches along the stack.

        `undone` is what the slices have been corrected by so far. Whatever the patches' scatter, anatomy may mimic
        `own` in one patch and `common` in all.
        """
        products = np.stack([np.stack([self._means(a * b) for a in slopes], -1) for b in slopes], -1)
        pulls = np.stack([self._means(slope * self._difference) for slope in slopes], -1)[..., None]
        floor = _QUIET**2 + np.einsum("spqq->sp", products) * own[:, None] ** 2
        energy, found = self._means(self._difference**2), np.zeros((len(own), len(slopes), 1))
        for _ in range(_REWEIGHTINGS):  # a patch counts by how well the slice's own solution explains it
            left = (energy - (found[:, None] * (2 * pulls - products @ found[:, None])).sum(axis=(2, 3))).clip(0)
            weights = (worth / (left + floor))[..., None, None]
            normals, scores = weights * products, weights * pulls
            # A slice with nothing in it is as if measured once, to within a hundred times `own`.
            inverse = np.linalg.inv(normals.sum(axis=1) + np.eye(len(slopes)) / (100 * own[:, None, None]) ** 2)
            found = inverse @ scores.sum(axis=1)
        influence = (inverse[:, None] @ (scores - normals @ found[:, None]))[..., 0].transpose(2, 0, 1)
        scatter = influence @ influence.transpose(0, 2, 1)
        leverage = own * np.sqrt(np.square(inverse[:, None] @ normals).sum(axis=(1, 3))).T
        identity = np.eye(len(own))
        covariance = _SHARED_ERRORS * scatter * (1 + identity)
        covariance += leverage[:, :, None] * leverage[:, None] * (identity + alternation(len(own)) / 4)
        unexplained = np.einsum("sqq->qs", inverse) * np.sum(worth * left / (left + floor), axis=1).clip(1)
        mimicked = np.sqrt(common**2 + _MIMICRY**2 * unexplained)
        numbers = np.arange(len(own))
        bends = np.exp(-0.5 * ((numbers - numbers[:, None]) / _BEND_SLICES) ** 2)
        covariance += mimicked[:, :, None] * mimicked[:, None] * (identity + _BENDING * bends)
        return Evidence(self._design, (found[..., 0] + self._design @ undone).T, covariance)

    def _means(self, values: np.ndarray) -> np.ndarray:
        return (self._windows[0] @ values @ self._windows[1].T).reshape(len(values), -1).astype(float)


def _slopes(slices: np.ndarray, pixel: np.ndarray) -> list[np.ndarray]:
    """Per mm along the rows and the columns, without the outermost pixels."""
    down, across = slices[:, 2:, 1:-1] - slices[:, :-2, 1:-1], slices[:, 1:-1, 2:] - slices[:, 1:-1, :-2]
    return [down / np.float32(2 * pixel[0]), across / np.float32(2 * pixel[1])]


def _windows(size: int) -> np.ndarray:
    count = min(_PATCHES, size // _PATCH_PIXELS)
    return box_matrix((np.arange(count) + 0.5) * size / count - 0.5, size, size / count).astype(np.float32)
