"""The data step  x += C A' (A C A' + s)^-1 (y - A x),  in a form that can be trained through."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ....physics.operator import Operator

_MOST_OVERSHOOT = 1.5
"""Of the step that is best along its direction. Below 2 every sweep converges, whatever the profile."""


def data_step(
    volume: Tensor, operators: Sequence[Operator], variance: Tensor, noise: Tensor, doubt: Tensor, sweeps: int
) -> Tensor:
    """`variance` is C. A sample's s is the variance `noise`, plus `doubt` times the variance of what it sees.

    The first scan has the last word in each sweep.
    """
    terms = [_Term(operator, variance, noise, doubt) for operator in reversed(operators)]
    for term in terms * sweeps:
        volume = term.corrected(volume)
    return volume


class _Term:
    """One scan's part of the inverse, scaled so that a sample that stands alone is solved in one sweep."""

    def __init__(self, operator: Operator, variance: Tensor, noise: Tensor, doubt: Tensor) -> None:
        self._operator, self._variance = operator, variance
        response, weights = operator.response(variance), operator.weights
        tolerance = noise + (doubt + (1 - weights) + operator.doubt) * response
        total = weights * response + tolerance
        self._scale, self._slack = weights.sqrt() * total.rsqrt(), tolerance / total
        self._multipliers: Tensor | None = None

    def corrected(self, volume: Tensor) -> Tensor:
        operator = self._operator
        residual = self._scale * operator.residual(volume)
        if self._multipliers is not None:
            residual = torch.addcmul(residual, self._slack, self._multipliers, value=-1)
        change = operator.sharpen(residual)
        force = operator.adjoint(change * self._scale * operator.voxels_per_sample)
        move = force * self._variance
        with torch.no_grad():
            curvature = _dot(force, move) / operator.voxels_per_sample + _dot(change, self._slack * change)
            share = (_MOST_OVERSHOOT * _dot(residual, change) / (curvature + 1e-30)).clamp_(0, 1)
        self._multipliers = share * change + (0 if self._multipliers is None else self._multipliers)
        return torch.addcmul(volume, move, share)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((-3, -2, -1), keepdim=True)
