"""How the scan conditions the any-ratio network: by gains on its features, and data consistency on its output."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from .survey import TEXTURE_BANDS

GENTLE = 0.1
"""Scales every learnt gain and the output, as it did in training."""

_FEATURES = 3 * (6 + TEXTURE_BANDS) + 4
_WAVES = 7
"""A constant, then a cosine and a sine of each axis's phase."""
_HIDDEN = 96
_CONSERVED_WIDTH = 1.5
"""The standard deviation, in coarse voxels, of the neighbourhood whose mean the network may not change."""


class Conditioning(nn.Module):
    """From ratios, profile, noise and texture to `layers` sets of gains and the strength of data consistency."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.layers = layers
        self.embed = nn.Sequential(nn.Linear(_FEATURES, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU())
        self.gains = nn.Linear(_HIDDEN, layers * _WAVES * channels)
        self.pull = nn.Linear(_HIDDEN, 1)  # data consistency, under the name that weights files hold
        for output in (self.gains, self.pull):
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)

    def forward(self, sampling: Tensor, global_conditions: Tensor, contrast: Tensor) -> tuple[Tensor, Tensor]:
        """Coefficients [B, layers, waves, channels] for `phase_waves`, and the data consistency [B] between 0 and 1."""
        ratio, gaussian, box, relative_thickness = sampling[..., :4].unbind(-1)
        known, noise, damping = global_conditions.unbind(-1)
        # The profile of an axis that is not enlarged means nothing.
        enlarged = (2 * (ratio - 1)).clamp(0, 1)
        per_axis = [
            ratio.clamp(max=8).log(),
            enlarged,
            2 / ratio - 1,
            gaussian,
            box,
            3 * relative_thickness.clamp(0.5, 2).log(),
        ]
        whole = [
            2 * known - 1,
            (noise / contrast).clamp(1e-2, 3).log() / 2 + 1,
            damping.sqrt(),
            (damping + 1e-3).log() / 3 + 1,
        ]
        features = torch.cat(
            [
                (torch.stack(per_axis, -1) * enlarged[..., None]).flatten(1),
                (sampling[..., 4:].clamp(min=-4.5) / 2).flatten(1),
                torch.stack(whole, -1),
            ],
            dim=1,
        )
        hidden = self.embed(features)
        coefficients = GENTLE * self.gains(hidden).unflatten(1, (self.layers, _WAVES, -1))
        return coefficients, torch.sigmoid(self.pull(hidden)[:, 0] + 2 * known - 1)


def hedge(ratio: Tensor, damping: Tensor, consistency: Tensor) -> tuple[Tensor, Tensor]:
    """The share of the detail to keep and firmer data consistency, both [B], where several axes are enlarged.

    Training minimises the average error, and so accepts that a smooth scan truncated in k-space is now and then taken
    for a blurred one and made worse. These shares were the least that kept such scans of the training volumes above
    interpolation. Noisy scans keep their freedom, which removes the noise.
    """
    several_axes = (2 * (ratio[:, 1] - 1)).clamp(0, 1)
    freedom = 1 - 0.75 * several_axes * (1 - damping / 0.5).clamp(min=0)
    return 1 - 0.2 * several_axes, 1 - (1 - consistency) * freedom


def phase_waves(ratio: Tensor, phase: Tensor, cells: int) -> Tensor:
    """[B, cells^3, waves]: where each cell of 2^3 voxels lies between the scan's samples.

    Aliasing can only be undone by a network that knows where the samples were taken.
    """
    centres = 2 * torch.arange(cells, device=ratio.device) + 0.5
    angle = 2 * math.pi * (phase[..., None] + centres / ratio[..., None])
    waves = torch.stack([angle.cos(), angle.sin()], -1) * (ratio - 1).clamp(0, 1)[..., None, None]
    k, j, i = torch.broadcast_tensors(waves[:, 0, :, None, None], waves[:, 1, None, :, None], waves[:, 2, None, None])
    return torch.cat([torch.ones_like(k[..., :1]), k, j, i], -1).flatten(1, 3)


def consistent_with_scan(detail: Tensor, ratio: Tensor, observed: Tensor, consistency: Tensor) -> Tensor:
    """Take from `detail`, [B, c, c, c], what the scan contradicts.

    The estimate that it is added to already agrees with the scan. So the part of it that the scanner would have seen
    goes as far as `consistency` says, and its local mean entirely: units and a lesion's total contrast are conserved.
    """
    detail = detail - consistency[:, None, None, None] * _along_axes(observed, detail)
    edge = detail.shape[-1]
    index = torch.arange(edge, device=detail.device)
    frequency = math.pi * index / edge
    cosines = (frequency[:, None] * (index + 0.5)).cos()
    response = torch.exp(-0.5 * (_CONSERVED_WIDTH * ratio[..., None] * frequency).square().clamp(max=50))
    smoothing = cosines.T @ ((response * torch.where(index == 0, 1, 2) / edge)[..., None] * cosines)
    # A core may reach beyond a small volume, and nothing may be traded with the voxels out there.
    inside = observed.abs().sum(-1) > 0
    smoothing = smoothing * (inside[..., None] & inside[..., None, :])
    return detail - _along_axes(smoothing + torch.diag_embed(1 - smoothing.sum(-1)), detail)


def _along_axes(matrices: Tensor, cubes: Tensor) -> Tensor:
    """Like `matrices.along_axes`, but each cube of the batch has matrices of its own, [B, 3, c, c]."""
    for axis in range(3):  # each product also turns the next axis to the front
        cubes = (cubes.flatten(2).transpose(1, 2) @ matrices[:, axis].transpose(1, 2)).view_as(cubes)
    return cubes
