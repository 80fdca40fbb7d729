"""The operator of a scan whose axes are the tile's: one small matrix an axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..runtime.products import product
from ..runtime.transfers import constant
from ..volume.grid import Box, Grid
from ..volume.matrices import along_axes, linear_matrix
from .acquisition import AxisAcquisition
from .operator import Operator, as_tensor, share_inside
from .scan import Scan

_SHARPENING = 0.95
_CROWDED_ERROR = 6.0


class SeparableOperator(Operator):
    def __init__(self, scan: Scan, tile: Grid, device: torch.device) -> None:
        part = scan.cropped(scan.acquisition.samples_within(tile))
        self.centres = part.acquisition.centres(tile)
        """The centres of the samples along each axis, as continuous indices of the tile."""
        self.tile = tile
        self.ratios = ratios = scan.grid.spacing / tile.spacing
        self.voxels_per_sample = float(ratios.prod())
        self.samples = as_tensor(part.voxels, device)
        self.axis_weights = [
            weights * share_inside(centres, ratio * part.acquisition.relative_thicknesses(axis), scan, tile, axis)
            for axis, (weights, centres, ratio) in enumerate(zip(part.weights, self.centres, ratios, strict=True))
        ]
        self.weights = self._outer(self.axis_weights)

        if uneven := part.acquisition.uneven:
            # Two such slices never agree exactly, and only wild swings between them could satisfy both.
            shape = [-1 if axis == uneven.axis else 1 for axis in range(3)]
            self.model_error = constant(_CROWDED_ERROR * uneven.crowding, device).view(shape)

        kinds = zip(*(_axis_matrices(part.acquisition.along(axis, tile), device) for axis in range(3)), strict=True)
        self._forward, self._adjoint, self.interpolation, self._response, self._sharpen = map(list, kinds)

    def along(self, axis: int) -> tuple[Tensor | None, ...]:
        """The matrices of `forward`, `interpolate`, `response` and `sharpen`; None where they change nothing."""
        return self._forward[axis], self.interpolation[axis], self._response[axis], self._sharpen[axis]

    def forward(self, volume: Tensor) -> Tensor:
        return along_axes(self._forward, volume, product)

    def adjoint(self, samples: Tensor) -> Tensor:
        return along_axes(self._adjoint, samples, product)

    def interpolate(self, samples: Tensor) -> Tensor:
        return along_axes(self.interpolation, samples, product)

    def first_estimate(self) -> Tensor:
        return along_axes(self.interpolation, self.samples, product).clone()

    def within(self, box: Box) -> Tensor:
        sides = zip(self.centres, box, strict=True)
        return self._outer([(centres >= side.start - 0.5) & (centres < side.stop - 0.5) for centres, side in sides])

    def response(self, variance: Tensor) -> Tensor:
        return along_axes(self._response, variance, product)

    def sharpen(self, residual: Tensor) -> Tensor:
        return along_axes(self._sharpen, residual, product)

    def _outer(self, factors: Sequence[np.ndarray]) -> Tensor:
        k, j, i = (constant(np.asarray(factor, np.float32), self.samples.device) for factor in factors)
        return k[:, None, None] * (j[:, None] * i)


@lru_cache(256)
def _axis_matrices(axis: AxisAcquisition, device: torch.device) -> tuple[Tensor | None, ...]:
    """The matrices of `forward`, `adjoint`, `interpolate`, `response` and `sharpen`. A row of tiles shares them."""
    if (rows := axis.matrix()) is None:
        return (None,) * 5
    with torch.inference_mode(False), torch.no_grad():
        forward = as_tensor(rows, device)
        interpolation = as_tensor(linear_matrix(np.array(axis.centres), axis.fine_count), device)
        gram = axis.ratio * forward @ forward.T
        overlap = gram.sum(1).clamp(min=0.5)
        # Magnitudes, because the side lobes of k-space truncation would make some responses negative.
        response = forward.abs() * (overlap / forward.abs().sum(1))[:, None]
        identity = torch.eye(len(rows), dtype=forward.dtype, device=device)
        sharpen = identity + _SHARPENING * (identity - gram * (overlap[:, None] * overlap).rsqrt())
        return forward, forward.T, interpolation, response, sharpen * (sharpen.abs() > 1e-7)  # denormals are slow
