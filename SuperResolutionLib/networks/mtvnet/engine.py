"""A network applied to a whole volume, in memory that does not grow with the volume."""

from __future__ import annotations

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import pairwise, product
from math import isqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...runtime.device import fast_dtype, free_bytes
from ...runtime.graphs import Graphed
from ...runtime.progress import Progress
from ...volume.grid import Box
from ...volume.tiling import Index
from ..weights import config_of, info_of
from .config import Config, overlap_for
from .cubes import Cubes
from .fast.form import fast_form
from .fast.kernels import heartbeat
from .network import MTVNet
from .runner import TileFunction, fitting_batch, run_tiles

STAGE = "Enlarging"
_SECONDS_BETWEEN_REPORTS = 0.2
_MAX_SLAB_BYTES = 2**30
_TILES_WORTH_A_GRAPH = 32


@dataclass(frozen=True)
class Savings:
    """Shortcuts that change the result slightly. docs/results.md gives the cost of each."""

    half_precision: bool = True
    """Where the device computes it natively."""
    small_overlap: bool = True
    """Cores overlap by 4 voxels, as the paper says, and not by 8, as its code does."""
    skip_flat: bool = True
    """A core of one value is taken to lie in a context of that value."""

    @classmethod
    def none(cls) -> Savings:
        return cls(False, False, False)

    @classmethod
    def default(cls, config: Config) -> Savings:
        """Those that together cost a small trained network less than 0.05 dB on every volume tried."""
        return cls(small_overlap=config.bears_small_overlap)


class Engine:
    """One of the paper's networks, on one device, for a source that gives float32 when sliced with a box."""

    def __init__(
        self, model: nn.Module, source: Any, device: torch.device, savings: Savings, batch: int | None = None
    ) -> None:
        config = self._config = config_of(model)
        self.source, self.device, self.savings = source, device, savings
        self.dtype = fast_dtype(device) if savings.half_precision else torch.float32
        self.exclusive: AbstractContextManager = threading.Lock() if device.type == "cuda" else nullcontext()
        """To be held while `pieces` is consumed: a CUDA graph has one set of buffers."""
        assert isinstance(model, MTVNet)
        self.network = fast_form(model, self.dtype).to(device)
        overlap = overlap_for(config.core, savings.small_overlap)
        mirror = info_of(model).context == "mirror"
        self.cubes = Cubes(source.shape, config.context, config.core, overlap, config.scale, mirror)
        self.batch = batch
        """Tiles at a time. If not given, it is found on first use."""
        self.slab_bytes = min(_MAX_SLAB_BYTES, free_bytes(device) // 8)
        self._graphed: Graphed | None = None
        self._frugal = False
        self._last_flat: tuple[float, Tensor] | None = None

    def shrink(self) -> bool:
        """Ask less of the device, if that is possible: half the batch, and at last no graph and the least slabs."""
        if self._frugal:
            return False
        self._frugal = (self.batch or 1) == 1
        self.batch, self._graphed = max((self.batch or 1) // 2, 1), None
        self.slab_bytes = 0 if self._frugal else self.slab_bytes // 2
        return True

    def pieces(self, box: Box, progress: Progress) -> Generator[tuple[Box, Tensor]]:
        """`box` of the enlarged source, as float32 pieces on the device. Consume it in inference mode."""
        columns, tiling = self._columns(box), self.cubes.tiling
        meter = _Meter(sum(len(tiling.over(column)) for column in columns), progress)
        function = self.tile_function(meter.total)
        flat_result = self._flat_result if self.savings.skip_flat else None
        restore = heartbeat.set(meter.report)
        try:
            for column in columns:
                tiles = self.cubes.tiles(self.source, column, self.device)
                yield from tiling.slabs(meter.counted(run_tiles(tiles, function, self.batch or 1, flat_result)), column)
        finally:
            heartbeat.reset(restore)

    def _columns(self, box: Box) -> list[Box]:
        """Parts of the box, all of its depth, whose slabs fit the budget. Tiles on their borders are run twice."""
        config = self._config
        edge = max(isqrt(self.slab_bytes // (4 * config.scale**3 * config.core)), 2 * config.core) * config.scale
        height = box[1].stop - box[1].start
        return [(box[0], j, i) for j, i in product(_split(box[1], edge), _split(box[2], edge**2 // min(height, edge)))]

    def tile_function(self, tile_count: int) -> TileFunction:
        """What runs a batch, in a job of `tile_count` tiles. It also sets `batch`."""
        self.batch = self.batch or fitting_batch(self._run, self._config.context, self.device)
        if self.device.type != "cuda" or self._frugal or tile_count < _TILES_WORTH_A_GRAPH:
            return self._run
        self._graphed = self._graphed or Graphed(self._run, self.device)
        return self._graphed

    def _run(self, cubes: Tensor) -> Tensor:
        return self.network(cubes)

    def _flat_result(self, value: float) -> Tensor:
        known = self._last_flat
        if known is None or known[0] != value:
            cube = torch.full((1, 1, *[self._config.context] * 3), value, device=self.device)
            known = self._last_flat = value, self._run(cube)[0]
        return known[1]


def _split(side: slice, longest: int) -> list[slice]:
    """The fewest even parts of a range that are no longer than `longest`."""
    count = -(-(side.stop - side.start) // longest)
    return [
        slice(*ends) for ends in pairwise(np.linspace(side.start, side.stop, count + 1).round().astype(int).tolist())
    ]


class _Meter:
    def __init__(self, total: int, progress: Progress) -> None:
        self.total, self._progress = total, progress
        self._done, self._reported_at = 0, 0.0

    def counted(self, results: Iterator[tuple[Index, Tensor]]) -> Iterator[tuple[Index, Tensor]]:
        self._report_now()
        for result in results:
            self._done += 1
            self._report_now()
            yield result

    def report(self) -> None:
        if time.monotonic() - self._reported_at >= _SECONDS_BETWEEN_REPORTS:
            self._report_now()

    def _report_now(self) -> None:
        self._reported_at = time.monotonic()
        self._progress(self._done / (self.total + 1), STAGE)  # the last slab still has to be finished
