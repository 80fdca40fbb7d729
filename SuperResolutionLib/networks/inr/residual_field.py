"""The default field: sized from the volume, zero at first, and added to a first estimate."""

from __future__ import annotations

from collections.abc import Collection
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...volume.grid import Shape, as_shape
from .field import LEVEL_REPEATS, Lattice, Layout, Level, TwoFactorField

_CELL = 2
_HIDDEN = 16
_CELLS_A_COEFFICIENT = 4
_CELLS_A_NODE = (4, 2.8, 2, 1.4, 1)
"""For the repeating basis levels. One more level, which does not repeat, has a value for every voxel."""
_BASIS_START = 0.02
_BLOB_START = 0.1
_LINEAR_RANGE = 0.5
"""How far below zero a passing channel may go before its ReLU closes."""
_MLP_START = 16.0
"""Large weights, with the output scaled back, make a step on them a fine adjustment and not a pattern in every cell."""
_SHARED_RATE = 0.5
_MLP_RATE = 2.0


class ResidualField:
    """One MLP evaluation gives a cell of 2 x 2 x 2 voxels, which makes the MLP eight times cheaper a voxel."""

    def __init__(self, like: Tensor, without: Collection[str] = ()) -> None:
        self._shape = like.shape
        cells = as_shape(-(-size // _CELL) for size in like.shape)

        def nodes(cells_a_node: float) -> Shape:
            return as_shape(np.ceil(np.divide(cells, cells_a_node)) + 1)

        repeating = (Level(nodes(r * step), 1, r) for r, step in zip(LEVEL_REPEATS, _CELLS_A_NODE, strict=False))
        layout = Layout((Level(cells, _CELL**3, 1), *repeating), nodes(_CELLS_A_COEFFICIENT), _HIDDEN, _CELL)
        field = TwoFactorField(layout, without)
        _start_at_zero(field)
        self._lattice = Lattice(field.to(like.device), cells)
        # Each rate is such that a step moves the voxels by about their residual, however many share the parameter.
        shares = [min(grid[0].numel() / prod(cells), 1.0) for grid in field.grids()]
        rates = [shares[0], *(_SHARED_RATE * share for share in shares[1:])]
        self.parameters = [*field.grids(), *field.mlp()]
        self._rates = rates + [_MLP_RATE / prod(cells)] * len(field.mlp())
        self._rendered: Tensor | None = None

    @torch.enable_grad()
    def approach(self, wanted: Tensor) -> Tensor:
        """One step of gradient descent on the squared distance from `wanted`. Gives the field's new voxels."""
        rendered = self.render() if self._rendered is None else self._rendered
        gradients = torch.autograd.grad(rendered, self.parameters, rendered.detach() - wanted)
        with torch.no_grad():
            for parameter, gradient, rate in zip(self.parameters, gradients, self._rates, strict=True):
                parameter.sub_(gradient, alpha=rate)
        self._rendered = self.render()
        return self._rendered.detach()

    def render(self) -> Tensor:
        voxels = self._lattice.render(1 / _MLP_START**2)
        return voxels if voxels.shape == self._shape else voxels[tuple(map(slice, self._shape))]


@torch.no_grad()
def _start_at_zero(field: TwoFactorField) -> None:
    """The first channels start at zero and pass through the MLP unchanged; its other units are not yet heard.

    So the fit makes headway from its first step. The passing units sit far from ReLU's kink, where a rounding error
    could change a step, and with it the result.
    """
    passed = _CELL**3
    for grid in field.basis or field.grids():
        grid.mul_(_BASIS_START)
    field.grids()[0][:passed] = 0
    identity = _MLP_START * torch.eye(passed)
    field.feature_weight.mul_(_MLP_START)
    field.feature_weight[:passed] = functional.pad(identity, (0, field.feature_weight.shape[1] - passed))
    field.hidden_bias.zero_()[:passed] = _MLP_START * _LINEAR_RANGE
    field.output_weight[:] = functional.pad(identity, (0, _HIDDEN - passed))
    field.output_bias[:] = -field.output_weight @ field.hidden_bias
    if field.blob_weight is not None:
        field.blob_weight.mul_(_BLOB_START)
        field.blob_weight[..., :passed] = 0
