"""The SVHAT layer (the paper's figure A.1): carriers talk across the cube, then each window talks to its carriers."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .attention import Attention, PositionCode, RelativeBias
from .config import Config
from .windows import GatheredWindows, Tokens, Windows


@dataclass(frozen=True)
class Level:
    """What the layers of one level share."""

    config: Config
    index: int
    windows: tuple[Windows, Windows]
    """For even and for odd layers."""

    @classmethod
    def of(cls, config: Config, index: int) -> Level:
        geometry = (config.windows_per_axis, config.window_at(index), config.carriers)
        return cls(config, index, (GatheredWindows(*geometry), GatheredWindows(*geometry, config.shift)))


def _mlp(width: int, ratio: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, ratio * width), nn.GELU(), nn.Linear(ratio * width, width))


class StochasticDepth(nn.Module):
    """In training, drops a branch for whole windows of [batch, windows, size, channels]."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, branch: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return branch
        return branch * branch.new_empty(*branch.shape[:2], 1, 1).bernoulli_(1 - self.rate).div_(1 - self.rate)


class CrossAttention(nn.Module):
    """MCA: members of each window attend to the same-numbered window of the coarser level."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.mlp = _mlp(width, 1)
        self.attention = Attention(width, heads)
        self.norm = nn.LayerNorm(width)

    def forward(self, seekers: Tensor, coarser: Tensor) -> Tensor:
        return seekers + self.norm(self.attention(seekers, self.mlp(coarser)))


class WindowCrossAttention(CrossAttention):
    """W-MCA: cross-attention between the image tokens of two levels, in unshifted windows."""

    def __init__(self, config: Config, level: int) -> None:
        super().__init__(config.width, config.heads)
        self.windows: Windows = GatheredWindows(config.windows_per_axis, config.window_at(level), 0)
        self.coarser_windows: Windows = GatheredWindows(config.windows_per_axis, config.window_at(level - 1), 0)

    def forward(self, seekers: Tensor, coarser: Tensor) -> Tensor:
        seekers = self.windows.cut(Tokens(seekers, seekers[:, :0]))
        coarser = self.coarser_windows.cut(Tokens(coarser, coarser[:, :0]))
        return self.windows.join(super().forward(seekers, coarser)).image


class CarrierBranch(nn.Module):
    """All carriers of a cube attend to one another, normalised before each step."""

    def __init__(self, level: Level, width: int, mlp_ratio: int, crosses: bool, drop_rate: float) -> None:
        super().__init__()
        config, edge, hidden = level.config, level.config.carrier_edge, level.config.position_width
        extent = config.context_sizes[level.index] / config.context
        self.position_code = PositionCode(edge, width, hidden, extent) if config.carrier_position_code else None
        self.cross = CrossAttention(width, config.heads) if crosses else None
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, config.heads)
        self.bias = RelativeBias(edge, config.heads, hidden) if config.carrier_bias else None
        self.attention_gain = nn.Parameter(torch.ones(width))
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = _mlp(width, mlp_ratio)
        self.mlp_gain = nn.Parameter(torch.ones(width))
        self.drop = StochasticDepth(drop_rate)

    def forward(self, carriers: Tensor, coarser: Tokens | None) -> Tensor:
        state = carriers[:, None]  # one window
        if self.position_code:
            state = state + self.position_code()
        if self.cross and coarser:
            state = self.cross(state, coarser.carriers[:, None])
        normed = self.attention_norm(state)
        state = state + self.drop(self.attention_gain * self.attention(normed, normed, self.bias and self.bias()))
        state = state + self.drop(self.mlp_gain * self.mlp(self.mlp_norm(state)))
        return state[:, 0].to(carriers.dtype)


class WindowAttention(nn.Module):
    """(S)W-MSA: attention among the tokens and carriers of each window."""

    def __init__(self, level: Level, width: int) -> None:
        super().__init__()
        config = level.config
        self.attention = Attention(width, config.heads)
        self.bias = RelativeBias(config.window_at(level.index), config.heads, config.position_width, config.carriers**3)

    def forward(self, members: Tensor, mask: Tensor | None) -> Tensor:
        return self.attention(members, members, self.bias() if mask is None else self.bias() + mask)


class SVHATLayer(nn.Module):
    """Shifting volumetric hierarchical attention. `number` is the layer's place in its block."""

    def __init__(self, level: Level, width: int, number: int, crosses: bool = False, drop_rate: float = 0.0) -> None:
        super().__init__()
        config = level.config
        mlp_ratio = config.mlp_ratios[min(number, len(config.mlp_ratios) - 1)]
        self.carrier_branch = CarrierBranch(level, width, mlp_ratio, crosses, drop_rate) if config.carriers else None
        self.cross = WindowCrossAttention(config, level.index) if crosses else None
        self.windows = level.windows[number % 2]
        self.window_attention: nn.Module = WindowAttention(level, width)
        self.attention_norm = nn.LayerNorm(width)
        self.mlp = _mlp(width, mlp_ratio)
        self.mlp_norm = nn.LayerNorm(width)
        self.drop = StochasticDepth(drop_rate)

    def forward(self, tokens: Tokens, coarser: Tokens | None = None) -> Tokens:
        image, carriers = tokens
        if self.carrier_branch:
            carriers = self.carrier_branch(carriers, coarser)
        if self.cross and coarser:
            image = self.cross(image, coarser.image)
        members = self.windows.cut(Tokens(image, carriers))
        members = members + self.drop(self.attention_norm(self.window_attention(members, self.windows.mask)))
        members = members + self.drop(self.mlp_norm(self.mlp(members)))
        return self.windows.join(members)
