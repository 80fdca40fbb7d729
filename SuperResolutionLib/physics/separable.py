"""The operator of a scan whose axes are the tile's: one small matrix an axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..runtime.products import product
from ..volume.grid import Box, Grid
from ..volume.matrices import along_axes, linear_matrix
from .operator import Operator, as_tensor, share_inside
from .scan import Scan

_SHARPENING = 0.95
_CROWDED_ERROR = 6.0


class SeparableOperator(Operator):
    def __init__(self, scan: Scan, tile: Grid, device: torch.device) -> None:
        part = scan.cropped(scan.acquisition.samples_within(tile))
        self.centres = part.acquisition.centres(tile)
        """Of the samples along each axis, as continuous indices of the tile."""
        self.tile = tile
        self.ratios = ratios = scan.grid.spacing / tile.spacing
        self.voxels_per_sample = float(ratios.prod())
        self.samples = as_tensor(part.voxels, device)
        self.axis_weights = [
            weights * share_inside(centres, ratio * part.acquisition.fills(axis), scan, tile, axis)
            for axis, (weights, centres, ratio) in enumerate(zip(part.weights, self.centres, ratios, strict=True))
        ]
        self.weights = self._outer(self.axis_weights)

        if uneven := part.acquisition.uneven:
            # Two such slices never agree exactly, and only wild swings between them could satisfy both.
            shape = [-1 if axis == uneven.axis else 1 for axis in range(3)]
            self.model_error = as_tensor(_CROWDED_ERROR * uneven.crowding, device).view(shape)

        self._forward: list[Tensor | None] = [None] * 3
        self._adjoint, self.interpolation, self._response, self._sharpen = (self._forward.copy() for _ in range(4))
        for axis, rows in enumerate(part.acquisition.matrices(tile)):
            if rows is None:
                continue
            forward = self._forward[axis] = as_tensor(rows, device)
            self._adjoint[axis] = forward.T
            self.interpolation[axis] = as_tensor(linear_matrix(self.centres[axis], tile.shape[axis]), device)
            gram = float(ratios[axis]) * forward @ forward.T
            overlap = gram.sum(1).clamp(min=0.5)
            # Magnitudes, because the side lobes of k-space truncation would make some responses negative.
            self._response[axis] = forward.abs() * (overlap / forward.abs().sum(1))[:, None]
            identity = torch.eye(len(rows), device=device)
            sharpen = identity + _SHARPENING * (identity - gram * (overlap[:, None] * overlap).rsqrt())
            self._sharpen[axis] = sharpen * (sharpen.abs() > 1e-7)  # denormal numbers are slow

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
        k, j, i = (as_tensor(factor, self.samples.device) for factor in factors)
        return k[:, None, None] * (j[:, None] * i)
