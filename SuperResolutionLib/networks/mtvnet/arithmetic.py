"""The multiply-adds of each network's large layers, counted from its configuration. It imports no torch."""

from __future__ import annotations

from .config import Config
from .one_pass.config import OnePassConfig
from .unrolled.config import UnrolledConfig


def multiply_adds_per_voxel(config: Config | UnrolledConfig) -> float:
    """For each voxel that the network gives."""
    if isinstance(config, UnrolledConfig):
        return sum(_unrolled_stage(config, blocks) for blocks in config.stages)
    if isinstance(config, OnePassConfig):
        channels = config.shallow_channels[-1]
        return 27 * 2 * channels * (8 + channels * sum(config.trunk_blocks)) / 8  # on cells of 8 voxels
    transformer = sum(_transformer_level(config, level) for level in range(config.levels))
    return (transformer / config.core**3 + _convolutions(config)) / config.scale**3


def _unrolled_stage(config: UnrolledConfig, blocks: tuple[int, ...]) -> float:
    """A block has two convolutions of 8 taps, and each level's cells hold 8 times the voxels of the one before."""
    depth = len(blocks) // 2
    levels = [*range(depth), *range(depth, -1, -1)]
    return sum(
        count * 16 * config.channels[level] * config.hidden[level] / 8 ** (level + 1)
        for level, count in zip(levels, blocks, strict=True)
    )


def _transformer_level(config: Config, level: int) -> float:
    """For a whole tile: the projections, the MLP and the two products of attention in each layer."""
    members = config.window_at(level) ** 3 + config.carriers**3
    total = 0
    for layer in range(config.layers[level]):
        width, ratio = config.width + layer * config.growth, config.mlp_ratios[min(layer, len(config.mlp_ratios) - 1)]
        total += width * ((4 + 2 * ratio) * width + 2 * members)
    return total * members * config.windows_per_axis**3 * config.blocks[level]


def _convolutions(config: Config) -> float:
    """For each voxel of the core: the stem's last convolution, the way back from tokens, and the head."""
    channels, voxels = config.shallow_channels[-1], 1
    total = channels**2 + config.width * (2 * config.width + channels)
    for outputs, factor in zip(config.head_channels, config.stage_factors, strict=False):
        total += voxels * outputs * (channels * (channels != outputs) + outputs * factor**3)
        channels, voxels = outputs, voxels * factor**3
    return 27 * (total + voxels * channels)
