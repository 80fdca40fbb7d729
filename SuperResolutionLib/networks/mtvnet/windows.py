"""Cutting a level's tokens and carriers into windows, shifted or not, and putting them back."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

MASKED = -100.0
"""Added to the score of two tokens that share a shifted window only because the grid was rolled."""


class Tokens(NamedTuple):
    """Cubic grids, flattened with the last axis fastest: [batch, edge^3, channels]."""

    image: Tensor
    carriers: Tensor
    """Their number is 0 in a network without carriers."""


def to_list(grid: Tensor) -> Tensor:
    """[B, C, G, G, G] to [B, G^3, C]. Free for channels-last memory."""
    return grid.permute(0, 2, 3, 4, 1).flatten(1, 3).contiguous()


def to_grid(tokens: Tensor) -> Tensor:
    """[B, G^3, C] to [B, C, G, G, G], in channels-last memory."""
    edge = round(tokens.shape[1] ** (1 / 3))
    return tokens.unflatten(1, (edge, edge, edge)).permute(0, 4, 1, 2, 3)


class Windows(nn.Module):
    """The definition: roll each grid by half a window, cut it into cubes, and join each cube to its carriers."""

    mask: Tensor | None
    """[windows, 1, size, size], for shifted windows."""

    def __init__(self, per_axis: int, window: int, carriers: int, shifted: bool = False) -> None:
        super().__init__()
        self.per_axis, self.window, self.carriers, self.shifted = per_axis, window, carriers, shifted
        mask = None
        if shifted:
            zones = self.zones()
            mask = MASKED * (zones[:, None, :, None] != zones[:, None, None, :])
        self.register_buffer("mask", mask, persistent=False)

    def cut(self, tokens: Tokens) -> Tensor:
        """[batch, windows, window^3 + carriers^3, channels]."""
        return torch.cat([self._cut(tokens.image, self.window), self._cut(tokens.carriers, self.carriers)], dim=2)

    def join(self, windows: Tensor) -> Tokens:
        image, carriers = windows.split([self.window**3, self.carriers**3], dim=2)
        return Tokens(self._join(image, self.window), self._join(carriers, self.carriers))

    def positions(self) -> Tensor:
        """[windows, size]: where each member of each window stands in the tokens followed by the carriers."""
        counts = [(self.per_axis * edge) ** 3 for edge in (self.window, self.carriers)]
        return Windows.cut(self, Tokens(*torch.arange(sum(counts)).view(1, -1, 1).split(counts, dim=1)))[0, ..., 0]

    def zones(self) -> Tensor:
        """[windows, size]: bit a is set for members that the roll carried round the end of axis a."""
        grids = []
        for edge in (self.window, self.carriers):
            wrapped = (torch.arange(self.per_axis * edge) < edge // 2).long()
            grids.append((wrapped[:, None, None] + 2 * wrapped[:, None] + 4 * wrapped).view(1, -1, 1))
        return Windows.cut(self, Tokens(*grids))[0, ..., 0]

    def _cut(self, tokens: Tensor, edge: int) -> Tensor:
        batch, channels, count = len(tokens), tokens.shape[-1], self.per_axis
        grid = self._roll(tokens.reshape(batch, *[count * edge] * 3, channels), -(edge // 2))
        cubes = grid.reshape(batch, *[count, edge] * 3, channels).permute(0, 1, 3, 5, 2, 4, 6, 7)
        return cubes.reshape(batch, count**3, edge**3, channels)

    def _join(self, windows: Tensor, edge: int) -> Tensor:
        batch, channels, count = len(windows), windows.shape[-1], self.per_axis
        cubes = windows.reshape(batch, *[count] * 3, *[edge] * 3, channels).permute(0, 1, 4, 2, 5, 3, 6, 7)
        return self._roll(cubes.reshape(batch, *[count * edge] * 3, channels), edge // 2).flatten(1, 3)

    def _roll(self, grid: Tensor, by: int) -> Tensor:
        return grid.roll((by, by, by), (1, 2, 3)) if self.shifted and by else grid


class GatheredWindows(Windows):
    """The same windows, with the roll and the cut as one gather."""

    order: Tensor
    inverse: Tensor

    def __init__(self, per_axis: int, window: int, carriers: int, shifted: bool = False) -> None:
        super().__init__(per_axis, window, carriers, shifted)
        self.arrange(self.positions())

    def arrange(self, positions: Tensor) -> None:
        self.layout = tuple(positions.shape)
        self.register_buffer("order", positions.flatten(), persistent=False)
        self.register_buffer("inverse", self.order.argsort(), persistent=False)

    def cut(self, tokens: Tokens) -> Tensor:
        members = torch.cat(tokens, dim=1) if self.carriers else tokens.image
        return _Permutation.apply(members, self.order, self.inverse).unflatten(1, self.layout)

    def join(self, windows: Tensor) -> Tokens:
        members = _Permutation.apply(windows.flatten(1, 2), self.inverse, self.order)
        count = (self.per_axis * self.window) ** 3
        return Tokens(*members.split([count, members.shape[1] - count], dim=1))


class _Permutation(torch.autograd.Function):
    """A gather whose gradient is the inverse gather, which is several times faster than the general scatter."""

    @staticmethod
    def forward(context: Any, members: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        context.inverse = inverse
        return members.index_select(1, order)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(1, context.inverse), None, None
