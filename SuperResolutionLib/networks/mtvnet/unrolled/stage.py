"""One network step: down through coarser cells and back up, to a correction and the variance of what remains.

No convolution has a bias, and all steering is by gains. So the step follows the intensity unit and offset, a faint edge
is treated like a strong one until it nears the noise, and a flat region gains nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..fast.kernels import convolve, convolve_and_rectify
from .cells import gathered, interleaved, scattered, spread
from .config import CELL, UnrolledConfig
from .context import TEXTURE_CHANNELS, ContextTransformer

_INPUTS, _OUTPUTS = 24, 24
_NEGATIVE_SLOPE = -0.5
"""Between a rectifier and a magnitude. Both sides pass a gradient, so no channel can die."""
_SLAB_CELLS = 24_000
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
        """A tile that a CPU works on without gradients is changed in place."""
        if len(gains) == 1 and features.is_cpu and not torch.is_grad_enabled():
            return self._in_slabs(features, gains)
        hidden = functional.leaky_relu(self.first(features.movedim(4, 1)), _NEGATIVE_SLOPE)
        return self.second(hidden * gains[..., None, None, None]).add_(features.movedim(4, 1)).movedim(1, 4)

    def _in_slabs(self, features: Tensor, gains: Tensor) -> Tensor:
        """The same, with the hidden channels in the processor's cache and never in memory as a whole."""
        first, second = self.first.weight, self.second.weight * gains[..., None, None, None]
        first, second, grid = first.to(features.dtype), second.to(features.dtype), features.movedim(4, 1)
        depth = grid.shape[2]
        planes, due = -(-depth // -(-features[..., 0].numel() // _SLAB_CELLS)), []
        for start in range(0, depth, planes):
            stop = min(start + planes, depth)
            slab = grid[:, :, max(start - 1, 0) : stop + 1]
            is_inner = start > 0 and stop < depth
            hidden = convolve_and_rectify(slab, first, (int(not is_inner), 1, 1), _NEGATIVE_SLOPE)
            if not is_inner:
                hidden = hidden[:, :, int(start > 0) :][:, :, : stop - start + 1]
            due.append((grid[:, :, start:stop], convolve(hidden, second)))
            if len(due) == 2:  # the slab before was still needed as it was
                Tensor.add_(*due.pop(0))
        Tensor.add_(*due.pop())
        return features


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

    def entered(self, inputs: Tensor, local: Tensor, carried: Tensor | None) -> Tensor:
        """The first features, from `differences`. `local` steers each cell; `carried` are the last stage's features."""
        features = torch.bmm(inputs.flatten(2).mT, self.entry.weight.T.expand(len(inputs), -1, -1))
        features = _steered(features.unflatten(1, inputs.shape[2:]), self.entry_gains(local))
        return features if carried is None else features.add_(carried)

    def forward(self, features: Tensor, local: Tensor, gains: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A correction and a variance, both as `Cells.of` gives them; then `local` and the features, to carry on."""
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
            features = _through(blocks, _added(skipped.pop(), up(features).unflatten(4, (8, -1))), steering)
        weight = (self.exit.weight / _UNIT).expand(len(features), -1, -1)
        outputs = torch.bmm(weight, _steered(features, self.exit_gains(local)).flatten(1, 3).mT)
        outputs = outputs.unflatten(2, features.shape[1:4])
        squares = outputs[:, 8:] * outputs[:, 8:]
        return outputs[:, :8], squares[:, :8] + squares[:, 8:].mean(1, keepdim=True), local, features


def _steered(features: Tensor, gains: Tensor) -> Tensor:
    """`gains` is used up."""
    return torch.addcmul(features, features, gains, out=None if torch.is_grad_enabled() else gains)


def _added(features: Tensor, groups: Tensor) -> Tensor:
    """Plus `scattered(groups)`; in place if there are no gradients."""
    if torch.is_grad_enabled():
        return scattered(groups).add_(features)
    split = interleaved(groups)
    return features.view(split.shape).add_(split).view(features.shape)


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
