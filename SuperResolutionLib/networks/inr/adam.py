"""Adam with one rate for the grids and one for the MLP.

`torch.optim` imports torch's compiler when first used, which takes longer than fitting a small volume.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .field import GRID_RATE, MLP_RATE
from .remainder import Remainder

# A fit has tens of steps, so both averages have short memories.
_MOMENTUM = 0.8
_VARIANCE_MOMENTUM = 0.85
_EPSILON = 1e-3
"""Gradients below this are rounding errors in flat regions, which must not grow into full steps."""


class Adam:
    def __init__(self, remainder: Remainder) -> None:
        groups = ((GRID_RATE, remainder.grids()), (MLP_RATE, remainder.mlp()))
        self._states: list[tuple[float, Tensor, Tensor, Tensor]] = [
            (rate, parameter, torch.zeros_like(parameter), torch.zeros_like(parameter))
            for rate, parameters in groups
            for parameter in parameters
        ]
        self._steps = 0

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Use up the gradients, at `share` of the full rates."""
        self._steps += 1
        warm = math.sqrt(1 - _VARIANCE_MOMENTUM**self._steps)
        share *= warm / (1 - _MOMENTUM**self._steps)
        for rate, parameter, mean, square in self._states:
            gradient, parameter.grad = parameter.grad, None
            assert gradient is not None
            mean.lerp_(gradient, 1 - _MOMENTUM)
            square.mul_(_VARIANCE_MOMENTUM).addcmul_(gradient, gradient, value=1 - _VARIANCE_MOMENTUM)
            spread = torch.sqrt(square, out=gradient).add_(_EPSILON * warm)
            parameter.addcdiv_(mean, spread, value=-rate * share)
