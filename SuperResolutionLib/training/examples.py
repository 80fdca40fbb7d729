"""What every source of training examples hands to the training loop."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Batch:
    """The prediction is `model(cubes, **conditions)`."""

    cubes: Tensor
    """[B, 1, S, S, S] context cubes."""
    conditions: dict[str, Tensor]
    truth: Tensor
    """[B, 1, c, c, c] fine cores."""
    spline_error: Tensor
    """[B]: the mean squared error of B-spline interpolation."""
    weight: Tensor
    """[B]: what the relative loss multiplies each mean squared error by."""
