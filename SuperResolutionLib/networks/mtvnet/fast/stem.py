"""The stem, folded. Up to its only activation it is affine in the image, so each output is one kernel on the input.

For L3 that turns 353 GFLOP into 4.5, and a tensor of 1 GB is never made.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..network import Stem
from ..transformer import LEAK
from .kernels import Convolution, Dense


class FoldedStem(nn.Module):
    """The folded kernels see the image itself, so they stay in float32."""

    def __init__(self, stem: Stem, dtype: torch.dtype) -> None:
        super().__init__()
        shallow, embed = (cast(list[nn.Conv3d], list(layers)) for layers in (stem.shallow, stem.embed))
        self.dtype = dtype
        self.coarse = nn.ModuleList(
            FoldedChain(shallow[: level + 1], stem.sizes[: level + 1], embed[level]) for level in range(len(embed) - 1)
        )
        self.finest = FoldedChain(shallow, stem.sizes, None)
        self.refine = Convolution.like(stem.refine).to(dtype)
        self.embed = Convolution.like(embed[-1]).to(dtype)

    def forward(self, cubes: Tensor) -> tuple[list[Tensor], Tensor]:
        features = self.refine(functional.leaky_relu_(self.finest(cubes), LEAK))
        return [*(chain(cubes).to(self.dtype) for chain in self.coarse), self.embed(features)], features


class FoldedChain(nn.Module):
    """Convolutions on ever smaller central cubes, and perhaps a patch embedding, as one strided kernel.

    Outputs near a face see zero padding somewhere along the chain, and have kernels of their own.
    """

    def __init__(self, chain: Sequence[nn.Conv3d], sizes: Sequence[int], embed: nn.Conv3d | None) -> None:
        super().__init__()
        self.stride, padding = (embed.stride[0], int(embed.padding[0])) if embed else (1, 0)
        self.edge = self.stride + 2 * len(chain)
        self.count = sizes[-1] // self.stride
        self.channels = (embed or chain[-1]).out_channels
        self.first = (sizes[0] - sizes[-1]) // 2 - padding - len(chain)
        """The first input voxel that the first output reads; negative outside the cube."""

        alike = groupby(range(self.count), lambda n: tuple(_unpadded(n * self.stride - padding, self.stride, sizes)))
        runs = [(masks, list(outputs)) for masks, outputs in alike]
        self.cases = list(product([slice(outputs[0], outputs[-1] + 1) for _, outputs in runs], repeat=3))
        patterns = product([masks for masks, _ in runs], repeat=3)
        self.kernels = nn.ModuleList(_fold(chain, embed, pattern) for pattern in patterns)

    def forward(self, cubes: Tensor) -> Tensor:
        stop = self.first + (self.count - 1) * self.stride + self.edge
        patches = functional.pad(cubes[:, 0], (-self.first, stop - cubes.shape[-1]) * 3)  # negative amounts crop
        for axis in (1, 2, 3):
            patches = patches.unfold(axis, self.edge, self.stride)
        outputs = cubes.new_empty(*patches.shape[:4], self.channels)
        for case, kernel in zip(self.cases, self.kernels, strict=True):
            outputs[:, *case] = kernel(patches[:, *case].flatten(4))
        return outputs.permute(0, 4, 1, 2, 3)


Masks = tuple[tuple[bool, ...], ...]


def _unpadded(start: int, width: int, sizes: Sequence[int]) -> Iterator[tuple[bool, ...]]:
    """Going back along the chain from one output: which of the voxels that it reads, along one axis, are real.

    Each convolution gives two masks, for its output and for its input.
    """
    for level in reversed(range(len(sizes))):
        yield tuple(0 <= start + tap < sizes[level] for tap in range(width))
        start, width = start - 1, width + 2
        yield tuple(0 <= start + tap < sizes[level] for tap in range(width))
        start += (sizes[max(level - 1, 0)] - sizes[level]) // 2


def _fold(chain: Sequence[nn.Conv3d], embed: nn.Conv3d | None, pattern: tuple[Masks, ...]) -> Dense:
    masks = (
        torch.tensor(depth)[:, None, None] & torch.tensor(height)[:, None] & torch.tensor(width)
        for depth, height, width in zip(*pattern, strict=True)
    )
    kernel = embed.weight if embed else torch.eye(chain[-1].out_channels)[..., None, None, None]
    bias = torch.zeros(len(kernel))
    for layer in reversed(chain):
        kernel = kernel * next(masks)
        bias = bias + kernel.sum((2, 3, 4)) @ cast(Tensor, layer.bias)
        kernel = functional.conv_transpose3d(kernel, layer.weight) * next(masks)
    return Dense(kernel.flatten(1), bias)
