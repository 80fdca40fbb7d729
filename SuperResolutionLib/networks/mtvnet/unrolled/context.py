"""MTVNet's transformer for a tile of any shape: a context level, carrier tokens and shifting windows."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..attention import Attention, RelativeBias
from .cells import gathered, scattered
from .config import UnrolledConfig

TEXTURE_CHANNELS = 8
_WINDOW = 4
_HEADS = 2
_POSITION_WIDTH = 16
_FAINTEST = 1e-3
"""As a share of the intensity range. Fainter features count as flat."""


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), Attention(width, _HEADS)
        self.attention.fused = False  # so few tokens gain nothing from it
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, members: Tensor, others: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        """[batch, windows, size, width]. Members attend to each other and to `others`."""
        normed = self.norm(members)
        sources = normed if others is None else torch.cat([normed, self.norm(others)], 2)
        members = members + self.attention(normed, sources, bias)
        return members + self.mlp(members)


class _WindowLayer(nn.Module):
    """Each window's carrier talks to all the others and to the context level, and then to its own tokens."""

    def __init__(self, config: UnrolledConfig, shift: int) -> None:
        super().__init__()
        self.shift = shift
        self.among_carriers = _Layer(config.width) if config.carriers else None
        self.within_windows = _Layer(config.width)
        self.bias = RelativeBias(_WINDOW, _HEADS, _POSITION_WIDTH, extra=int(config.carriers))

    def forward(self, tokens: Tensor, context: Tensor | None) -> Tensor:
        groups = gathered(_padded(tokens, _WINDOW, self.shift), _WINDOW)
        members = groups.flatten(1, 3)
        if self.among_carriers:
            carriers = self.among_carriers(members.mean(2)[:, None], context).transpose(1, 2)
            members = torch.cat([members + carriers, carriers], 2)
        members = self.within_windows(members, bias=self.bias())[:, :, : _WINDOW**3]
        k, j, i = (slice(self.shift, self.shift + size) for size in tokens.shape[1:4])
        return scattered(members.reshape(groups.shape), _WINDOW)[:, k, j, i]


class ContextTransformer(nn.Module):
    """A token is one of the coarsest cells, and the context level's are twice as wide."""

    def __init__(self, config: UnrolledConfig) -> None:
        super().__init__()
        channels, width = config.channels[-1], config.width
        self.embed_pattern, self.embed_strength = nn.Linear(channels, width), nn.Linear(channels, width, bias=False)
        self.context_level = _Layer(width) if config.context_level and config.carriers else None
        self.layers = nn.ModuleList(_WindowLayer(config, shift) for shift in (0, _WINDOW // 2))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, 2 * channels + TEXTURE_CHANNELS)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The features, changed in proportion to their own size; and a few channels on the texture around each."""
        squares = features.float().square() + _FAINTEST**2
        size = squares.mean(-1, keepdim=True).sqrt()
        tokens = (self.embed_pattern(features / size) + self.embed_strength(squares.log() / 4 + 2)).float()
        context = None
        if self.context_level:
            context = self.context_level(gathered(_padded(tokens, 2, 0)).mean(4).flatten(1, 3)[:, None])
        for layer in self.layers:
            tokens = layer(tokens, context)
        gains, added, texture = self.output(self.norm(tokens)).split([features.shape[-1]] * 2 + [TEXTURE_CHANNELS], -1)
        return (features * (1 + gains) + added * (size - _FAINTEST)).to(features.dtype), texture


def _padded(tokens: Tensor, multiple: int, before: int) -> Tensor:
    """The outermost tokens repeat."""
    ends = [end for size in reversed(tokens.shape[1:4]) for end in (before, -(size + before) % multiple)]
    return functional.pad(tokens.movedim(4, 1), ends, "replicate").movedim(1, 4) if any(ends) else tokens
