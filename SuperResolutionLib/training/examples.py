"""What each generator of training examples hands to the training loop."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..runtime.device import in_precision


@dataclass(frozen=True, eq=False)
class Batch:
    cubes: Tensor
    """[B, 1, S, S, S] context cubes."""
    truth: Tensor
    """[B, 1, c, c, c] fine cores."""
    spline_error: Tensor
    """[B]: the mean squared error of B-spline interpolation."""
    weight: Tensor
    """[B]: what the relative loss multiplies each mean squared error by."""

    def through(self, model: nn.Module, dtype: torch.dtype) -> Tensor:
        """The model's prediction of `truth`, computed in `dtype`."""
        with in_precision(self.cubes.device, dtype):
            return model(self.cubes).float()
