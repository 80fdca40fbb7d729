"""One tile by the unrolled MTVNet, which takes the place of the edge prior's solver."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn

from ..networks.mtvnet.unrolled.problem import Problem
from ..physics.scan import Scan
from ..runtime.device import fast_dtype
from ..runtime.progress import Progress
from ..runtime.transfers import uploaded_model
from ..volume.grid import Box, Grid
from .bounds import UNDERSHOOT, local_bounds
from .error_model import believed_undershoot, start_for_weighing, weigh
from .terms import operator_for
from .tiles import STAGE, Solved, TileSolver, parts_near


class UnrolledSolver(TileSolver):
    def __init__(self, model: nn.Module, scans: Sequence[Scan], grid: Grid, device: torch.device, exact: bool) -> None:
        self._model = uploaded_model(model, device)
        self._scans, self._grid, self._device = scans, grid, device
        # Variances span more than float16's range.
        self._dtype = torch.bfloat16 if not exact and fast_dtype(device) == torch.bfloat16 else torch.float32

    def solve(self, tile: Box, progress: Progress) -> Solved:
        scans, grid = self._scans, self._grid.cropped(tile)
        near = parts_near(scans, grid)
        operators = {n: operator_for(scan, grid, self._device) for n, scan in near.items()}
        first, *others = operators.values()
        if others:
            weigh(near, operators, start_for_weighing(first))
        problem = Problem.of(list(near.values()), [first, *others], grid)
        volume = self._model(problem, self._dtype, lambda done: progress(done, STAGE))
        bounds = local_bounds(first, others, scans[0].intensity, believed_undershoot(scans[0], UNDERSHOOT))
        return volume.clamp_(*bounds), operators
