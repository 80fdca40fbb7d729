"""Any box of a result, by any method: tiles through its solver, blended into slabs."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..physics.guide import Guide
from ..physics.scan import Scan
from ..runtime.parallel import side_by_side
from ..runtime.progress import Progress, part_of
from ..volume.grid import Box, Grid, as_box, box_shape, intersection, relative_box, widened
from ..volume.lattice import one_tile
from ..volume.orientation import reversed_axes
from ..volume.resample import AxisSampling
from ..volume.tiling import Index, Tiling
from .layout import TileSize, lattices_for, working_grid
from .methods import Method, Refinement, Tiled, Unchanged
from .refinement import RefiningSolver
from .resident import ResidentVoxels
from .residuals import Residuals, TileResiduals
from .tiles import STAGE, TileSolver
from .uncertainty.model import Uncertainty

if TYPE_CHECKING:
    from .field.sampling import Sampled

_HELD_MARGIN = 128
"""Voxels around the tiles whose samples are uploaded with theirs, for the wider context of coarser levels."""


class Reconstruction:
    """A tile is a pure function of the calibrated scans, so a box equals that box of the whole result."""

    def __init__(
        self,
        method: Method,
        scans: Sequence[Scan],
        grid: Grid,
        device: torch.device,
        guides: Sequence[Guide] = (),
        size: TileSize = TileSize(),  # noqa: B008
        context: int | None = None,
        *,
        is_working: bool = False,
    ) -> None:
        """With a `context` in voxels, each box that is asked for is solved as one tile, with that much around it.

        One that `is_working` serves another, which has put the scans on the device.
        """
        if len(scans) == 1 and _lies_on(scans[0], grid):
            method = Unchanged()
        self.is_continuous = method.is_continuous
        self.device, self.notes, self._grid = device, method.notes(scans, grid), grid
        if method.reads_tensors and not is_working:
            scans = [replace(scan, voxels=ResidentVoxels(scan.voxels, device)) for scan in scans]
        self._scans = scans
        self._solver: TileSolver
        self._work: Tiled = method
        if len(scans) == 1 and (wider := working_grid_of(method, scans[0], grid)) is not grid:
            reduced = scans[0].as_sampled_for(wider)
            block = Reconstruction(
                method, [reduced], wider, device, guides, TileSize(size.free_bytes), context, is_working=True
            ).block
            self._solver, self._work = RefiningSolver(scans[0], reduced, grid, wider, block), Refinement()
        else:
            self._solver = method.solver(scans, guides, grid, device)
        work, grids = self._work, [scan.grid for scan in scans]
        self._context = np.maximum(work.context(grids, grid), context if context and work is method else 0)
        self._lattices = None if context or work.solves_any_box else lattices_for(work, grids, grid, size)

    def slabs(
        self,
        box: Box,
        progress: Progress,
        residuals: Residuals | None = None,
        uncertainty: Uncertainty | None = None,
        sampled: Sampled | None = None,
    ) -> Iterator[tuple[Box, Tensor]]:
        """A box of the grid in parts, in float32 on the first scan's normalised scale.

        Each is [layer, k, j, i]: the result and then, with an `uncertainty`, the standard deviation of its error.
        A continuous method's tiles are also evaluated for `sampled`.
        """
        shape, cell = self._grid.shape, self._work.cell
        tiling = Tiling(self._lattices or one_tile(box, shape, self._context, cell, reversed_axes(self._grid)))
        columns = tiling.columns(box)
        indices = [tiling.over(column) for column in columns]
        every = list(chain(*indices))
        with closing(self._solved(tiling, every, box, progress, residuals, uncertainty, sampled)) as solved:
            for column, own in zip(columns, indices, strict=True):
                yield from tiling.slabs(islice(solved, len(own)), column)

    def block(self, box: Box, progress: Progress) -> Tensor:
        """A box of the grid in one piece, on the device."""
        volume = torch.empty(box_shape(box), dtype=torch.float32, device=self.device)
        for place, slab in self.slabs(box, progress):
            volume[relative_box(place, box)] = slab[0]
        return volume

    def _solved(
        self,
        tiling: Tiling,
        indices: list[Index],
        box: Box,
        progress: Progress,
        residuals: Residuals | None,
        uncertainty: Uncertainty | None,
        sampled: Sampled | None,
    ) -> Generator[tuple[Index, Tensor]]:
        tiles, share = list(map(tiling.with_context, indices)), self._solver.preparing_share
        around = as_box((side.start for side in tiles[0]), (side.stop for side in tiles[-1]))
        for scan in self._scans:
            if isinstance(scan.voxels, ResidentVoxels) and self.device.type != "cpu":
                scan.voxels.hold(scan.samples_near(self._grid.cropped(widened(around, _HELD_MARGIN, self._grid.shape))))
        self._solver.prepare(around, part_of(progress, 0, share))
        progress = part_of(progress, share, 1)

        def solve(index: Index, progress: Progress) -> tuple[Tensor, TileResiduals | None]:
            tile, span, solver = tiling.with_context(index), tiling.span(index), self._solver
            solved = sampled.solve(solver, tiling, index, progress) if sampled else solver.solve(tile, progress)
            missed = residuals.of_tile(*solved, tile, intersection(span, box)) if residuals else None
            own = solved[0][within := relative_box(span, tile)]
            layers = torch.stack([own, uncertainty.of_tile(*solved, tile, within)]) if uncertainty else own[None]
            return layers, missed

        outcomes = side_by_side(solve, indices, self.device, progress, STAGE, self._work.tiles_a_thread)
        for index, (layers, missed) in zip(indices, outcomes, strict=True):
            if residuals and missed:
                residuals.add(missed)
            yield index, layers


def working_grid_of(method: Method, scan: Scan, output: Grid) -> Grid:
    return working_grid(method, output, float((scan.acquisition.mean_spacing / output.spacing).max()), scan.band)


def _lies_on(scan: Scan, grid: Grid) -> bool:
    return not scan.acquisition.uneven and all(axis.is_identity for axis in AxisSampling.between(scan.grid, grid))
