"""Tiles through a network on one device: batches that fit its memory, and flat tiles skipped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from ...runtime.device import free_bytes
from ...volume.tiling import Index
from .cubes import Tile

MAX_BATCH = 8
"""A card is saturated by then."""

TileFunction = Callable[[Tensor], Tensor]
"""From context cubes [B, 1, S, S, S] to results [B, 1, T, T, T]."""


def fitting_batch(function: TileFunction, context: int, device: torch.device) -> int:
    """As many tiles as fill half of a card's free memory, going by a trial. Elsewhere, batches gain nothing."""
    if device.type != "cuda":
        return 1
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    function(torch.zeros(1, 1, context, context, context, device=device))
    tile_bytes = max(torch.cuda.max_memory_allocated(device) - before, 1)
    return int(np.clip(free_bytes(device) // 2 // tile_bytes, 1, MAX_BATCH))


def run_tiles(
    tiles: Iterable[Tile], function: TileFunction, batch: int, flat_result: Callable[[float], Tensor] | None
) -> Iterator[tuple[Index, Tensor]]:
    """Each tile's result, [T, T, T], in the tiles' order. `flat_result` stands in for cores of one value."""
    previous = None
    for group, computed in _batches(tiles, batch, skip_flat=flat_result is not None):
        results: dict[Index, Tensor] = {}
        if computed:
            cubes = torch.stack([tile.cube for tile in computed])[:, None]
            outputs = function(cubes)
            results = dict(zip((tile.index for tile in computed), outputs, strict=True))
            if cubes.is_cuda:  # one batch ahead keeps the card busy; more would make progress a fiction
                if previous:
                    previous.synchronize()
                previous = torch.cuda.current_stream(cubes.device).record_event()
        for tile in group:
            if flat_result and tile.flat_value is not None:
                result = flat_result(tile.flat_value)
            else:
                result = results[tile.index]
            yield tile.index, result[0].float()


def _batches(tiles: Iterable[Tile], batch: int, skip_flat: bool) -> Iterator[tuple[list[Tile], list[Tile]]]:
    """Runs of tiles, each with those of them that need the network."""
    group: list[Tile] = []
    computed: list[Tile] = []
    for tile in tiles:
        group.append(tile)
        if not skip_flat or tile.flat_value is None:
            computed.append(tile)
        # Waiting tiles hold their part of the source in memory, so a long flat stretch ends a batch early.
        if len(computed) in (0, batch) or len(group) >= 8 * batch:
            yield group, computed
            group, computed = [], []
    if group:
        yield group, computed
