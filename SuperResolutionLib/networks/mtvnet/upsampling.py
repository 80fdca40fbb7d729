"""The ways in which MTVNet makes a grid finer."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from .transformer import LEAK, initialise


def conv3(inputs: int, outputs: int) -> nn.Conv3d:
    convolution = nn.Conv3d(inputs, outputs, 3, padding=1)
    initialise(convolution)
    return convolution


def pixel_shuffle(features: Tensor, factor: int) -> Tensor:
    """[B, C r^3, D, H, W] to [B, C, rD, rH, rW]."""
    batch, _, *shape = features.shape
    blocks = features.reshape(batch, -1, factor, factor, factor, *shape).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return blocks.reshape(batch, -1, *(factor * size for size in shape))


class ShuffleStage(nn.Module):
    """3D pixel shuffle."""

    def __init__(self, inputs: int, outputs: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.narrow = conv3(inputs, outputs) if inputs != outputs else nn.Identity()
        self.expand = conv3(outputs, outputs * factor**3)
        self.activation = nn.PReLU(outputs)
        with torch.no_grad():  # ICNR: the voxels of a block start equal, so there is no checkerboard to unlearn
            self.expand.weight.copy_(self.expand.weight[:outputs].repeat_interleave(factor**3, dim=0))

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(pixel_shuffle(self.expand(self.narrow(features)), self.factor))


class NearestStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.smooth = conv3(inputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return functional.leaky_relu(self.smooth(functional.interpolate(features, scale_factor=self.factor)), LEAK)


class TokenDeconvolution(nn.Module):
    """From tokens of 2^3 voxels back to voxels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.deconvolution = nn.ConvTranspose3d(width, width, 6, stride=2, padding=2)
        self.activation = nn.PReLU(width)
        with torch.no_grad():  # the transposed convolution's ICNR: each tap of a 3^3 kernel, doubled on each axis
            kernel = 0.02 * torch.randn(width, width, 3, 3, 3)
            self.deconvolution.weight.copy_(functional.interpolate(kernel, scale_factor=2))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.activation(self.deconvolution(tokens))
