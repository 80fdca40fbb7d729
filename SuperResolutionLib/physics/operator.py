"""A scan's view of one tile of the output: its samples there, and the linear map from the tile to them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..runtime.transfers import upload
from ..volume.grid import Box, Grid
from .scan import Scan

PHASES = 128
"""Positions are rounded to this share of a voxel, so that each distinct matrix row is computed once."""
_PROFILE_REACH = 0.9
"""In full widths at half maximum: how far a sample's centre must lie within a tile for the tile to hold all it sees."""


class Operator(ABC):
    samples: Tensor
    weights: Tensor
    """From 0 to 1 for each sample."""
    voxels_per_sample: float
    model_error: Tensor | float = 0.0
    """Each sample's model error variance, over the variance of the edges that it crosses."""
    weigh_bands: Callable[[Tensor], Tensor] = staticmethod(lambda residual: residual)
    """A symmetric filter that weakens the bands of a residual in which the samples err systematically."""

    @abstractmethod
    def forward(self, volume: Tensor) -> Tensor:
        """The samples that the scanner would take of the tile."""

    @abstractmethod
    def adjoint(self, samples: Tensor) -> Tensor:
        """The exact transpose of `forward`."""

    @abstractmethod
    def interpolate(self, samples: Tensor) -> Tensor:
        """Linearly, onto the tile."""

    @abstractmethod
    def within(self, box: Box) -> Tensor:
        """1 for each sample whose centre lies in a box of the tile, and 0 for the others."""

    def residual(self, volume: Tensor) -> Tensor:
        return self.samples - self.forward(volume)

    def first_estimate(self) -> Tensor:
        """A new tensor, with the samples' mean where there are none."""
        mean = self.samples.mean()
        return self.interpolate(self.samples - mean) + mean

    def response(self, variance: Tensor) -> Tensor:
        """The row sums of A C A', where C is `variance`: how far each sample moves when all multipliers are 1."""
        back_projection = self.adjoint(torch.full_like(self.samples, self.voxels_per_sample))
        return self.forward(back_projection.abs_().mul_(variance)).abs_()

    def sharpen(self, residual: Tensor) -> Tensor:
        """A symmetric preconditioner that lifts the fine patterns to which overlapping samples respond weakly."""
        return residual


def share_inside(centres: Any, widths: Any, scan: Scan, tile: Grid, axis: int) -> Any:
    """Weights that fall to 0 for samples that see past a face of the tile behind which the scan goes on.

    `centres` and `widths`, two arrays or two tensors, are in the tile's voxels along its `axis`.
    """
    size, ends = tile.shape[axis], tile.to_index(scan.grid.corners_lps())[:, axis]
    reach = (_PROFILE_REACH * widths - 0.4).clip(min=0.5)
    faces = (centres + 0.5, -0.5 - ends.min()), (size - 0.5 - centres, ends.max() - size + 0.5)
    near, far = (depth / reach if beyond > 0.51 else (depth > -reach) * 1.0 for depth, beyond in faces)
    return near.clip(max=far).clip(0, 1) ** 4


def matrix_rows(build: Callable[[np.ndarray], np.ndarray], positions: np.ndarray, device: torch.device) -> Tensor:
    """[*positions.shape, n]: the row that `build` makes for each position."""
    distinct, index = np.unique(np.rint(positions * PHASES), return_inverse=True)
    return as_tensor(build(distinct / PHASES), device)[torch.as_tensor(index.reshape(positions.shape), device=device)]


def as_tensor(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """In float32. The conversion comes first because Apple's GPUs have no float64."""
    return upload(array if isinstance(array, Tensor) else np.asarray(array, np.float32), device)
