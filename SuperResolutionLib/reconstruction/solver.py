"""Minimise  sum_i |W_i (A_i x - y_i)|^2 + R(x)  by turns of a prior step and a data step, with momentum.

The data step is  x += C A' (A C A' + s)^-1 (y - A x),  where C is the prior's local variance: large at edges and small
in quiet tissue, so that a correction lands where the estimate is least sure. Each turn takes one iteration on that
inverse and carries its multipliers on to the next. Nothing here waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from ..physics.operator import Operator

_MOMENTUM = 0.92
_MEMORY = 0.5
"""The share of the multipliers that a turn keeps. With this momentum, more would make weakly seen patterns swing."""
_RELAXATION = 0.9
_QUIET_RESPONSE = 1.0
"""Above that of any sample in quiet tissue."""
_MOST_OVERSHOOT = 0.9
"""As a multiple of the step that is best along its direction. It keeps momentum stable, whatever the profile."""


class Prior(Protocol):
    variance: Tensor
    """C, for each voxel."""

    def update(self, volume: Tensor, step: int) -> bool:
        """Look at the estimate before a step. True if `variance` changed."""

    def step(self, volume: Tensor, back_projection: Tensor) -> None:
        """Move `volume`, in place, by `variance` times (`back_projection` less the penalty's gradient)."""

    def project(self, volume: Tensor) -> Tensor:
        """The nearest volume that the prior allows. It may reuse `volume`."""


class DataTerm:
    def __init__(self, operator: Operator, samples: Tensor, regularisation: float) -> None:
        """`regularisation` is the prior's weight against samples of full weight."""
        self.operator, self.samples, self.regularisation = operator, samples, regularisation
        self._multipliers = torch.zeros_like(operator.samples)
        self._scale = self._relaxed_scale = self._tolerance = self._multipliers

    def precondition(self, variance: Tensor) -> None:
        response = self.operator.response(variance)
        at_edges = self.operator.model_error * (response - _QUIET_RESPONSE).clamp_(min=0)
        self._tolerance = (self.regularisation + at_edges) / self.operator.weights.clamp(min=1e-6)
        self._scale = (response + self._tolerance).rsqrt_()
        self._relaxed_scale = _RELAXATION * self._scale

    def step(self, volume: Tensor, variance: Tensor, back_projection: Tensor, scratch: Tensor) -> None:
        """Move `volume` towards the samples, and add what moved it to `back_projection`."""
        operator, density = self.operator, self.operator.voxels_per_sample
        residual = (self.samples - operator.forward(volume)).addcmul_(
            self._tolerance, self._multipliers.mul_(_MEMORY), value=-1
        )
        change = operator.sharpen(operator.weigh_bands(self._scale * residual)).mul_(self._relaxed_scale)
        force = operator.adjoint(change * density).contiguous()
        move = torch.mul(force, variance, out=scratch)
        flat = change.reshape(-1)
        curvature = torch.add(flat.dot((self._tolerance * change).reshape(-1)), _dot(force, move), alpha=1 / density)
        share = flat.dot(residual.reshape(-1)).div_(curvature.add_(1e-30)).mul_(_MOST_OVERSHOOT).clamp_(0, 1)
        self._multipliers.addcmul_(change, share)
        volume.addcmul_(move, share)
        back_projection.addcmul_(force, share)


def solve(start: Tensor, terms: Sequence[DataTerm], prior: Prior, steps: int, tick: Callable[[], object]) -> Tensor:
    """`start` is used up. The first term has the last word in each turn, and `tick` is called before each."""
    volume = prior.project(start.contiguous())  # or momentum would carry that move on, and overshoot
    previous, back_projection, scratch = volume.clone(), torch.zeros_like(volume), torch.empty_like(volume)
    for step in range(steps):
        tick()
        if prior.update(volume, step):
            for term in terms:
                term.precondition(prior.variance)
        volume, previous = previous.lerp_(volume, 1 + _MOMENTUM), volume
        prior.step(volume, back_projection.mul_(_MEMORY))
        for term in reversed(terms):
            term.step(volume, prior.variance, back_projection, scratch)
        volume = prior.project(volume)
    return volume


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return torch.dot(first.reshape(-1), second.reshape(-1))
