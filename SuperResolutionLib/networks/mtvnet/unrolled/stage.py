"""One network step: down through coarser cells and back up, to a correction and the variance of what remains.

No convolution has a bias, and all steering is by gains. So the step follows the intensity unit and offset, a faint edge
is treated like a strong one until it nears the noise, and a flat region gains nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....volume.cell_lattice import CELL
from .cells import gathered, scattered, spread
from .config import UnrolledConfig
from .context import TEXTURE_CHANNELS, ContextTransformer

_INPUTS, _OUTPUTS = 24, 24
_NEGATIVE_SLOPE = -0.5
"""Between a rectifier and a magnitude. Both sides pass a gradient, so no channel can die."""
_UNIT = 8.0
"""Inputs are multiplied by this, so that typical features are not far below 1."""


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=gain * inputs**-0.5)
    return layer


class Block(nn.Module):
    """A residual pair of 2 x 2 x 2 convolutions. It sees as far as one of 3 x 3 x 3, for less arithmetic."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(channels, hidden, 2, padding=1, bias=False)
        self.second = nn.Conv3d(hidden, channels, 2, bias=False)
        nn.init.normal_(self.first.weight, std=(8 * channels) ** -0.5)
        nn.init.normal_(self.second.weight, std=0.05 * (8 * hidden) ** -0.5)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, features: Tensor, gains: Tensor) -> Tensor:
        hidden = functional.leaky_relu(self.first(features.movedim(4, 1)), _NEGATIVE_SLOPE, not torch.is_grad_enabled())
        if len(gains) == 1:  # cheaper on the weights than on the features
            change = functional.conv3d(hidden, self.second.weight * gains[..., None, None, None])
        else:
            change = self.second(hidden * gains[..., None, None, None])
        return change.add_(features.movedim(4, 1)).movedim(1, 4)


class Stage(nn.Module):
    def __init__(self, config: UnrolledConfig, number: int) -> None:
        super().__init__()
        counts, channels = config.stages[number], config.channels
        self.depth = len(counts) // 2
        levels = [*range(self.depth), *range(self.depth, -1, -1)]
        self.entry = _linear(_INPUTS, channels[0])
        self.runs = nn.ModuleList(
            nn.ModuleList(Block(channels[level], config.hidden[level]) for _ in range(count))
            for level, count in zip(levels, counts, strict=True)
        )
        self.gain_counts = [config.hidden[level] for level, n in zip(levels, counts, strict=True) for _ in range(n)]
        self.down = nn.ModuleList(_linear(8 * channels[level], channels[level + 1]) for level in range(self.depth))
        self.up = nn.ModuleList(_linear(channels[level + 1], 8 * channels[level], 0.05) for level in range(self.depth))
        self.transformer = ContextTransformer(config) if config.width and not number else None
        self.entry_gains = _linear(8 + TEXTURE_CHANNELS * bool(config.width and number), channels[0], 0.2)
        self.exit_gains = _linear(8 + TEXTURE_CHANNELS * bool(config.width), channels[0], 0.2)
        self.exit = _linear(channels[0], _OUTPUTS, 0.3)
        with torch.no_grad():
            self.exit.weight[:8] *= 0.02

    def forward(
        self, inputs: Tensor, local: Tensor, carried: Tensor | None, gains: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From `differences` to a correction and a variance, both as `Cells.of` gives them.

        `local` steers each cell. It and the features, `carried`, are given back for the next stage.
        """
        features = (inputs.flatten(2).mT @ self.entry.weight.T).unflatten(1, inputs.shape[2:])
        features = torch.addcmul(features, features, self.entry_gains(local))
        if carried is not None:
            features += carried
        steering, skipped = iter(gains.split(self.gain_counts, 1)), []
        runs: list = list(self.runs)
        for blocks, down in zip(runs, self.down, strict=False):
            skipped.append(features := _through(blocks, features, steering))
            features = down(gathered(features).flatten(4))
        middle = runs[self.depth]
        features = _through(middle[: len(middle) // 2], features, steering)
        if self.transformer:
            features, texture = self.transformer(features)
            local = torch.cat([local, spread(texture, CELL // 2)], -1)
        features = _through(middle[len(middle) // 2 :], features, steering)
        for blocks, up in zip(runs[self.depth + 1 :], reversed(self.up), strict=True):
            features = _through(blocks, scattered(up(features).unflatten(4, (8, -1))).add_(skipped.pop()), steering)
        steered = torch.addcmul(features, features, self.exit_gains(local)).flatten(1, 3)
        outputs = ((self.exit.weight / _UNIT) @ steered.mT).unflatten(2, features.shape[1:4])
        squares = outputs[:, 8:] * outputs[:, 8:]
        return outputs[:, :8], squares[:, :8] + squares[:, 8:].mean(1, keepdim=True), local, features


def _through(blocks: nn.ModuleList, features: Tensor, steering: Iterator[Tensor]) -> Tensor:
    for block in blocks:
        features = block(features, next(steering))
    return features


def differences(cells: Tensor, moved: Tensor, noise: Tensor) -> Tensor:
    """What a stage sees of the estimate, its last data step and the noise, in the type of `moved`.

    They are taken in float32, since half precision would round a CT's values by several HU.
    """
    means = cells.mean(1, keepdim=True)
    parts = [cells - means, moved]
    for axis in (2, 3, 4):
        steps = means.diff(dim=axis)
        parts += [functional.pad(steps, [0, 0] * (4 - axis) + ends) for ends in ([1, 0], [0, 1])]
    parts.append(noise.view(-1, 1, 1, 1, 1).expand(-1, 2, *means.shape[2:]))
    return torch.cat([part.to(moved.dtype) for part in parts], 1).mul_(_UNIT)
