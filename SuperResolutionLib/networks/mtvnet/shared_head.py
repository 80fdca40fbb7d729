"""The head, run once on blended features instead of once for every tile that overlaps a voxel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

from ...volume.grid import Box, Shape, as_box, relative_box
from .fast.head import SlabHead


def split(side: slice, longest: int) -> list[slice]:
    """The fewest even parts of a range that are no longer than `longest`."""
    count = -(-(side.stop - side.start) // longest)
    return [
        slice(*ends) for ends in pairwise(np.linspace(side.start, side.stop, count + 1).round().astype(int).tolist())
    ]


def features_for(box: Box, head: SlabHead, shape: Shape) -> Box:
    """The features, of a volume of `shape`, that a box of the output depends on."""
    starts = (max(side.start // head.scale - head.reach, 0) for side in box)
    return as_box(starts, map(min, (-(-side.stop // head.scale) + head.reach for side in box), shape))


def enlarge_slabs(
    slabs: Iterable[tuple[Box, Tensor]], head: SlabHead, box: Box, shape: Shape, edge: int
) -> Iterator[tuple[Box, Tensor]]:
    """`box` of the output, in pieces at most `edge` features wide, from successive slabs of `features_for` it."""
    needed = features_for(box, head, shape)
    done, first, kept = box[0].start, needed[0].start, None
    for (depth, *_), slab in slabs:
        features = slab if kept is None else torch.cat([kept, slab])
        held = as_box([head.scale * n for n in (first, needed[1].start, needed[2].start)], (0, 0, 0))
        ready = (
            box[0].stop if depth.stop == needed[0].stop else min(head.scale * (depth.stop - head.reach), box[0].stop)
        )
        if ready > done:
            for k, j, i in product(*(split(side, edge * head.scale) for side in (slice(done, ready), *box[1:]))):
                yield (k, j, i), head.enlarge(features[None], relative_box((k, j, i), held))[0]
            done = ready
        keep_from = max(done // head.scale - head.reach, first)
        kept, first = features[keep_from - first :].clone(), keep_from
