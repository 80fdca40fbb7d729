"""From computed voxels back to the units, the voxel type and the blank parts of the volume that they came from."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .grid import Grid, as_box
from .intensity import IntensityScale
from .resample import AxisSampling
from .slices import AcquiredSlices, nearest_sample
from .volume import Volume, integer_limits

if TYPE_CHECKING:
    from torch import Tensor
    from torch import device as Device

_CARRIERS = {"uint16": "int16", "uint32": "int64", "uint64": "float64"}
"""Types that torch 2.2 lacks, and those that hold their values until numpy has them."""
_DEVIATION_STEP = 2**18
"""A step in a float32's bits.

It rounds by at most 1.6%, far less than an estimate is off, and the file is much smaller.
"""


def nearest_voxels(source: Volume, grid: Grid) -> tuple[np.ndarray, list[np.ndarray]]:
    """The source's voxels that are nearest to those of a parallel grid, and each axis's indices into them."""
    positions = [np.arange(size) for size in source.grid.shape]
    if isinstance(source.voxels, AcquiredSlices):
        positions[0] = source.voxels.positions
    axes = AxisSampling.between(source.grid, grid)
    nearest = [nearest_sample(samples, axis.fine_positions) for samples, axis in zip(positions, axes, strict=True)]
    given = np.asarray(source.acquired[as_box((index[0] for index in nearest), (index[-1] + 1 for index in nearest))])
    return given, [index - index[0] for index in nearest]


def in_units_of(source: Volume, intensity: IntensityScale, normalised: np.ndarray, grid: Grid) -> np.ndarray:
    """A simulated scan of the source, with its padding and missing values. `normalised` is used up."""
    given, nearest = nearest_voxels(source, grid)
    voxels = intensity.restore(normalised, source.voxels.dtype)
    if (blank := intensity.is_blank(given)).any():
        np.copyto(voxels, given[np.ix_(*nearest)], where=blank[np.ix_(*nearest)])
    return voxels


def restored(source: Volume, intensity: IntensityScale, normalised: Tensor, grid: Grid) -> Tensor:
    """A result on a grid parallel to the source, on its own device and ready for `as_voxels`. It is used up.

    Where the nearest voxel of the source is padding or marks a missing value, so does the result. It keeps within
    the scale's limits wherever that voxel does.
    """
    import torch

    dtype = np.dtype(source.voxels.dtype).newbyteorder("=")
    carrier = np.dtype(_CARRIERS.get(dtype.name, dtype))
    given, nearest = nearest_voxels(source, grid)
    blank = intensity.is_blank(given)
    if (exact := np.result_type(dtype, np.float32)) != np.float32:
        normalised = (normalised.cpu() if normalised.is_mps else normalised).double()  # Apple's GPUs have no float64

    def enlarged(samples: np.ndarray) -> Tensor:
        return _at(nearest, samples, normalised.device)

    values, (least, greatest) = normalised.mul_(intensity.span).add_(intensity.offset), intensity.limits
    if np.isfinite(intensity.limits).any():
        # The limits are those of a sample, which can miss a few voxels.
        if (beyond := ((given < least) | (given > greatest)) & ~blank).any():
            values = values.where(enlarged(beyond), values.clamp(least, greatest))
        else:
            values.clamp_(least, greatest)
    if dtype.kind in "iu":
        values = values.round_().clamp_(*integer_limits(dtype, exact))
    if carrier.itemsize == 2 and dtype.kind == "u":
        values = values.to(torch.int32)  # from which the conversion wraps around, bit for bit
    values = values.to(getattr(torch, carrier.name))
    if blank.any():
        values = enlarged(given.astype(carrier)).where(enlarged(blank), values)
    return values


def restored_deviation(source: Volume, intensity: IntensityScale, normalised: Tensor, grid: Grid) -> Tensor:
    """As `restored`, for the standard deviation of a result's error: float32, and 0 where the result is blank."""
    import torch

    values = normalised.mul_(intensity.span)
    values.view(torch.int32).add_(_DEVIATION_STEP // 2).bitwise_and_(-_DEVIATION_STEP)
    given, nearest = nearest_voxels(source, grid)
    if (blank := intensity.is_blank(given)).any():
        values.masked_fill_(_at(nearest, blank, values.device), 0)
    return values


def _at(nearest: list[np.ndarray], samples: np.ndarray, device: Device) -> Tensor:
    from ..runtime.transfers import constant, upload

    values = upload(samples, device)
    for axis in (2, 1, 0):
        if len(index := nearest[axis]) != values.shape[axis] or (np.diff(index) != 1).any():
            values = values.index_select(axis, constant(index, device))
    return values


def as_voxels(values: np.ndarray, source: Volume) -> np.ndarray:
    dtype = np.dtype(source.voxels.dtype).newbyteorder("=")
    return values.view(dtype) if dtype == np.uint16 else values.astype(dtype, copy=False)
