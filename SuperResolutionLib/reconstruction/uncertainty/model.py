"""From a tile's evidence to the standard deviation of its error. `benchmarks/fit_uncertainty.py` fits the numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from ...physics.operator import Operator
from ...physics.scan import Scan
from ...volume.grid import Box, Grid
from .evidence import STATISTICS, Evidence, gather_evidence

MODEL_FILE = Path(__file__).with_name("model.safetensors")


@dataclass(frozen=True, eq=False)
class VarianceModel:
    """One hidden layer gives the error's variance over the geometric mean of the local mean squares.

    Its inputs are held within the limits of those that it was fitted to, so on unfamiliar scans the variance still
    follows the local contrast.
    """

    local_limits: Tensor
    """[2, feature, 1]."""
    condition_limits: Tensor
    local_weights: Tensor
    """[hidden, feature]."""
    condition_weights: Tensor
    """[hidden + 1, condition]. The last row, like the last bias, gives the rise of the variance between slices."""
    biases: Tensor
    output_weights: Tensor
    """[1, hidden]."""
    output_bias: Tensor

    def variance(
        self, local: Tensor, conditions: Tensor, inferred_share: Tensor | float, noise: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """At the slices, and the logarithm of its rise between them. From [feature, n] and [condition, 1 or n]."""
        inputs, level = relative_to_level(local)
        shifts = self.condition_weights @ conditions.clamp(*self.condition_limits) + self.biases
        hidden = torch.addmm(shifts[:-1], self.local_weights, inputs.clamp_(*self.local_limits)).relu_()
        inferred = ((self.output_weights @ hidden)[0] + level + self.output_bias).exp()
        return inferred_share * inferred + (1 - inferred_share) * noise**2, shifts[-1]

    def deviation(self, evidence: Evidence, box: Box) -> Tensor:
        """On a box of the tile."""
        local, conditions = evidence.local, evidence.conditions[:, None]
        variance, rise = self.variance(local.flatten(1), conditions, evidence.inferred_share, evidence.noise)
        return evidence.on_voxels(variance.sqrt_().view(local.shape[1:]), box, rise / 2)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def relative_to_level(local: Tensor) -> tuple[Tensor, Tensor]:
    """The mean logarithm is the level. It is taken from the statistics, and appended as one more feature."""
    level = local[:STATISTICS].mean(dim=0)
    return torch.cat([local[:STATISTICS] - level, local[STATISTICS:], level[None]]), level


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The expected error of one job's tiles, as a standard deviation on the first scan's normalised scale."""

    scans: Sequence[Scan]
    grid: Grid
    is_guided: bool
    is_interpolated: bool

    def evidence(self, volume: Tensor, operators: Mapping[int, Operator], tile: Box) -> Evidence:
        kind = {"is_guided": self.is_guided, "is_interpolated": self.is_interpolated}
        return gather_evidence(volume, operators, self.scans, self.grid.cropped(tile), **kind)

    def of_tile(self, volume: Tensor, operators: Mapping[int, Operator], tile: Box, part: Box) -> Tensor:
        """`tile` is a box of the grid, and `part` a box of the tile."""
        return _fitted(volume.device).deviation(self.evidence(volume, operators, tile), part)


@cache
def _fitted(device: torch.device) -> VarianceModel:
    return VarianceModel(**{name: tensor.to(device) for name, tensor in load_file(MODEL_FILE).items()})
