"""From the one definition of the network to the form that runs."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

from ..network import Head, MTVNet, Stem
from .head import SlabHead, TokenUpsampler
from .stem import FoldedStem
from .transformer import freeze_transformer


def fast_form(model: MTVNet, dtype: torch.dtype = torch.float32) -> MTVNet:
    """A copy for inference that computes in `dtype`. It takes and gives float32, and must not be cast again."""
    with torch.no_grad():
        fast = copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)
        assert isinstance(fast.stem, Stem) and isinstance(fast.head, Head)
        fast.stem = FoldedStem(fast.stem, dtype)
        fast.head = SlabHead(fast.head, dtype)
        if not isinstance(fast.to_voxels.upsample, nn.Identity):
            fast.to_voxels.upsample = TokenUpsampler(fast.to_voxels.upsample)
        fast.to_voxels.norm = ChannelsLastInstanceNorm()
        for part in (fast.transformer, fast.to_voxels):
            freeze_transformer(part)
            part.to(dtype)
    return fast


class ChannelsLastInstanceNorm(nn.Module):
    """torch's own first copies its input to channels-first memory."""

    def forward(self, features: Tensor) -> Tensor:
        voxels = features.permute(0, 2, 3, 4, 1).float()
        voxels = voxels - voxels.mean((1, 2, 3), keepdim=True)
        voxels *= (voxels.square().mean((1, 2, 3), keepdim=True) + 1e-5).rsqrt()
        return voxels.to(features.dtype).permute(0, 4, 1, 2, 3)
