"""Any box of a result, by any method: tiles through the solver, blended into slabs."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice, pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ..networks.mtvnet.caveats import caveats
from ..networks.weights import is_unrolled
from ..physics.guide import Guide
from ..physics.operator import as_tensor
from ..physics.scan import Scan
from ..plan import Plan
from ..runtime.parallel import side_by_side
from ..runtime.products import product
from ..runtime.progress import Progress, part_of
from ..volume.grid import Box, as_box, box_shape, intersection, relative_box, widened
from ..volume.lattice import BLOCK_EDGE
from ..volume.matrices import along_axes
from ..volume.resample import REACH, AxisSampling, narrowed, resampling_matrices
from ..volume.tiling import Index, Tiling
from .edge_prior import EdgePrior
from .pyramid import STAGE, FinestPrior, solve_tile
from .residuals import Residuals
from .terms import operator_for
from .unrolled import Solved, UnrolledSolver, in_whole_cells, refined

_NETWORK_SHARE = 0.7
"""Of the time, where a trained network comes before the solver."""
_NETWORK_TILES_A_THREAD = 12
"""Each thread's working memory has to be paged in first, which a few tiles do not repay."""


class Estimator(Protocol):
    notes: list[str]
    is_final: bool
    """The published methods are run as published, with no solver after them."""

    def block(self, box: Box, progress: Progress) -> np.ndarray: ...


class Reconstruction:
    """A tile is a pure function of the calibrated scans, so a box equals that box of the whole result."""

    def __init__(
        self,
        scans: Sequence[Scan],
        plan: Plan,
        device: torch.device,
        model: nn.Module | None,
        guide: Guide | None = None,
    ) -> None:
        self.device, self._scans, self._plan, self._guide = device, scans, plan, guide
        self._tiling = Tiling(plan.lattices)
        self.estimator: Estimator | None = None
        self._unrolled: UnrolledSolver | None = None
        self._coarser: Reconstruction | None = None
        self._notes: list[str] = []
        if len(scans) == 1 and _is_on_grid(scans[0], plan):
            self.estimator = _Unchanged(scans[0])
        elif model is not None and is_unrolled(model):
            self._notes = caveats(model, scans[0].grid.spacing / plan.domain.spacing)
            if level := plan.coarser:
                self._coarser = Reconstruction([scans[0].no_finer_than(level.domain)], plan.at(level), device, model)
            else:
                self._unrolled = UnrolledSolver(model, device, plan.request.exact, plan.settles)
        elif model is not None:
            from ..networks.mtvnet.engine import Savings
            from ..networks.mtvnet.enlarger import Enlarger

            self.estimator = Enlarger(
                model, scans[0], plan.domain, device, Savings.none() if plan.request.exact else None
            )
        elif plan.request.inr_preset == "paper":
            from ..networks.inr.paper import PaperRecipe

            self.estimator = PaperRecipe(scans, plan.domain, plan.request.inr_without, device)

    @property
    def notes(self) -> list[str]:
        return self.estimator.notes if self.estimator else self._notes

    def slabs(self, box: Box, residuals: Residuals, progress: Progress) -> Iterator[tuple[Box, Tensor]]:
        """A box of the plan's domain, in float32 on the first scan's normalised scale."""
        if self.estimator and self.estimator.is_final:
            # Scanning the result again takes some of it beyond the box.
            around = widened(box, 2 * self._plan.context, self._plan.domain.shape)
            volume, grid = torch.from_numpy(self.estimator.block(around, progress)), self._plan.domain.cropped(around)
            operators = {n: operator_for(scan, grid, volume.device) for n, scan in enumerate(self._scans)}
            residuals.add(volume, operators, around, box)
            yield box, volume[relative_box(box, around)]
        else:
            yield from self._blended(box, residuals, progress)

    def block(self, box: Box, progress: Progress) -> Tensor:
        """A box of the plan's domain in one piece, on the device."""
        volume = torch.empty(box_shape(box), device=self.device)
        for place, slab in self._blended(box, None, progress):
            volume[relative_box(place, box)] = slab
        return volume

    def _blended(self, box: Box, residuals: Residuals | None, progress: Progress) -> Iterator[tuple[Box, Tensor]]:
        """In columns between which no tiles overlap, so that a slab's size does not grow with the volume's width."""
        columns = [(box[0], j, i) for j in _within_blocks(box[1]) for i in _within_blocks(box[2])]
        indices = [self._tiling.over(column) for column in columns]
        with closing(self._solved(list(chain(*indices)), box, residuals, progress)) as solved:
            for column, own in zip(columns, indices, strict=True):
                yield from self._tiling.slabs(islice(solved, len(own)), column)

    def _solved(
        self, indices: list[Index], box: Box, residuals: Residuals | None, progress: Progress
    ) -> Generator[tuple[Index, Tensor]]:
        tiles = [self._with_context(self._tiling.span(index)) for index in indices]
        around, estimate = as_box((side.start for side in tiles[0]), (side.stop for side in tiles[-1])), None
        if self.estimator:
            estimate = self.estimator.block(around, part_of(progress, 0, _NETWORK_SHARE))
            progress = part_of(progress, _NETWORK_SHARE, 1)
        elif self._coarser:
            wider = self._coarser._plan.domain
            needed = wider.box_around(self._plan.domain.cropped(around).corners_lps(), REACH)
            assert needed is not None
            coarser, wider = self._coarser.block(needed, part_of(progress, 0, _NETWORK_SHARE)), wider.cropped(needed)
            widening = resampling_matrices(wider, self._plan.domain.cropped(around))
            progress = part_of(progress, _NETWORK_SHARE, 1)

        def solve(tile: Box, progress: Progress) -> Solved:
            grid = self._plan.domain.cropped(tile)
            if self._coarser:
                read, matrices = narrowed(widening, relative_box(tile, around))
                uploaded = [None if matrix is None else as_tensor(matrix, self.device) for matrix in matrices]
                return refined(along_axes(uploaded, coarser[read], product), self._scans[0], grid)
            if self._unrolled:
                return self._unrolled.solve(self._scans, grid, progress)
            finest = self._finest_prior(None if estimate is None else estimate[relative_box(tile, around)])
            return solve_tile(self._scans, self._plan.domain, tile, self.device, finest, progress, self._guide)

        solved = side_by_side(
            solve, tiles, self.device, progress, STAGE, _NETWORK_TILES_A_THREAD if self._unrolled else 1
        )
        for index, tile, (volume, operators) in zip(indices, tiles, solved, strict=True):
            span = self._tiling.span(index)
            if residuals:
                residuals.add(volume, operators, tile, intersection(span, box))
            yield index, volume[relative_box(span, tile)]

    def _with_context(self, span: Box) -> Box:
        box = widened(span, self._plan.context, self._plan.domain.shape)
        box = as_box((side.start // 2 * 2 for side in box), (side.stop for side in box))
        return in_whole_cells(box, self._plan.domain.shape) if self._unrolled else box

    def _finest_prior(self, estimate: np.ndarray | None) -> FinestPrior | None:
        if self._plan.method == "edge":
            return None
        from .network_priors import EstimatePrior, FieldPrior

        def of_estimate(edges: EdgePrior, start: Tensor) -> EstimatePrior:
            assert estimate is not None
            return EstimatePrior(edges, as_tensor(estimate, start.device))

        return partial(FieldPrior, without=self._plan.request.inr_without) if estimate is None else of_estimate


def _within_blocks(side: slice) -> list[slice]:
    cuts = range((side.start // BLOCK_EDGE + 1) * BLOCK_EDGE, side.stop, BLOCK_EDGE)
    return [slice(*ends) for ends in pairwise([side.start, *cuts, side.stop])]


class _Unchanged:
    is_final = True

    def __init__(self, scan: Scan) -> None:
        self._scan, self.notes = scan, ["No axis is made finer, so nothing was reconstructed."]

    def block(self, box: Box, progress: Progress) -> np.ndarray:
        return np.array(self._scan.voxels[box], np.float32)


def _is_on_grid(scan: Scan, plan: Plan) -> bool:
    return not scan.acquisition.uneven and all(
        axis.is_identity for axis in AxisSampling.between(scan.grid, plan.domain)
    )
