"""Where a further scan contradicts the first, as where a jaw moved, the first prevails."""

from __future__ import annotations

import torch
from torch import Tensor

from ..physics.operator import Operator
from .bounds import neighbourhood_maximum

_CONFLICT_TIMES = 4.0
_CONFLICT_LEAST = 0.08
"""A scan conflicts with the first where it differs this many times more than usual, and by at least this."""
_SWEEPS = 2


def agreement(other: Operator, first: Operator, estimate: Tensor, mismatch: float) -> Tensor:
    """Weights for the other scan's samples, which fall to 0 where no volume near `estimate` agrees with both scans."""
    ones = torch.ones_like(estimate)
    steps = [(each, each.voxels_per_sample / each.response(ones).clamp_(min=1)) for each in (other, first)]
    for operator, step in steps * _SWEEPS:
        used = operator.weights > 0.1
        correction = used * operator.sharpen(used * operator.residual(estimate))
        estimate = estimate + operator.adjoint(correction * step)
    limit = max(_CONFLICT_TIMES * mismatch, _CONFLICT_LEAST)
    conflict = neighbourhood_maximum((other.residual(estimate) * other.weights / limit).square_())
    return 1 / (1 + conflict.clamp_(max=30) ** 4)
