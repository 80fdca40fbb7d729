"""A stack's view of one tile of the output: its samples there, and the linear map from the tile to them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ..volume.grid import Box, Grid, as_box
from ..volume.matrices import along_axes
from ..volume.resample import restoration_matrices
from .acquisition import Acquisition, AxisSampling
from .stack import Stack


class View(ABC):
    samples: Tensor
    trust: Tensor
    """From 0 to 1 for each sample."""
    voxels_a_sample: float

    @abstractmethod
    def observe(self, volume: Tensor) -> Tensor:
        """The samples that the scanner would take of the tile."""

    @abstractmethod
    def transpose(self, samples: Tensor) -> Tensor:
        """The adjoint of `observe`."""

    @abstractmethod
    def spread(self, samples: Tensor) -> Tensor:
        """A smooth tile that `observe` turns into about these samples."""

    @abstractmethod
    def positions(self) -> np.ndarray:
        """[*samples.shape, 3]: the samples' centres, as continuous indices of the tile."""

    def misfit(self, volume: Tensor) -> Tensor:
        return self.samples - self.observe(volume)


class ParallelView(View):
    """For a stack whose axes are the tile's: one small matrix an axis."""

    def __init__(self, stack: Stack, box: Box, tile: Grid, device: torch.device) -> None:
        def tensors(arrays: Iterable[np.ndarray | None]) -> list[Tensor | None]:
            return [None if array is None else as_tensor(array, device) for array in arrays]

        acquisition = Acquisition(stack.grid.cropped(box), stack.profiles)
        matrices = acquisition.matrices(tile)
        self._axes = AxisSampling.between(acquisition.grid, tile)
        self._observe = tensors(matrices)
        self._spread = tensors(
            None if matrix is None else matrix * within_reach(axis.fine_positions, axis.coarse_count)[:, None]
            for matrix, axis in zip(restoration_matrices(acquisition, tile), self._axes, strict=True)
        )
        self._seen = tensors(None if matrix is None else _orthonormal(matrix) for matrix in matrices)
        self.samples = as_tensor(stack.voxels[box], device)
        k, j, i = (trust[side] for trust, side in zip(stack.trust, box, strict=True))
        self.trust = as_tensor(k[:, None, None] * j[:, None] * i, device)
        self.voxels_a_sample = float(np.prod([axis.ratio for axis in self._axes]))

    def observe(self, volume: Tensor) -> Tensor:
        return along_axes(self._observe, volume)

    def transpose(self, samples: Tensor) -> Tensor:
        return along_axes(_transposed(self._observe), samples)

    def spread(self, samples: Tensor) -> Tensor:
        return along_axes(self._spread, samples)

    def visible(self, volume: Tensor) -> Tensor:
        """The orthogonal projection of `volume` onto what the trusted samples see."""
        return along_axes(_transposed(self._seen), along_axes(self._seen, volume) * self.trust)

    def positions(self) -> np.ndarray:
        return np.stack(np.meshgrid(*(axis.centres for axis in self._axes), indexing="ij"), axis=-1)


def samples_within(grid: Grid, tile: Grid) -> Box:
    """The samples of a parallel grid whose centres lie in the tile or, failing that, the nearest."""
    ends = grid.to_index(tile.corners_lps())
    starts = np.ceil(ends.min(axis=0) - 1e-3).clip(0, np.subtract(grid.shape, 1))
    return as_box(starts, np.floor(ends.max(axis=0) + 1 + 1e-3).clip(starts + 1, grid.shape))


def share_inside(positions: np.ndarray, stack: Stack, tile: Grid) -> np.ndarray:
    """1 for samples whose slice thickness lies within the tile, falling to 0 as their centres leave it."""
    slice_step = stack.grid.index_map_to(tile)[:3, stack.thick_axis]
    share = np.ones(positions.shape[:-1], np.float32)
    for axis, size in enumerate(tile.shape):
        depth = size / 2 - np.abs(positions[..., axis] - (size - 1) / 2)
        share = np.minimum(share, depth / max(abs(float(slice_step[axis])) / 2, 0.5))
    return share.clip(0) ** 4


def within_reach(positions: np.ndarray, count: int) -> np.ndarray:
    """Whether continuous indices lie within one step of the samples, which say nothing of what is farther."""
    return (positions > -1.01) & (positions < count + 0.01)


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """The orthonormal rows nearest to these, so that each still belongs to its sample."""
    powers, vectors = np.linalg.eigh(rows @ rows.T)
    powers = np.maximum(powers, 1e-3 * powers.max() + 1e-12)
    result = (vectors * powers**-0.5) @ vectors.T @ rows
    return np.where(np.abs(result) < 1e-7, 0, result)  # denormal numbers are slow


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """A float32 copy. The conversion comes first because Apple's GPUs have no float64."""
    return torch.from_numpy(np.array(array, np.float32, order="C")).to(device)


def _transposed(matrices: list[Tensor | None]) -> list[Tensor | None]:
    return [None if matrix is None else matrix.T for matrix in matrices]
