"""One tile by the unrolled MTVNet, which takes the place of the edge prior's solver."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..networks.mtvnet.unrolled.problem import Problem
from ..physics.operator import Operator
from ..physics.scan import Scan
from ..runtime.device import fast_dtype
from ..runtime.progress import Progress
from ..volume.cell_lattice import CELL
from ..volume.grid import Box, Grid, Shape, as_box
from .agreement import agreement
from .bounds import local_bounds
from .pyramid import STAGE, part_near
from .settings import doubt
from .terms import operator_for

_DEEPENING = 1.4
"""How far a valley may deepen, over its depth in the scan."""


class UnrolledSolver:
    def __init__(self, model: nn.Module, device: torch.device, exact: bool) -> None:
        self._model = model if device.type == "cpu" else copy.deepcopy(model).to(device)
        self._device, self._dtype = device, torch.float32 if exact else fast_dtype(device)

    def solve(self, scans: Sequence[Scan], tile: Grid, progress: Progress) -> tuple[Tensor, dict[int, Operator]]:
        """The tile, and the operators, by their scan's number, through which it was solved."""
        near = {n: part for n, scan in enumerate(scans) if (part := part_near(scan, tile)) is not None}
        operators = {n: operator_for(scan, tile, self._device) for n, scan in near.items()}
        first, *others = operators.values()
        for number, operator in operators.items():
            if number:
                trusted = agreement(operator, first, first.first_estimate(), scans[number].mismatch)
                operator.weights = operator.weights * trusted
                operator.doubt = operator.doubt + (0.0 if scans[0].displacement else doubt(scans[number]))
        problem = Problem.of(list(near.values()), [first, *others], tile)
        with torch.no_grad():  # which each thread must say for itself
            volume = self._model(problem, self._dtype, lambda done: progress(done, STAGE))
        return volume.clamp_(*local_bounds(first, others, scans[0].intensity, _DEEPENING)), operators


def in_whole_cells(box: Box, shape: Shape) -> Box:
    return as_box(
        (side.start // CELL * CELL for side in box), np.minimum([-(-s.stop // CELL) * CELL for s in box], shape)
    )
