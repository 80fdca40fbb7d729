"""Release 0.1.0's network serves every ratio in one pass: it adds detail to a linear estimate on the output grid.

Convolutions work on cells of 2^3 voxels, have no biases, and are steered only by gains. So the result follows the
intensity unit and offset exactly, and a flat region gains nothing. The transformer, with its context level and
carrier tokens, looks at the texture of the wider neighbourhood and sets the gains between stem and head.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...metadata import WeightsInfo
from ..fast.kernels import convolve
from ..transformer import TokenLevels
from .conditions import GENTLE, Conditioning, consistent_with_scan, hedge, phase_waves
from .config import OnePassConfig
from .inputs import doubled_conditions

_CONTEXT_STRIDE = 4
_CONTEXT_CHANNELS = 16


class GatedBlock(nn.Module):
    """A residual pair of convolutions, with gains between them. The sum stays float32, or CT would round by some HU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(channels, channels, 3, padding=1, bias=False)
        self.second = nn.Conv3d(channels, channels, 3, padding=1, bias=False)

    def forward(self, features: Tensor, gains: Tensor) -> Tensor:
        return features + self.second(self.first(features).relu_() * gains)


class ContextEmbedding(nn.Module):
    """Tokens that describe the texture of a context cube, at a small fraction of the trunk's cost."""

    def __init__(self, patch: int, width: int) -> None:
        super().__init__()
        self.pool = patch // _CONTEXT_STRIDE
        self.filters = nn.Linear(_CONTEXT_STRIDE**3, _CONTEXT_CHANNELS, bias=False)
        self.embed = nn.Conv3d(_CONTEXT_CHANNELS, width, 1)

    def forward(self, cubes: Tensor) -> Tensor:
        runs = _to_cells(cubes, _CONTEXT_STRIDE)
        responses = functional.linear(runs, _summing_to_zero(self.filters.weight)).permute(0, 4, 1, 2, 3)
        return self.embed(_log_energy(responses, self.pool))


class AnyRatioMTVNet(nn.Module):
    def __init__(self, config: OnePassConfig) -> None:
        super().__init__()
        self.config, self.info = config, WeightsInfo()
        channels = config.shallow_channels[-1]
        self.conditioning = Conditioning(channels, sum(config.trunk_blocks))
        self.entry = nn.Conv3d(8, channels, 3, bias=False)
        self.stem = nn.ModuleList(GatedBlock(channels) for _ in range(config.trunk_blocks[0]))
        self.context_embeddings = nn.ModuleList(
            ContextEmbedding(patch, config.width) for patch in config.patch_sizes[:-1]
        )
        self.core_embedding = nn.Conv3d(channels, config.width, 1)
        self.transformer = TokenLevels(config)
        self.token_norm = nn.LayerNorm(config.width)
        self.token_gains = nn.Linear(config.width, channels)
        self.head = nn.ModuleList(GatedBlock(channels) for _ in range(config.trunk_blocks[1]))
        self.detail = nn.Conv3d(channels, 8, 3, padding=1, bias=False)
        for parameter in (self.detail.weight, *self.token_gains.parameters()):
            nn.init.zeros_(parameter)
        for convolutions in (self.entry, self.stem, self.head, self.detail):
            convolutions.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @property
    def core_step(self) -> int:
        """Cores are whole attention windows."""
        return self.config.patch_sizes[-1] * self.config.window_at(-1)

    def retiled(self, core: int) -> AnyRatioMTVNet:
        """A copy on the CPU, with the same weights for cores of another edge, a multiple of `core_step`."""
        sizes = tuple(size * core // self.config.core for size in self.config.context_sizes)
        with torch.random.fork_rng(devices=[]):
            model = AnyRatioMTVNet(replace(self.config, context_sizes=sizes))
        model.load_state_dict(self.state_dict())
        model.info = self.info
        return model.eval()

    def forward(self, cubes: Tensor, **conditions: Tensor) -> Tensor:
        """[B, 1, S, S, S] cubes of the estimate to sharper cores. `AnyRatioInputs.conditions` gives the conditions.

        Without them, each cube is taken for a scan of unknown profile that was interpolated to twice its resolution.
        """
        return self._rotated(cubes, **(conditions or doubled_conditions(cubes, self.config.core)))

    def _rotated(
        self, cubes: Tensor, sampling: Tensor, global_conditions: Tensor, phase: Tensor, observed: Tensor
    ) -> Tensor:
        # With the coarsest axis always first, one orientation has to be learnt instead of six.
        ratios = sampling[0, :, 0].tolist()
        order = sorted(range(3), key=lambda axis: -round(ratios[axis], 2))
        rotated = cubes[:, 0].permute(0, *(1 + axis for axis in order))
        cores = self._sharpen(rotated, sampling[:, order], global_conditions, phase[:, order], observed[:, order])
        return cores.permute(0, *(1 + order.index(axis) for axis in range(3)))[:, None]

    def _sharpen(
        self, cubes: Tensor, sampling: Tensor, global_conditions: Tensor, phase: Tensor, observed: Tensor
    ) -> Tensor:
        ratio = sampling[..., 0]
        with _full_precision(cubes.device):
            core = _centre(cubes, self.config.core)
            contrast, divisor = _contrast(core, ratio)
            scaled = (cubes - core.mean((1, 2, 3), keepdim=True)) / divisor[:, None, None, None]
            coefficients, consistency = self.conditioning(sampling, global_conditions, divisor)
            if self.info.hedged:
                share, consistency = hedge(ratio, global_conditions[:, 2], consistency)
                contrast = contrast * share
            waves = phase_waves(ratio, phase, self.config.core // 2)
            # These two layers take differences of nearly equal numbers, which half precision would round away.
            cells = _to_cells(_centre(scaled, self.config.core + 4), 2).permute(0, 4, 1, 2, 3)
            features = convolve(cells, _summing_to_zero(self.entry.weight))
            levels = zip(self.context_embeddings, self.config.context_sizes, strict=False)
            tokens = [embedding(_centre(scaled, size)) for embedding, size in levels]

        features = self._trunk(features, tokens, waves, coefficients)
        with _full_precision(cubes.device):
            cells = convolve(features, self.detail.weight, padding=1).permute(0, 2, 3, 4, 1)
            detail = consistent_with_scan(_from_cells(cells), ratio, observed, consistency)
            return torch.addcmul(core, detail, GENTLE * contrast[:, None, None, None])

    def _trunk(self, features: Tensor, tokens: list[Tensor], waves: Tensor, coefficients: Tensor) -> Tensor:
        batch, channels, *cells = features.shape
        coefficients = torch.cat([1 + coefficients[:, :, :1], coefficients[:, :, 1:]], 2)
        gains = (
            (waves @ layer).view(batch, *cells, channels).permute(0, 4, 1, 2, 3) for layer in coefficients.unbind(1)
        )
        for block in self.stem:
            features = block(features, next(gains))

        finest = self.core_embedding(_log_energy(features, self.config.patch_sizes[-1] // 2))
        finest = self.transformer([*tokens, finest.float()]).permute(0, 2, 3, 4, 1)
        token_gains = _spread(self.token_gains(self.token_norm(finest)), cells[0]).permute(0, 4, 1, 2, 3)
        features = torch.addcmul(features, features, token_gains.float(), value=GENTLE)

        for block in self.head:
            features = block(features, next(gains))
        return features


def _full_precision(device: torch.device) -> AbstractContextManager:
    # Half precision is used on no other device, and torch 2.2 refuses even to turn it off there.
    return torch.autocast(device.type, enabled=False) if device.type in ("cpu", "cuda") else nullcontext()


def _centre(cubes: Tensor, edge: int) -> Tensor:
    start = (cubes.shape[-1] - edge) // 2
    return cubes[:, start : start + edge, start : start + edge, start : start + edge]


def _to_cells(cubes: Tensor, edge: int) -> Tensor:
    """[B, S, S, S] to [B, S/edge, S/edge, S/edge, edge^3]."""
    count = cubes.shape[-1] // edge
    return cubes.reshape(-1, count, edge, count, edge, count, edge).permute(0, 1, 3, 5, 2, 4, 6).flatten(4)


def _from_cells(cells: Tensor) -> Tensor:
    count = cells.shape[1]
    return cells.unflatten(4, (2, 2, 2)).permute(0, 1, 4, 2, 5, 3, 6).reshape(-1, 2 * count, 2 * count, 2 * count)


def _summing_to_zero(filters: Tensor) -> Tensor:
    return filters - filters.mean(list(range(1, filters.ndim)), keepdim=True)


def _contrast(core: Tensor, ratio: Tensor) -> tuple[Tensor, Tensor]:
    """The size of the core's detail, which is zero for a ramp, and a never-zero number near it to divide by."""
    slopes = [
        (core.narrow(axis, 1, core.shape[axis] - 1) - core.narrow(axis, 0, core.shape[axis] - 1)) for axis in (1, 2, 3)
    ]
    mean = torch.stack([slope.mean((1, 2, 3)) for slope in slopes], 1)
    square = torch.stack([slope.square().mean((1, 2, 3)) for slope in slopes], 1)
    contrast = (((square - mean.square()) * ratio).sum(1).clamp(min=0) + 1e-20).sqrt()
    return contrast, contrast + 0.1 * mean.abs().sum(1) + 1e-6


def _log_energy(responses: Tensor, pool: int) -> Tensor:
    """[B, C, n, n, n] to each channel's strength within blocks of `pool`^3."""
    count = responses.shape[-1] // pool
    blocks = responses.permute(0, 2, 3, 4, 1).abs().reshape(len(responses), count, pool, count, pool, count, pool, -1)
    return (blocks.mean(2).mean(3).mean(4).float() + 0.01).log().permute(0, 4, 1, 2, 3) / 2 + 1


def _spread(tokens: Tensor, edge: int) -> Tensor:
    """[B, n, n, n, C] to [B, edge, edge, edge, C], trilinearly, as three products that are quick to differentiate."""
    batch, count = tokens.shape[:2]
    positions = ((torch.arange(edge, device=tokens.device) + 0.5) * count / edge - 0.5).clamp(0, count - 1)
    weights = (1 - (positions[:, None] - torch.arange(count, device=tokens.device)).abs()).clamp(min=0).to(tokens.dtype)
    for leading in (batch * count * count, batch * count, batch):
        tokens = weights @ tokens.reshape(leading, count, -1)
    return tokens.view(batch, edge, edge, edge, -1)
