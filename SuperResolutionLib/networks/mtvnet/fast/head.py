"""The head, in slabs. Each upsampler becomes a convolution on the coarser grid, and the finest grid is never stored."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....volume.grid import Box, as_box, box_shape, relative_box, whole_box
from ..network import Head
from ..transformer import LEAK
from ..upsampling import NearestStage, ShuffleStage, TokenDeconvolution
from .kernels import Convolution, Dense

_SLAB_VALUES = {"cpu": 2**21, "gpu": 2**27}
"""The size of the widest tensor. A CPU wants it in its cache, and a GPU wants few launches."""


class Subvoxel(nn.Module):
    """A 3^3 convolution that gives each voxel's factor^3 sub-voxels, then a leak for each channel."""

    slopes: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, slopes: Tensor | float | None) -> None:
        """`weight` is [r, r, r, outputs, inputs, 3, 3, 3]; `bias` and `slopes` broadcast to its first four axes."""
        super().__init__()
        self.factor, self.channels = len(weight), weight.shape[3]

        def spread(values: Tensor | float | None) -> Tensor | None:
            return (
                None if values is None else torch.as_tensor(values).detach().expand(weight.shape[:4]).flatten().clone()
            )

        self.convolution = Convolution(weight.flatten(0, 3), spread(bias))
        self.register_buffer("slopes", spread(slopes))

    def blocks(self, padded: Tensor) -> Tensor:
        """[B, D+2, H+2, W+2, inputs] to [B, D, H, W, r^3 outputs]."""
        blocks = self.convolution(padded.permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)
        if self.slopes is None:
            return blocks
        return functional.prelu(blocks.flatten(0, 3), self.slopes).view(blocks.shape)

    def forward(self, padded: Tensor) -> Tensor:
        """[B, D+2, H+2, W+2, inputs] to [B, rD, rH, rW, outputs]."""
        return _interleaved(self.blocks(padded), self.factor)


def _interleaved(blocks: Tensor, factor: int) -> Tensor:
    batch, *shape, _ = blocks.shape
    blocks = blocks.unflatten(4, (factor, factor, factor, -1)).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return blocks.reshape(batch, *(factor * size for size in shape), -1)


def _plain(layer: nn.Conv3d, slope: float | None) -> Subvoxel:
    return Subvoxel(layer.weight[None, None, None], layer.bias, slope)


def as_subvoxel(stage: nn.Module) -> list[Subvoxel]:
    if isinstance(stage, ShuffleStage):
        weight, bias = (
            cast(Tensor, tensor).unflatten(0, (-1, *[stage.factor] * 3)).movedim(0, 3)
            for tensor in (stage.expand.weight, stage.expand.bias)
        )
        narrow = [_plain(stage.narrow, None)] if isinstance(stage.narrow, nn.Conv3d) else []
        return [*narrow, Subvoxel(weight, bias, stage.activation.weight)]
    if isinstance(stage, NearestStage):
        # Fine tap t of sub-voxel a reads the coarse voxel that holds a + t - 1.
        reads = (torch.arange(stage.factor)[:, None] + torch.arange(3) - 1) // stage.factor + 1
        return [Subvoxel(_retapped(stage.smooth.weight, functional.one_hot(reads, 3)), stage.smooth.bias, LEAK)]
    assert isinstance(stage, TokenDeconvolution)
    # Sub-voxel a takes tap a + 4 - 2j of the transposed kernel from coarse neighbour j.
    taps = functional.one_hot(torch.arange(2)[:, None] + 4 - 2 * torch.arange(3), 6).transpose(1, 2)
    weight = _retapped(stage.deconvolution.weight.transpose(0, 1), taps)
    return [Subvoxel(weight, stage.deconvolution.bias, stage.activation.weight)]


def _retapped(weight: Tensor, taps: Tensor) -> Tensor:
    """[o, i, t, t, t] to [r, r, r, o, i, n, n, n], by the same [r, t, n] map on each axis."""
    taps = taps.to(weight.dtype)
    return torch.einsum("oituv,atl,bum,cvn->abcoilmn", weight, taps, taps, taps)


class TokenUpsampler(nn.Module):
    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        (self.subvoxel,) = as_subvoxel(stage)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.subvoxel(functional.pad(tokens.permute(0, 2, 3, 4, 1), (0, 0, *[1] * 6))).permute(0, 4, 1, 2, 3)


class SlabHead(nn.Module):
    """The last convolution is turned round: each block of the last stage adds its share to the voxels near it.

    So slabs need no overlap, and the sums that make the image are in float32 whatever the features' type.
    """

    bias: Tensor

    def __init__(self, head: Head, dtype: torch.dtype) -> None:
        super().__init__()
        self.steps = [step.to(dtype) for stage in head.stages for step in as_subvoxel(stage)]
        if head.fine:
            self.steps.append(_plain(head.fine, LEAK).to(dtype))
        self.owned = nn.ModuleList(self.steps)  # so that they move to a device with this module
        self.factor = r = self.steps[-1].factor if self.steps else 1
        self.span = 1 + -(-2 // r)
        """Blocks along an axis that one block's share covers, counted from one voxel before it."""
        # Sub-voxel a reaches place a + 2 - t of its share through tap t.
        places = functional.one_hot(torch.arange(r)[:, None] + 2 - torch.arange(3), self.span * r)
        shares = _retapped(head.last.weight, places).flatten(0, 4).flatten(1).T
        by_block = shares.unflatten(0, [self.span, r] * 3).permute(0, 2, 4, 1, 3, 5, 6)
        self.shares = Dense(by_block.flatten(0, 5))
        self.register_buffer("bias", cast(Tensor, head.last.bias).detach())

        self.scale = prod(step.factor for step in self.steps)

    def forward(self, features: Tensor) -> Tensor:
        """As `Head`: [B, C, D, H, W] to [B, 1, sD, sH, sW]."""
        box = whole_box(self.scale * size for size in features.shape[2:])
        return self.enlarge(features.permute(0, 2, 3, 4, 1), box)[:, None]

    def enlarge(self, features: Tensor, box: Box) -> Tensor:
        """`box` of the output for features [B, D, H, W, C], computing no more than the box needs."""
        shape = [size * self.scale // self.factor for size in features.shape[1:4]]
        blocks = _within(_coarser(_grown(box), self.factor), shape)
        source = self._output(features, len(self.steps) - 1, _grown(blocks)) if self.steps else features[:, *blocks]
        depth, height, width = box_shape(blocks)
        r, margin, batch = self.factor, self.span - 1, len(features)
        sums = self.bias.repeat(batch, depth + margin, height + margin, width + margin, r**3)
        limit = _SLAB_VALUES["cpu" if features.device.type == "cpu" else "gpu"]
        thickness = max(limit // (batch * height * width * self.shares.weight.shape[1]), 1)
        for top in range(0, depth, thickness):
            bottom = min(top + thickness, depth)
            slab = self.steps[-1].blocks(source[:, top : bottom + 2]) if self.steps else source[:, top:bottom]
            shares = self.shares(slab).unflatten(4, (-1, r**3)).unbind(4)
            for share, (k, j, i) in zip(shares, product(range(self.span), repeat=3), strict=True):
                sums[:, top + k : bottom + k, j : j + height, i : i + width].add_(share)
        covered = as_box((r * side.start - 1 for side in blocks), (r * side.stop for side in blocks))
        return _interleaved(sums, r)[:, *relative_box(box, covered), 0]

    def _output(self, features: Tensor, steps: int, box: Box) -> Tensor:
        """`box` of what the first `steps` steps give, and zero outside the volume."""
        shape = list(features.shape[1:4])
        for step in self.steps[:steps]:
            shape = [size * step.factor for size in shape]
        inside = _within(box, shape)
        if steps:
            step = self.steps[steps - 1]
            blocks = _coarser(inside, step.factor)
            covered = as_box(
                (step.factor * side.start for side in blocks), (step.factor * side.stop for side in blocks)
            )
            values = step(self._output(features, steps - 1, _grown(blocks)))[:, *relative_box(inside, covered)]
        else:
            values = features[:, *inside].to(self.steps[0].convolution.weight.dtype)
        pads = [
            pad for a, b in zip(inside[::-1], box[::-1], strict=True) for pad in (a.start - b.start, b.stop - a.stop)
        ]
        return functional.pad(values, (0, 0, *pads))


def _grown(box: Box) -> Box:
    return as_box((side.start - 1 for side in box), (side.stop + 1 for side in box))


def _coarser(box: Box, factor: int) -> Box:
    return as_box((side.start // factor for side in box), (-(-side.stop // factor) for side in box))


def _within(box: Box, shape: list[int]) -> Box:
    return as_box((max(side.start, 0) for side in box), map(min, (side.stop for side in box), shape))
