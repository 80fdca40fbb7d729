"""Context cubes, cut out of a volume of any size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...runtime.transfers import upload
from ...volume.grid import Box, Shape, as_box, as_shape
from ...volume.lattice import hann_lattice
from ...volume.matrices import mirrored
from ...volume.tiling import Index, Tiling

_READ_VOXELS = 2**22
"""The source is read about this much at a time: whole rows of tiles, since neighbours share most of their context."""
_FLAT = 1e-5
"""Less than one step of 16-bit data, and more than the rounding error of resampling a constant."""


@dataclass(frozen=True, eq=False)
class Tile:
    index: Index
    start: Shape
    """The core's first voxel in the source."""
    cube: Tensor
    flat_value: float | None
    """The core's value, if it has only one."""


class Cubes:
    def __init__(self, shape: Shape, context: int, core: int, overlap: int, scale: int, mirror: bool) -> None:
        """Outside the source, which has `shape`, lies its mirror image, or else zero."""
        self.shape, self.context, self.core, self.scale, self.mirror = shape, context, core, scale, mirror
        self.tiling = Tiling([hann_lattice(size, core, overlap, scale) for size in shape])

    def tiles(self, source: Any, box: Box, device: torch.device) -> Iterator[Tile]:
        """The tiles for a box of the result, in array order. `source` gives float32 when sliced with a box."""
        margin = (self.context - self.core) // 2
        row_voxels = self.context * self.core * ((box[2].stop - box[2].start) // self.scale + self.context)
        rows_at_once = max(_READ_VOXELS // row_voxels - 2 * margin // self.core, 1)
        for _, group in groupby(self.tiling.over(box), lambda index: (index[0], index[1] // rows_at_once)):
            indices = list(group)
            starts = np.array([[side.start for side in self.tiling.span(index)] for index in indices]) // self.scale
            voxels = self._read(source, as_box(starts[0] - margin, starts[-1] + self.core + margin))
            on_device = upload(voxels, device)
            for index, start, corner in zip(indices, starts, starts - starts[0], strict=True):
                core = voxels[as_box(corner + margin, corner + margin + self.core)]
                yield Tile(index, as_shape(start), on_device[as_box(corner, corner + self.context)], _flat_value(core))

    def _read(self, source: Any, box: Box) -> np.ndarray:
        wanted = [np.arange(side.start, side.stop) for side in box]
        fold = mirrored if self.mirror else lambda indices, size: indices.clip(0, size - 1)
        real = [fold(indices, size) for indices, size in zip(wanted, self.shape, strict=True)]
        voxels = np.asarray(source[as_box(map(np.min, real), (indices.max() + 1 for indices in real))], np.float32)
        for axis in (2, 1, 0):
            if (outside := real[axis] != wanted[axis]).any():
                voxels = voxels.take(real[axis] - real[axis].min(), axis)
                if not self.mirror:
                    np.moveaxis(voxels, axis, 0)[outside] = 0
        return voxels


def _flat_value(core: np.ndarray) -> float | None:
    # The sample decides for nearly every tile that holds anatomy.
    return float(core[0, 0, 0]) if np.ptp(core[::8, ::8, ::8]) <= _FLAT and np.ptp(core) <= _FLAT else None
