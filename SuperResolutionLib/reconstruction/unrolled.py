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
from ..physics.tilted import TiltedOperator
from ..runtime.device import fast_dtype
from ..runtime.progress import Progress
from ..volume.cell_lattice import CELL
from ..volume.grid import Box, Grid, Shape, as_box
from .agreement import agreement
from .bounds import local_bounds
from .edge_prior import EdgePrior
from .pyramid import STAGE, part_near
from .settings import SLICES, doubt, restored_share
from .solver import solve
from .terms import data_terms, operator_for

Solved = tuple[Tensor, dict[int, Operator]]
"""A tile, and the operators, by their scan's number, through which it was solved."""

_DEEPENING = 1.4
"""How far a valley may deepen, over its depth in the scan."""
_CONTINUED = 0.96
"""See `local_bounds`. The air over a head must find room in its top slice, but not spread below that."""
_SETTLING_STEPS = 4
"""Between slices that lie far apart, the network can draw a thin dark line inside a skull, which these take out."""
_UNRESOLVED_RATIO = 2.9
_FAINT_RIPPLE = 0.004
"""Of the intensity range; about 10 HU in a head CT."""


class UnrolledSolver:
    def __init__(self, model: nn.Module, device: torch.device, exact: bool, settles: bool) -> None:
        """If it `settles`, a few turns of the edge prior's solver follow the network."""
        self._settles = settles
        self._model = model if device.type == "cpu" else copy.deepcopy(model).to(device)
        # Variances span more than float16's range.
        self._device, self._dtype = (
            device,
            torch.bfloat16 if not exact and fast_dtype(device) == torch.bfloat16 else torch.float32,
        )

    def solve(self, scans: Sequence[Scan], tile: Grid, progress: Progress) -> Solved:
        near = {n: part for n, scan in enumerate(scans) if (part := part_near(scan, tile)) is not None}
        operators = {n: operator_for(scan, tile, self._device) for n, scan in near.items()}
        first, *others = operators.values()
        for number, operator in operators.items():
            if number:
                trusted = agreement(operator, first, first.first_estimate(), scans[number].mismatch)
                operator.weights = operator.weights * trusted
                operator.model_error = operator.model_error + (0.0 if scans[0].displacement else doubt(scans[number]))
        problem = Problem.of(list(near.values()), [first, *others], tile)
        with torch.no_grad():  # which each thread must say for itself
            volume = self._model(problem, self._dtype, lambda done: progress(done, STAGE))
        if not others:
            for axis in np.flatnonzero(scans[0].grid.spacing / tile.spacing > _UNRESOLVED_RATIO):
                _remove_ripple(volume.movedim(int(axis), 0))
        if restored := restored_share(scans[0]):
            volume.add_(first.texture(volume), alpha=restored)
        bounds = local_bounds(first, others, scans[0].intensity, _DEEPENING, 1.0 if restored else _CONTINUED)
        if not others and (self._settles or _is_irregular(scans[0], first)):
            terms = data_terms(near, operators, volume, 0, 1.0, merged=False)
            prior = EdgePrior(volume, SLICES.edges(scans[0].noise, 0), bounds)
            volume = solve(volume, terms, prior, _SETTLING_STEPS, lambda: progress(1.0, STAGE))
        return volume.clamp_(*bounds), operators


def refined(coarser: Tensor, scan: Scan, tile: Grid) -> Solved:
    """`coarser` is a result for wider voxels, interpolated to the tile. It gains what only finer pixels show."""
    operator = operator_for(part_near(scan, tile) or scan, tile, coarser.device)
    volume = coarser.add_(operator.interpolate(operator.residual(coarser) * operator.weights))
    return volume.clamp_(*local_bounds(operator, [], scan.intensity, _DEEPENING, _CONTINUED)), {0: operator}


def in_whole_cells(box: Box, shape: Shape) -> Box:
    stops = [-(-side.stop // CELL) * CELL for side in box]
    return as_box((side.start // CELL * CELL for side in box), np.minimum(stops, shape))


def _is_irregular(scan: Scan, operator: Operator) -> bool:
    """Training saw few uneven slices and no tilted ones."""
    return scan.acquisition.uneven is not None or isinstance(operator, TiltedOperator)


def _remove_ripple(volume: Tensor) -> None:
    """What alternates faintly along axis 0, in place. The scan cannot have shown it; it is the trace of the cells."""
    ripple = volume.diff(4, 0).div_(16 * _FAINT_RIPPLE)  # of this order, it leaves a lesion's frequencies alone
    volume[2:-2].addcdiv_(ripple, ripple.square().add_(1), value=-_FAINT_RIPPLE)
