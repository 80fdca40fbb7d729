"""Voxels with their place in the patient."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import SuperResolutionError
from .grid import Box, Grid, whole_box
from .header import Header
from .slices import AcquiredSlices


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: Any
    """[k, j, i]: a numpy array, or anything with `shape` and `dtype` that gives one when sliced with a box."""
    grid: Grid
    name: str = "the volume"
    """What messages call it."""
    header: Header = field(default_factory=Header)

    def __post_init__(self) -> None:
        if tuple(self.voxels.shape) != self.grid.shape:
            raise ValueError(f"voxels of shape {self.voxels.shape} on a grid of shape {self.grid.shape}")
        if np.dtype(self.voxels.dtype).kind not in "iuf":
            raise SuperResolutionError(
                f"{self.name} holds {self.voxels.dtype} voxels; only real numbers can be enlarged"
            )

    def cropped(self, box: Box) -> Volume:
        return replace(self, voxels=np.asarray(self.voxels[box]), grid=self.grid.cropped(box))

    @property
    def acquired(self) -> Any:
        """The voxels as the scanner gave them: of uneven slices, those and not their interpolation."""
        return self.voxels.slices if isinstance(self.voxels, AcquiredSlices) else self.voxels

    def in_memory(self) -> Volume:
        """Uneven slices stay as they were acquired."""
        if isinstance(self.voxels, AcquiredSlices):
            return replace(self, voxels=replace(self.voxels, slices=np.asarray(self.voxels.slices[:, :, :])))
        return self.cropped(whole_box(self.grid.shape))


def to_voxel_type(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Floats as `dtype`, rounded and clamped for integers. `values` is used as scratch space."""
    native = np.dtype(dtype).newbyteorder("=")
    if native.kind in "iu":
        np.rint(values, out=values).clip(*integer_limits(native, values.dtype), out=values)
    return values.astype(native, copy=False)


def integer_limits(integer: np.dtype, floating: np.dtype) -> tuple[float, float]:
    """The least and the greatest float that the integer type holds."""
    limits = np.iinfo(integer.name)
    highest = floating.type(limits.max)
    if int(highest) > limits.max:  # the float nearest to a wide integer's limit lies beyond it
        highest = np.nextafter(highest, floating.type(0))
    return float(limits.min), float(highest)
