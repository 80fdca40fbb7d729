"""Batches for the unrolled network: cubes of anatomy with their scans, as plain tensors of fixed shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..networks.mtvnet.unrolled.problem import Problem
from ..physics.operator import Operator
from ..volume.grid import Box
from .examples import Batch
from .scanners import FORWARD, INTERPOLATION, RESPONSE, SHARPEN, SPLINE, Scanner

_NEGLIGIBLE_ERROR = 3e-6
"""About 55 dB."""


def along_each(matrices: Tensor, volumes: Tensor) -> Tensor:
    """[B, axis, edge, edge] on [B, edge, edge, edge]. Each product takes the last axis and puts it first."""
    for axis in (2, 1, 0):
        volumes = (matrices[:, axis] @ volumes.flatten(1, 2).transpose(1, 2)).view(volumes.shape)
    return volumes


def outer(factors: Tensor) -> Tensor:
    """[..., axis, edge] to their product, [..., edge, edge, edge]."""
    k, j, i = factors.unbind(-2)
    return k[..., :, None, None] * (j[..., None, :, None] * i[..., None, None, :])


class BatchedOperator(Operator):
    """A `SeparableOperator` for each example of a batch."""

    def __init__(self, samples: Tensor, matrices: Tensor, per_axis: Tensor, voxels_per_sample: Tensor) -> None:
        self.samples, self._matrices = samples, matrices
        self.weights, self.model_error = outer(per_axis[:, 0]), per_axis[:, 1, 0, :, None, None]
        self.voxels_per_sample = voxels_per_sample.view(-1, 1, 1, 1)  # type: ignore[assignment]

    def forward(self, volume: Tensor) -> Tensor:
        return along_each(self._matrices[:, FORWARD], volume)

    def adjoint(self, samples: Tensor) -> Tensor:
        return along_each(self._matrices[:, FORWARD].transpose(2, 3), samples)

    def interpolate(self, samples: Tensor) -> Tensor:
        return along_each(self._matrices[:, INTERPOLATION], samples)

    def first_estimate(self) -> Tensor:
        return self.interpolate(self.samples)

    def response(self, variance: Tensor) -> Tensor:
        return along_each(self._matrices[:, RESPONSE], variance)

    def sharpen(self, residual: Tensor) -> Tensor:
        return along_each(self._matrices[:, SHARPEN], residual)

    def within(self, box: Box) -> Tensor:
        raise TypeError("examples have no place in a result")


@dataclass(frozen=True, eq=False)
class ProblemBatch(Batch):
    """Its `cubes` are the samples, [B, stack, edge, edge, edge], with zeros beyond each stack's own."""

    conditions: dict[str, Tensor]
    """The scanners' tensors, and the noise that the network is given."""

    @classmethod
    def of(cls, scanners: dict[str, Tensor], samples: Tensor, noise: Tensor, truth: Tensor) -> ProblemBatch:
        spline = along_each(scanners["matrices"][:, 0, SPLINE], samples[:, 0])
        error = (spline - truth).square().mean((1, 2, 3))
        return cls(samples, truth[:, None], error, 1 / (error + _NEGLIGIBLE_ERROR), scanners | {"noise": noise})

    def problem(self) -> Problem:
        given = self.conditions
        parts = (self.cubes, given["matrices"], given["per_axis"], given["voxels_per_sample"])
        operators = [BatchedOperator(*(part[:, stack] for part in parts)) for stack in range(self.cubes.shape[1])]
        return Problem(operators, given["description"], given["noise"])

    def through(self, model: nn.Module, dtype: torch.dtype) -> Tensor:
        return model(self.problem(), dtype)[:, None]


def stacked(scanners: Sequence[Scanner]) -> dict[str, Tensor]:
    names = ("matrices", "per_axis", "voxels_per_sample", "description")
    return {name: torch.stack([getattr(scanner, name) for scanner in scanners]) for name in names}


def white_noise_of(samples: Tensor, per_axis: Tensor) -> Tensor:
    """As `physics.noise.white_noise`, for each of a batch of padded stacks, and without waiting for the device."""
    present = (per_axis[:, 0] > 0).float()
    responses = samples.diff(2, 1).diff(2, 2).diff(2, 3).abs() * outer(present[..., 2:] * present[..., :-2])
    responses = responses.flatten(1)[:, ::7]
    median = torch.where(responses > 1e-5, responses, torch.nan).nanmedian(1).values
    return median.nan_to_num() / (0.6745 * 6**1.5)
