"""Between voxels and cells of 2 x 2 x 2. A grid of features is [batch, k, j, i, channels]."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .config import CELL


class Cells:
    """For volumes of one shape, with or without a batch axis. Their axes are put in `order` and lengthened to fit."""

    def __init__(self, shape: torch.Size, order: tuple[int, ...], mirrored: tuple[int, ...] = ()) -> None:
        self._shape, self._order = shape, order
        self._mirrored = [1 + axis for axis in mirrored]
        self._padding = [end for size in reversed(shape[-3:]) for end in (0, -size % CELL)]

    def of(self, volume: Tensor) -> Tensor:
        """[batch, 8, k, j, i]. With a cell's voxels first, this copy and the sums over them run along whole rows."""
        volume = volume.reshape(-1, *self._shape[-3:])
        if self._mirrored:
            volume = volume.flip(self._mirrored)
        if any(self._padding):
            volume = functional.pad(volume, self._padding, "replicate")
        batch, k, j, i = volume.shape
        split = volume.reshape(batch, k // 2, 2, j // 2, 2, i // 2, 2)
        return split.permute(0, *(2 + 2 * a for a in self._order), *(1 + 2 * a for a in self._order)).flatten(1, 3)

    def volume(self, cells: Tensor) -> Tensor:
        places = [self._order.index(axis) for axis in range(3)]
        split = cells.unflatten(1, (2, 2, 2)).permute(0, *(part + place for place in places for part in (4, 1)))
        k, j, i = self._shape[-3:]
        whole = split.reshape(len(cells), *(2 * cells.shape[2 + place] for place in places))
        whole = whole[:, :k, :j, :i]
        return (whole.flip(self._mirrored) if self._mirrored else whole).reshape(self._shape)


def gathered(grid: Tensor, edge: int = 2) -> Tensor:
    """[B, k, j, i, C] to [B, k / edge, j / edge, i / edge, edge^3, C]."""
    batch, k, j, i, channels = grid.shape
    split = grid.reshape(batch, k // edge, edge, j // edge, edge, i // edge, edge, channels)
    return split.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4, 6)


def scattered(groups: Tensor, edge: int = 2) -> Tensor:
    """The inverse of `gathered`."""
    batch, k, j, i, _, channels = groups.shape
    return interleaved(groups, edge).reshape(batch, k * edge, j * edge, i * edge, channels)


def interleaved(groups: Tensor, edge: int = 2) -> Tensor:
    """`scattered` as a view, [B, k, edge, j, edge, i, edge, C]."""
    return groups.unflatten(4, (edge, edge, edge)).permute(0, 1, 4, 2, 5, 3, 6, 7)


def spread(grid: Tensor, times: int) -> Tensor:
    """Trilinearly to cells `times` as fine, as three products that are quick to differentiate."""
    batch, k, j, i, channels = grid.shape
    for leading, count in ((batch * k * j, i), (batch * k, j), (batch, k)):
        centres = torch.arange(count * times, device=grid.device)
        positions = ((centres + 0.5) / times - 0.5).clamp(0, count - 1)
        weights = (1 - (positions[:, None] - centres[:count]).abs()).clamp(min=0).to(grid.dtype)
        grid = weights @ grid.reshape(leading, count, -1)
    return grid.view(batch, k * times, j * times, i * times, channels)
