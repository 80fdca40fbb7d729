"""Voxels with their place in the patient."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .errors import SuperResolutionError
from .grid import Box, Grid


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: Any
    """[k, j, i]: a numpy array, or anything with `shape` and `dtype` that gives one when sliced with a box."""
    grid: Grid
    name: str = "the volume"
    """What messages call it."""
    thickness: float | None = None
    """Slice thickness in mm, where the source states one."""

    def __post_init__(self) -> None:
        if tuple(self.voxels.shape) != self.grid.shape:
            raise ValueError(f"voxels of shape {self.voxels.shape} on a grid of shape {self.grid.shape}")
        if np.dtype(self.voxels.dtype).kind not in "iuf":
            raise SuperResolutionError(
                f"{self.name} holds {self.voxels.dtype} voxels; only real numbers can be enlarged"
            )

    def cropped(self, box: Box) -> Volume:
        return replace(self, voxels=np.asarray(self.voxels[box]), grid=self.grid.cropped(box))


def to_voxel_type(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Floats as `dtype`, rounded and clamped for integers. `values` is used as scratch space."""
    native = np.dtype(dtype).newbyteorder("=")
    if native.kind in "iu":
        limits = np.iinfo(native.name)
        highest = values.dtype.type(limits.max)
        if int(highest) > limits.max:  # the float nearest to a wide integer's limit lies beyond it
            highest = np.nextafter(highest, values.dtype.type(0))
        np.rint(values, out=values).clip(limits.min, highest, out=values)
    return values.astype(native, copy=False)
