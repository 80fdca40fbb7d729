"""Context cubes out of a volume of any size, and their cores blended into finished slabs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..runtime.transfers import upload
from .grid import Box, Shape, as_box, as_shape, box_shape, relative_box
from .lattice import AxisLattice
from .matrices import mirrored

_READ_VOXELS = 2**22
"""The source is read about this much at a time: whole rows of tiles, since neighbours share most of their context."""
_FLAT = 1e-5
"""Less than one step of 16-bit data, and more than the rounding error of resampling a constant."""

Index = Shape
"""A tile's number along each axis."""


@dataclass(frozen=True, eq=False)
class Tile:
    index: Index
    start: Shape
    """The core's first voxel in the source."""
    cube: Tensor
    flat_value: float | None
    """The core's value, if it has only one."""


class Tiling:
    def __init__(self, axes: Sequence[AxisLattice], context: int, mirror: bool) -> None:
        """Outside the volume lies its mirror image, or else zero."""
        self.axes, self.context, self.mirror = axes, context, mirror
        self.shape, self.core = as_shape(axis.size for axis in axes), axes[0].core

    def count(self, box: Box) -> int:
        """How many tiles a box of the result takes."""
        return prod(map(len, self._tiles_over(box)))

    def tiles(self, source: Any, box: Box, device: torch.device) -> Iterator[Tile]:
        """The tiles for a box of the result, in array order. `source` gives float32 when sliced with a box."""
        layers, rows, columns = self._tiles_over(box)
        margin = (self.context - self.core) // 2
        row_voxels = self.context * self.core * (len(columns) * self.core + 2 * margin)
        rows_at_once = max(_READ_VOXELS // row_voxels - 2 * margin // self.core, 1)
        for layer, first in product(layers, range(0, len(rows), rows_at_once)):
            indices = list(product([layer], rows[first : first + rows_at_once], columns))
            starts = np.array([[axis.starts[n] for axis, n in zip(self.axes, index, strict=True)] for index in indices])
            voxels = self._read(source, as_box(starts[0] - margin, starts[-1] + self.core + margin))
            on_device = upload(voxels, device)
            for index, start, corner in zip(indices, starts, starts - starts[0], strict=True):
                core = voxels[as_box(corner + margin, corner + margin + self.core)]
                yield Tile(index, as_shape(start), on_device[as_box(corner, corner + self.context)], _flat_value(core))

    def slabs(self, results: Iterable[tuple[Index, Tensor]], box: Box) -> Iterator[tuple[Box, Tensor]]:
        """Blend each tile's result, [k, j, i, channels], into `box`. Each slab is given as soon as it is finished."""
        last_layer = self._tiles_over(box)[0][-1]
        weights: list[Tensor] = []
        unfinished = None
        for layer, layer_results in groupby(results, lambda result: result[0][0]):
            depth = _overlap(self.axes[0].spans[layer], box[0])
            slab, sums = (depth, *box[1:]), None
            for index, result in layer_results:
                if sums is None:
                    weights = weights or [upload(axis.weights, result.device) for axis in self.axes]
                    sums = result.new_zeros(*box_shape(slab), result.shape[-1], dtype=torch.float32)
                    if unfinished is not None:
                        sums[: len(unfinished)] = unfinished
                self._add(result, index, weights, sums, slab)
            assert sums is not None
            stop = depth.stop if layer == last_layer else max(self.axes[0].spans[layer + 1].start, depth.start)
            unfinished = sums[stop - depth.start :].clone()
            # The last plane is a copy, so whoever still holds it does not keep this slab in memory beside the next.
            if (last := stop - depth.start - 1) > 0:
                yield (slice(depth.start, stop - 1), *box[1:]), sums[:last]
            if last >= 0:
                yield (slice(stop - 1, stop), *box[1:]), sums[last : last + 1].clone()

    def _add(self, result: Tensor, index: Index, weights: list[Tensor], sums: Tensor, slab: Box) -> None:
        k, j, i = (axis.spans[n] for axis, n in zip(self.axes, index, strict=True))
        shared = (_overlap(k, slab[0]), _overlap(j, slab[1]), _overlap(i, slab[2]))
        part = relative_box(shared, (k, j, i))
        depth, height, width = (table[n, side] for table, n, side in zip(weights, index, part, strict=True))
        window = depth[:, None, None] * (height[:, None] * width)
        sums[relative_box(shared, slab)].addcmul_(result[part], window[..., None])

    def _tiles_over(self, box: Box) -> list[list[int]]:
        return [axis.tiles_over(side) for axis, side in zip(self.axes, box, strict=True)]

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


def _overlap(first: slice, second: slice) -> slice:
    return slice(max(first.start, second.start), min(first.stop, second.stop))


def _flat_value(core: np.ndarray) -> float | None:
    # The sample settles it for nearly every tile that holds anatomy.
    return float(core[0, 0, 0]) if np.ptp(core[::8, ::8, ::8]) <= _FLAT and np.ptp(core) <= _FLAT else None
