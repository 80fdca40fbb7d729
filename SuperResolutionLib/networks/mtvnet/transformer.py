"""MTVNet's transformer (the paper's figure 2): DCHAT blocks on each level, each level informed by the one before."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from .config import Config
from .svhat import Level, SVHATLayer
from .windows import Tokens, to_grid, to_list

LEAK = 0.2
"""The slope of every leaky ReLU."""


class DCHATBlock(nn.Module):
    """Densely connected SVHAT layers: each adds channels for the next, and the last makes a residual."""

    gradient_checkpointing = False
    """Recompute the block in the backward pass: a third more time, for a fraction of the memory."""

    def __init__(self, level: Level, drop_rates: Sequence[float], passes_carriers_on: bool) -> None:
        super().__init__()
        config = level.config
        widths = [config.width + number * config.growth for number in range(len(drop_rates))]
        sizes = list(zip(widths, [config.growth] * (len(widths) - 1) + [config.width], strict=True))
        self.layers = nn.ModuleList(
            SVHATLayer(level, width, number, number == 0 and level.index > 0, drop_rates[number])
            for number, width in enumerate(widths)
        )
        self.compress = nn.ModuleList(nn.Linear(*size) for size in sizes)
        carrier_sizes = [] if not config.carriers else sizes if passes_carriers_on else sizes[:-1]
        self.compress_carriers = nn.ModuleList(nn.Linear(*size) for size in carrier_sizes)

    def forward(self, tokens: Tokens, coarser: Tokens | None) -> Tokens:
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return checkpoint(self._forward, tokens, coarser, use_reentrant=False)
        return self._forward(tokens, coarser)

    def _forward(self, tokens: Tokens, coarser: Tokens | None) -> Tokens:
        dense = tokens
        for number in range(len(self.layers) - 1):
            added = self._contribution(number, dense, coarser)
            dense = Tokens(*(torch.cat(pair, dim=-1) for pair in zip(dense, added, strict=True)))
        last = self._contribution(len(self.layers) - 1, dense, coarser)
        # The published code adds the identity path twice, and weights are trained against that.
        return Tokens(*(torch.add(2 * old, new, alpha=0.2) for old, new in zip(tokens, last, strict=True)))

    def _contribution(self, number: int, dense: Tokens, coarser: Tokens | None) -> Tokens:
        image, carriers = self.layers[number](dense, coarser)
        image = functional.leaky_relu(self.compress[number](image), LEAK)
        if number >= len(self.compress_carriers):
            return Tokens(image, image.new_zeros(*carriers.shape[:2], image.shape[-1]))
        return Tokens(image, functional.leaky_relu(self.compress_carriers[number](carriers), LEAK))


class DCHATGroup(nn.Module):
    """One level: carriers are pooled from the tokens, and both pass through its blocks."""

    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        level, blocks, layers = Level.of(config, index), config.blocks[index], config.layers[index]
        pooled = config.window_at(index) // (config.carriers or 1)
        self.pool = nn.Conv3d(config.width, config.width, pooled, pooled) if config.carriers else None
        deepest = max(count * depth for count, depth in zip(config.blocks, config.layers, strict=True))
        rates = [config.stochastic_depth * number / (deepest - 1) for number in range(blocks * layers)]
        # Only the paper's network has a further layer to read the finest level's last carriers.
        last_read = blocks - 1 if config.any_ratio and index == config.levels - 1 else blocks
        self.blocks = nn.ModuleList(
            DCHATBlock(level, rates[number * layers : (number + 1) * layers], number < last_read)
            for number in range(blocks)
        )

    def forward(self, grid: Tensor, coarser: Tokens | None) -> Tokens:
        image = to_list(grid)
        tokens = Tokens(image, to_list(self.pool(to_grid(image))).to(image.dtype) if self.pool else image[:, :0])
        for block in self.blocks:
            tokens = block(tokens, coarser)
        return tokens


class TokenLevels(nn.Module):
    """From a token grid [B, width, G, G, G] for each level, coarsest first, to the finest level's grid."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.groups = nn.ModuleList(DCHATGroup(config, index) for index in range(config.levels))
        initialise(self)

    def forward(self, token_grids: Sequence[Tensor]) -> Tensor:
        return to_grid(self.encode(token_grids).image)

    def encode(self, token_grids: Sequence[Tensor]) -> Tokens:
        """The finest level's tokens and carriers."""
        tokens = self.groups[0](token_grids[0], None)
        for group, grid in zip(self.groups[1:], token_grids[1:], strict=True):
            tokens = group(grid, tokens)
        return tokens


def initialise(module: nn.Module) -> None:
    """The paper's start for linear layers and ordinary convolutions: a tenth of Kaiming's spread, and no bias."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv3d):
            nn.init.normal_(layer.weight, std=0.1 * (2 / layer.weight[0].numel()) ** 0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
