"""The slices of a sheared volume, such as a CT with gantry tilt, slid within their planes onto a rectangular grid."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .intensity import IntensityScale, background_of
from .orientation import slices_first, upright_grid
from .resample import windowed_sinc
from .slices import AcquiredSlices
from .volume import Volume

_LOBES = 6
_VOXELS_AT_A_TIME = 2**18


def made_upright(volume: Volume) -> Volume:
    """On its `upright_grid`, in memory. The new corners hold the CT's padding, or else its background."""
    if (grid := upright_grid(volume.grid)) is volume.grid:
        return volume
    order, scale = slices_first(volume.grid), IntensityScale.measure(volume)
    acquired = volume.voxels if isinstance(volume.voxels, AcquiredSlices) else None
    given = np.asarray(volume.acquired[:, :, :]).transpose(order)
    heights = (acquired.positions if acquired else np.arange(len(given)))[:, None, None]
    to_old = grid.index_map_to(volume.grid).round(7)[order][:, [*order, 3]]
    _, rows, columns = np.take(grid.shape, order)
    voxels = np.empty((len(given), rows, columns), given.dtype.newbyteorder("="))
    outside = _background(given, scale) if scale.padding is None else scale.padding
    step = max(_VOXELS_AT_A_TIME // given[0].size, 1)
    for part in (slice(start, start + step) for start in range(0, len(given), step)):
        # An index of the old grid is that of the new one plus these offsets.
        along_rows = to_old[1, 0] * heights[part] + to_old[1, 3]
        along_columns = to_old[2, 0] * heights[part] + to_old[2, 3]
        if to_old[2, 1]:
            along_columns = along_columns + to_old[2, 1] * np.arange(rows)[:, None]
        clean, nearest = scale.normalise(given[part]), given[part]
        inside = np.ones(nearest.shape, bool)
        for axis, offsets, size in ((1, along_rows, rows), (2, along_columns, columns)):
            clean = _slid(clean, axis, offsets, size)
            index = _indices(np.rint(offsets), axis, size)
            is_within = (index >= 0) & (index < nearest.shape[axis])
            nearest, inside = (_taken(each, index, axis) for each in (nearest, inside))
            inside = inside & is_within
        voxels[part] = np.where(scale.is_blank(nearest), nearest, scale.restore(clean, voxels.dtype))
        voxels[part][~inside] = outside

    slices = np.ascontiguousarray(voxels.transpose(np.argsort(order)))
    shortening = float(grid.spacing[order[0]] / volume.grid.spacing[order[0]])
    header = replace(volume.header, thickness=volume.header.thickness and volume.header.thickness * shortening)
    if not acquired:
        return Volume(slices, grid, volume.name, header)
    thicknesses = None if acquired.thicknesses is None else acquired.thicknesses * shortening
    return Volume(replace(acquired, slices=slices, thicknesses=thicknesses), grid, volume.name, header)


def _background(slices: np.ndarray, scale: IntensityScale) -> float:
    rim = np.concatenate([slices[:, [0, -1]].ravel(), slices[:, :, [0, -1]].ravel()])
    rim = rim[~scale.is_blank(rim)]
    return background_of(rim, scale.highest - scale.lowest) if rim.size else scale.lowest


def _slid(values: np.ndarray, axis: int, offsets: np.ndarray, size: int) -> np.ndarray:
    """`size` samples along an axis, beginning at the continuous indices `offsets`, which vary along the other axes.

    A sinc keeps every slice as sharp as it was, whatever its shift. It would ring beside metal and bone, so each value
    stays within the range of the four samples around it.
    """
    whole = np.floor(offsets)
    if (offsets == whole).all():
        return _taken(values, _indices(whole, axis, size), axis)
    taps = np.arange(1 - _LOBES, _LOBES + 1)
    weights = windowed_sinc(taps - (offsets - whole)[..., None], _LOBES).astype(np.float32)
    padded = _taken(values, _indices(whole + taps[0], axis, size + len(taps) - 1), axis)
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(taps), axis)
    around = [windows[..., tap] for tap in range(_LOBES - 2, _LOBES + 2)]
    smooth = sum(windows[..., tap] * weights[..., tap] for tap in range(len(taps))) / weights.sum(-1)
    return smooth.clip(np.minimum.reduce(around), np.maximum.reduce(around))


def _indices(starts: np.ndarray, axis: int, size: int) -> np.ndarray:
    return starts.astype(int) + np.arange(size).reshape([-1 if each == axis else 1 for each in range(3)])


def _taken(values: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    """Beyond its ends, an axis repeats its outermost samples."""
    return np.take_along_axis(values, indices.clip(0, values.shape[axis] - 1), axis)
