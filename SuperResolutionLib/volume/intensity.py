"""From a scanner's units, padding and missing values to clean numbers near 0..1, and back."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import DTypeLike

from ..errors import SuperResolutionError
from .grid import Box
from .volume import Volume, to_voxel_type

_READING = threading.RLock()  # tiles are solved on several threads, and a file's reader serves one
_SAMPLE_EDGE = 128
_LEAST_SATURATED = 20
_NO_VALUE = 1e37
"""Programs mark a missing value with NaN, with infinity, or with the largest number that float32 holds."""
_FARTHEST_SPANS = 1e6
"""A value farther than this from the bulk is such a mark too; no anatomy could be computed beside it."""


@dataclass(frozen=True)
class IntensityScale:
    offset: float
    span: float
    """`offset` becomes 0 and `offset + span` becomes 1."""
    lowest: float
    highest: float
    """The extremes of the sampled anatomy, in the scanner's units."""
    padding: float | None = None
    """The value that a CT scanner wrote outside its field of view."""
    air: float = 0.0
    """What stands in for padding during the computation, in the scanner's units."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """What no value may pass, in the scanner's units: where the scan saturates, and zero if none is negative."""

    @classmethod
    def measure(cls, volume: Volume) -> IntensityScale:
        """From an even sample of the voxels."""
        sample = _even_sample(volume.acquired)
        values = sample[np.abs(sample) < _NO_VALUE]
        if not values.size:
            raise SuperResolutionError(f"{volume.name} holds no finite values")
        padding, air = None, 0.0
        if _is_padded(sample, values):
            padding = float(values.min())
            padded = sample == padding
            values = values[values > padding]
            rim = sample[scipy.ndimage.binary_dilation(padded) & ~padded & (np.abs(sample) < _NO_VALUE)]
            rim = rim if rim.size else values
            air = background_of(rim, np.ptp(values))
        lowest, highest = float(values.min()), float(values.max())
        low, high = (float(value) for value in np.quantile(values, [0.001, 0.999]))
        if high == low:  # a small object in an empty volume
            low, high = lowest, highest
        scale = cls(low, high - low or 1.0, lowest, highest, padding, air)
        present = values[~scale._is_missing(values)]
        lowest, highest = float(present.min()), float(present.max())
        floor = lowest if _saturates(present, lowest) else 0.0 if lowest >= 0 else -np.inf
        limits = floor, highest if _saturates(present, highest) else np.inf
        return replace(scale, lowest=lowest, highest=highest, limits=limits)

    def normalise(self, voxels: np.ndarray) -> np.ndarray:
        """float32, with padding as air and each missing value as its nearest neighbour."""
        clean = np.empty(voxels.shape, np.float32)
        exact = np.result_type(voxels.dtype, np.float32)  # wide types lose their offset before they lose digits
        with np.errstate(over="ignore"):
            np.subtract(voxels, self.offset, out=clean, dtype=exact, casting="same_kind")
            if self.padding is not None:
                clean[voxels == self.padding] = self.air - self.offset
            clean /= self.span
        if voxels.dtype.kind == "f" and (missing := self._is_missing(voxels)).any():
            if missing.all():
                return np.zeros_like(clean)
            nearest = scipy.ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
            clean[missing] = clean[tuple(index[missing] for index in nearest)]
        return clean

    def is_blank(self, voxels: np.ndarray) -> np.ndarray:
        """Which voxels, in the scanner's units, show no anatomy: padding and missing values."""
        blank = self._is_missing(voxels) if voxels.dtype.kind == "f" else np.zeros(voxels.shape, bool)
        return blank if self.padding is None else blank | (voxels == self.padding)

    def _is_missing(self, voxels: np.ndarray) -> np.ndarray:
        return ~(np.abs(voxels) < np.float64(min(abs(self.offset) + _FARTHEST_SPANS * self.span, _NO_VALUE)))

    def restore(self, normalised: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Back in the scanner's units and voxel type. `normalised` is used as scratch space."""
        values = normalised.astype(np.result_type(dtype, np.float32), copy=False)
        values *= self.span
        values += self.offset
        return to_voxel_type(values, dtype)


UNIT_SCALE = IntensityScale(0.0, 1.0, 0.0, 1.0, limits=(0.0, np.inf))
"""For voxels that are normalised already."""


@dataclass(frozen=True, eq=False)
class NormalisedView:
    """Voxels that are read and normalised a box at a time."""

    source: Any
    scale: IntensityScale
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.shape)

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.scale.normalise(self.read(box))

    def read(self, box: Box) -> np.ndarray:
        """In the scanner's units."""
        with _READING:
            return np.asarray(self.source[box])


def _even_sample(voxels: Any) -> np.ndarray:
    """At most 128 samples an axis, read a slice at a time so that a volume on disk stays there."""
    depth, height, width = voxels.shape
    k_step, j_step, i_step = (-(-size // _SAMPLE_EDGE) for size in voxels.shape)
    planes = (np.asarray(voxels[k : k + 1, 0:height, 0:width]) for k in range(k_step // 2, depth, k_step))
    return np.concatenate([plane[:, ::j_step, ::i_step].astype(np.float64) for plane in planes])


def background_of(rim: np.ndarray, extent: float) -> float:
    """From the values around a field of view, in a scan whose own span `extent`. The body may touch the rim too."""
    return float(np.median(rim[rim <= np.quantile(rim, 0.25) + 0.05 * extent]))


def _saturates(values: np.ndarray, extreme: float) -> bool:
    """Whether values pile up at an extreme. In a tail that merely ends, the last value is rarer than the one before."""
    is_extreme = values == extreme
    if (count := np.count_nonzero(is_extreme)) < _LEAST_SATURATED or count == len(values):
        return False
    distances = np.abs(values[~is_extreme] - extreme)
    return bool(count > 2 * np.count_nonzero(distances == distances.min()))


def _is_padded(sample: np.ndarray, values: np.ndarray) -> bool:
    """Whether the lowest value is padding: far below all others, and marked as such by its value or its shape."""
    lowest = values.min()
    anatomy = values[values > lowest]
    if anatomy.size < 0.05 * values.size or anatomy.size > 0.998 * values.size:
        return False
    low, high = np.quantile(anatomy, [0.001, 0.999])
    if low - lowest < 0.05 * (high - low):
        return False
    if (-4096 <= lowest < -1100 or lowest == -32768) and low - lowest > 100 and low > -1500:
        return True  # below air, in Hounsfield units
    # In any other unit: the same pixels of every slice, its corners among them, around something that is not flat.
    padded = sample == lowest
    return high > low and any(
        (planes := np.moveaxis(padded, axis, 0)).shape[0] > 1
        and (planes == planes[0]).all()
        and planes[0][np.ix_([0, -1], [0, -1])].all()
        for axis in range(3)
    )
