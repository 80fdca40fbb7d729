"""Tiles' results, blended into finished slabs, in memory that does not grow with the volume's depth."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, product

from torch import Tensor

from ..runtime.transfers import constant
from .grid import Box, Shape, as_shape, box_shape, intersection, relative_box
from .lattice import AxisLattice

Index = Shape
"""A tile's number along each axis."""


class Tiling:
    def __init__(self, axes: Sequence[AxisLattice]) -> None:
        self.axes = axes

    def over(self, box: Box) -> list[Index]:
        """The tiles that a box of the result takes, in array order."""
        return list(map(as_shape, product(*(axis.tiles_over(side) for axis, side in zip(self.axes, box, strict=True)))))

    def span(self, index: Index) -> Box:
        k, j, i = (axis.spans[n] for axis, n in zip(self.axes, index, strict=True))
        return k, j, i

    def with_context(self, index: Index) -> Box:
        k, j, i = (axis.reads[n] for axis, n in zip(self.axes, index, strict=True))
        return k, j, i

    def columns(self, box: Box) -> list[Box]:
        """Parts of a box that share no tile, so that a slab's size need not grow with the volume's width."""
        return [(box[0], j, i) for j in self.axes[1].parts_of(box[1]) for i in self.axes[2].parts_of(box[2])]

    def slabs(self, results: Iterable[tuple[Index, Tensor]], box: Box) -> Iterator[tuple[Box, Tensor]]:
        """Blend the results of the tiles `over` a box. Each slab is given as soon as it is finished.

        Results may have axes before the three of the box, and the slabs then have them too.
        """
        if len(self.over(box)) == 1:  # within the box its weights are all 1
            yield from ((box, result[..., *relative_box(box, self.span(index))]) for index, result in results)
            return
        layers = self.axes[0]
        last_layer = layers.tiles_over(box[0])[-1]
        unfinished = None
        for layer, layer_results in groupby(results, lambda result: result[0][0]):
            slab, sums = intersection((layers.spans[layer], *box[1:]), box), None
            for index, result in layer_results:
                if sums is None:
                    sums = result.new_zeros(*result.shape[:-3], *box_shape(slab))
                    if unfinished is not None:
                        sums[..., : unfinished.shape[-3], :, :] = unfinished
                self._add(result, index, sums, slab)
            assert sums is not None
            depth = slab[0]
            stop = depth.stop if layer == last_layer else max(layers.spans[layer + 1].start, depth.start)
            unfinished = sums[..., stop - depth.start :, :, :].clone()
            # The last plane is a copy, so whoever still holds it does not keep this slab in memory beside the next.
            if (last := stop - depth.start - 1) > 0:
                yield (slice(depth.start, stop - 1), *box[1:]), sums[..., :last, :, :]
            if last >= 0:
                yield (slice(stop - 1, stop), *box[1:]), sums[..., last : last + 1, :, :].clone()

    def _add(self, result: Tensor, index: Index, sums: Tensor, slab: Box) -> None:
        shared = intersection(self.span(index), slab)
        part = relative_box(shared, self.span(index))
        depth, height, width = (
            constant(axis.weights[n][side], result.device) for axis, n, side in zip(self.axes, index, part, strict=True)
        )
        weights = depth[:, None, None] * (height[:, None] * width)
        sums[..., *relative_box(shared, slab)].addcmul_(result[..., *part], weights)
