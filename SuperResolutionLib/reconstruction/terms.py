"""From calibrated scans to the solver's data terms, for one tile at one level."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..physics.oblique import ObliqueOperator
from ..physics.operator import Operator
from ..physics.scan import Scan
from ..physics.scattered import ScatteredOperator
from ..physics.separable import SeparableOperator
from ..physics.tilted import LEAST_DRIFT, TiltedOperator, drifts
from ..volume.grid import Grid
from .error_model import weigh
from .settings import regularisation
from .solver import DataTerm

_QUIET_DIFFERENCE = 0.003
"""As a share of the intensity range; about 8 HU in a head CT."""
_ALTERNATION_GAIN = 1.2


def operator_for(scan: Scan, tile: Grid, device: torch.device) -> Operator:
    if scan.displacement:
        return ScatteredOperator(scan, tile, device)
    if not scan.grid.is_parallel_to(tile):
        return ObliqueOperator(scan, tile, device)
    is_tilted = np.abs(drifts(scan, tile)).max() >= LEAST_DRIFT
    return (TiltedOperator if is_tilted else SeparableOperator)(scan, tile, device)


def data_terms(
    scans: Mapping[int, Scan],
    operators: Mapping[int, Operator],
    estimate: Tensor,
    level: int,
    fineness: float,
    *,
    merged: bool,
) -> list[DataTerm]:
    """Both mappings are by the scans' numbers. Further scans' operators get their weights by band and by place."""
    weigh(scans, operators, estimate)
    terms = []
    for number, operator in operators.items():
        samples = operator.samples if merged or fineness >= 2 else _without_alternation(operator, 2 - fineness)
        oblique = not isinstance(operator, SeparableOperator)
        weight = regularisation(scans[number], scans[0], level, merged=merged, oblique=oblique)
        terms.append(DataTerm(operator, samples, weight))
    return terms


def _without_alternation(operator: Operator, share: float) -> Tensor:
    """The samples, less a share of what alternates faintly from one to the next.

    That is noise and drift more than anatomy, and undoing the blur would double it into blotches and bands. What
    interpolation loses of the samples, and loses again of that loss, is that alternation and little else.
    """
    alternation = operator.samples
    for _ in range(2):
        alternation = alternation - operator.forward(operator.interpolate(alternation))
    return operator.samples - share * _ALTERNATION_GAIN * alternation / (
        1 + (alternation / _QUIET_DIFFERENCE).square_()
    )
