"""Muon: momentum whose update to each weight matrix is orthogonalised, which makes short trainings go much further."""

from __future__ import annotations

import math
from collections import defaultdict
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
    """Convolutions and matrices take orthogonalised steps; biases, gains and other small parameters take Adam's.

    Matrices of one shape are worked on together, and nothing waits for the device, so a CUDA graph can hold a step.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step_if(self, is_finite: Tensor, rate: float | Tensor) -> None:
        """Where the gradients are not finite, the parameters stay as they are."""
        learning = [each for each in self.param_groups[0]["params"] if each.grad is not None]
        for parameter in learning:
            self._prepare(parameter)
        gradients = [each.grad for each in learning]
        in_memory_order = [_as_matrix(each.grad, each).view(-1) for each in learning]
        cleaned = torch.where(is_finite, torch.cat(in_memory_order), 0)
        torch._foreach_copy_(in_memory_order, cleaned.split([len(each) for each in in_memory_order]))
        torch._foreach_lerp_(self._states(learning, "mean"), gradients, 1 - _MOMENTUM)
        if matrices := [each for each in learning if _is_matrix(each)]:
            self._orthogonal_step(matrices, rate * is_finite)
        if others := [each for each in learning if not _is_matrix(each)]:
            self._adam_step(others, rate * is_finite)

    def _prepare(self, parameter: Tensor) -> None:
        state = self.state[parameter]
        if not state:
            state["mean"] = torch.zeros_like(parameter)
            if not _is_matrix(parameter):
                state.update(step=0, square=torch.zeros_like(parameter))
        if "square" in state:  # a checkpoint brings its count back on the host
            state["step"] = torch.as_tensor(state["step"], dtype=torch.float32, device=parameter.device)

    def _states(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        return [self.state[parameter][name] for parameter in parameters]

    def _orthogonal_step(self, parameters: list[Any], rate: Tensor) -> None:
        ahead = torch._foreach_lerp([each.grad for each in parameters], self._states(parameters, "mean"), _MOMENTUM)
        by_shape = defaultdict(list)
        for parameter, update in zip(parameters, ahead, strict=True):
            by_shape[len(update), update[0].numel()].append(
                (_as_matrix(parameter, parameter), _as_matrix(update, parameter))
            )
        views, updates = [], []
        for shape, pairs in by_shape.items():
            views += [view for view, _ in pairs]
            orthogonal = _orthogonalised(torch.stack([update for _, update in pairs]))
            updates += (orthogonal * (rate * (_ADAM_STEP_SIZE * max(shape) ** 0.5))).contiguous().unbind()
        torch._foreach_mul_(views, 1 - rate * _WEIGHT_DECAY)
        torch._foreach_sub_(views, updates)

    def _adam_step(self, parameters: list[Any], rate: Tensor) -> None:
        gradients, squares = [each.grad for each in parameters], self._states(parameters, "square")
        torch._foreach_add_(steps := self._states(parameters, "step"), 1)
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _SECOND_MOMENTUM)
        sizes = torch._foreach_sqrt(squares)
        torch._foreach_add_(sizes, 1e-10)
        updates = torch._foreach_div(self._states(parameters, "mean"), sizes)
        first, second = (-(steps[0] * math.log(momentum)).expm1() for momentum in (_MOMENTUM, _SECOND_MOMENTUM))
        torch._foreach_mul_(updates, rate * second.sqrt() / first)
        torch._foreach_sub_(parameters, updates)


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter.numel() // len(parameter)) >= 8


def _as_matrix(values: Tensor, parameter: Tensor) -> Tensor:
    """With its columns in the order of the parameter's memory, so that of the parameter itself it is a view."""
    return (values if parameter.is_contiguous() else values.movedim(1, -1)).reshape(
        len(values) if values.ndim else 1, -1
    )


def _orthogonalised(matrices: Tensor) -> Tensor:
    """[n, rows, columns], with every singular value brought near 1 by five quintic Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    # Each step multiplies by a polynomial of the small Gram matrix, so the wide matrix is touched only twice.
    gram = matrices @ matrices.mT
    total = identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    constant = 3.4445 * identity
    for _ in range(5):
        factor = torch.baddbmm(constant.add(gram, alpha=-4.775), gram, gram, alpha=2.0315)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrices
