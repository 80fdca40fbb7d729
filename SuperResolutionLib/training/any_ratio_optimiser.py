"""Muon: momentum whose update to each weight matrix is orthogonalised, which makes short trainings go much further."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_SECOND_MOMENTUM = 0.99
_WEIGHT_DECAY = 0.02
_ADAM_STEP_SIZE = 0.2
"""The root mean square of a typical Adam update; matching it lets one rate serve both kinds of parameter."""


class Muon(torch.optim.Optimizer):
    """Convolutions and matrices take orthogonalised steps; biases, gains and other small parameters take Adam's."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group["lr"])

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float) -> None:
        is_matrix = parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= 8
        state = self.state[parameter]
        if not state:
            state.update(step=0, mean=torch.zeros_like(parameter))
            if not is_matrix:
                state["square"] = torch.zeros_like(parameter)
        state["step"] += 1
        mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
        if is_matrix:
            update = _orthogonalised(gradient.lerp(mean, _MOMENTUM).reshape(len(parameter), -1))
            parameter.mul_(1 - rate * _WEIGHT_DECAY)
            parameter.add_(update.reshape(parameter.shape), alpha=-rate * _ADAM_STEP_SIZE * max(update.shape) ** 0.5)
        else:
            square = state["square"].lerp_(gradient.square(), 1 - _SECOND_MOMENTUM)
            correction = (1 - _SECOND_MOMENTUM ** state["step"]) ** 0.5 / (1 - _MOMENTUM ** state["step"])
            parameter.addcdiv_(mean, square.sqrt() + 1e-10, value=-rate * correction)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with every singular value brought near 1, by five quintic Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # Each step multiplies by a polynomial of the small Gram matrix, so the wide matrix is touched only twice.
    gram = matrix @ matrix.T
    total = identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(5):
        factor = torch.addmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrix
