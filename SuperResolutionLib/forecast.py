"""How long a job takes and how much memory it needs, from what its method says of itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from .reconstruction.layout import TileSize, lattices_for, working_grid
from .reconstruction.methods import Method, Refinement, Tiled
from .runtime.cores import usable_cores
from .runtime.threads import thread_count
from .volume.grid import Box, Grid, box_shape, whole_box, widened

_START_SECONDS = 1.15
_ALIGNING_SECONDS, _SERIES_SECONDS = 0.85, 0.18
"""For a merge, which may have to search for moving slices; and for each of its further series."""
_GUIDE_SECONDS = 0.5
_RUNTIME_BYTES = 2**30
_SPARE_BYTES = 0.6e9
"""What the runtime's share leaves for tiles."""
_INPUT_BYTES = 12
_GPU_SPEED_IN_CORES = 10


@dataclass(frozen=True)
class Forecast:
    core_seconds: float = 0.0
    """The work that cores, or a graphics card, can share."""
    fixed_seconds: float = 0.0
    peak_bytes: float = 0.0

    def __add__(self, other: Forecast) -> Forecast:
        return Forecast(
            self.core_seconds + other.core_seconds,
            self.fixed_seconds + other.fixed_seconds,
            self.peak_bytes + other.peak_bytes,
        )

    def for_frames(self, count: int) -> Forecast:
        return replace(self, core_seconds=count * self.core_seconds)

    def seconds(self, on_gpu: bool = False) -> float:
        """A rough duration on this computer."""
        cores = _GPU_SPEED_IN_CORES if on_gpu else min(usable_cores(), 16) ** 0.85
        return self.fixed_seconds + self.core_seconds / cores


def starting(grids: Sequence[Grid], share: float) -> Forecast:
    """Starting the program, and reading and calibrating that share of scans on `grids`."""
    read_bytes = _INPUT_BYTES * share * sum(grid.voxel_count for grid in grids)
    aligning = _ALIGNING_SECONDS * (len(grids) > 1) + _SERIES_SECONDS * (len(grids) - 1)
    return Forecast(0.0, _START_SECONDS + aligning, _RUNTIME_BYTES + read_bytes)


def solving(method: Method, grids: Sequence[Grid], domain: Grid, kept: Box, ratio: float, band: ArrayLike) -> Forecast:
    """The box `kept` of `domain`, as the driver solves it. `ratio` and `band` are those of `working_grid`."""
    wider = working_grid(method, domain, ratio, band) if len(grids) == 1 else domain
    if wider is domain:
        return _in_tiles(method, grids, domain, kept)
    part = wider.box_around(domain.cropped(kept).corners_lps()) or whole_box(wider.shape)
    held = Forecast(peak_bytes=4 * math.prod(box_shape(part)))
    return held + _in_tiles(method, grids, wider, part) + _in_tiles(Refinement(), grids, domain, kept)


def holding(grid: Grid, source: Grid, itemsize: int, frame_count: int) -> Forecast:
    """A result on `grid` in memory. Finished frames are stacked, and then copied once more by whatever takes them."""
    held = grid.voxel_count if frame_count == 1 else frame_count * (3 * grid.voxel_count + source.voxel_count)
    return Forecast(peak_bytes=3 * grid.voxel_count + itemsize * held)


def regridding(computed: Grid, grid: Grid, itemsize: int, frame_count: int) -> Forecast:
    working = 20 * (computed.voxel_count + grid.voxel_count)
    return Forecast(peak_bytes=working + 3 * itemsize * frame_count * grid.voxel_count)


def estimating_uncertainty(method: Method, computed: Grid, grid: Grid, frame_count: int) -> Forecast:
    """Its statistics fit in the memory that a tile's solver has just freed, unless the whole result is one tile."""
    held = 4 * (computed.voxel_count + (1 if frame_count == 1 else 3 * frame_count) * grid.voxel_count)
    working = 40 * computed.voxel_count * method.solves_any_box
    return Forecast(0.03e-6 * computed.voxel_count * frame_count, peak_bytes=held + working)


def carrying_labels(grid: Grid) -> Forecast:
    return Forecast(0.65e-6 * grid.voxel_count, peak_bytes=48 * grid.voxel_count)


def guiding(grid: Grid, guide: Grid) -> Forecast:
    return Forecast(0.4e-6 * grid.voxel_count, _GUIDE_SECONDS, 24 * guide.voxel_count)


def _in_tiles(method: Tiled, grids: Sequence[Grid], grid: Grid, box: Box) -> Forecast:
    if method.solves_any_box:
        lengths = [[size] for size in box_shape(widened(box, method.context(grids, grid), grid.shape))]
    else:
        sides = zip(lattices_for(method, grids, grid, TileSize()), box, strict=True)
        lengths = [[axis.length_with_context(tile) for tile in axis.tiles_over(side)] for axis, side in sides]
    cost, count = method.cost(grids, grid), math.prod(map(len, lengths))
    at_once = thread_count(usable_cores(), count, method.tiles_a_thread)
    tile_bytes = at_once * cost.tile_bytes * math.prod(map(max, lengths))
    tile_bytes = tile_bytes if method.solves_any_box else max(tile_bytes - _SPARE_BYTES, 0)
    return Forecast(cost.core_seconds * math.prod(map(sum, lengths)), cost.start_seconds, tile_bytes)
