"""The data step  x += C A' (A C A' + s)^-1 (y - A x),  in a form that can be trained through."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ....physics.operator import Operator

_MOST_OVERSHOOT = 1.5
"""As a multiple of the step that is best along its direction. Below 2 it cannot diverge, whatever the profile."""


def data_step(
    volume: Tensor, operators: Sequence[Operator], variance: Tensor, noise: Tensor, model_error: Tensor
) -> Tensor:
    """`variance` is C. A sample's s is the variance `noise`, plus `model_error` times the variance of what it sees.

    The inverse is one preconditioned iteration, exact for samples that do not overlap. The first scan goes last.
    """
    for operator in reversed(operators):
        response, weights, density = operator.response(variance), operator.weights, operator.voxels_per_sample
        tolerance = torch.addcmul(noise, model_error + (1 - weights) + operator.model_error, response)
        total = torch.addcmul(tolerance, weights, response)
        scale = weights.sqrt() * total.rsqrt()
        residual = scale * operator.residual(volume)
        change = operator.sharpen(operator.weigh_bands(residual))
        force = operator.adjoint(change * scale * density)
        move = force * variance
        with torch.no_grad():
            curvature = _dot(force, move) / density + _dot(change, tolerance / total * change)
            share = (_MOST_OVERSHOOT * _dot(residual, change) / (curvature + 1e-30)).clamp_(0, 1)
        volume = torch.addcmul(volume, move, share)
    return volume


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((-3, -2, -1), keepdim=True)
