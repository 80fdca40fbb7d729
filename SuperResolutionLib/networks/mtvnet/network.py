"""The paper's MTVNet: a stem, the transformer, a way back to voxels and an enlarging head."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional

from .config import Config
from .svhat import Level, SVHATLayer
from .transformer import LEAK, TokenLevels, initialise
from .upsampling import NearestStage, ShuffleStage, TokenDeconvolution, conv3
from .windows import Tokens, to_grid


def central_cube(volumes: Tensor, edge: int) -> Tensor:
    start = (volumes.shape[-1] - edge) // 2
    return volumes[..., start : start + edge, start : start + edge, start : start + edge]


class Stem(nn.Module):
    """Shallow feature extraction and patch embedding, on ever smaller central cubes."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.sizes = config.context_sizes
        channels = config.shallow_channels
        self.shallow = nn.ModuleList(conv3(*pair) for pair in zip((1, *channels), channels, strict=False))
        self.refine = conv3(channels[-1], channels[-1])
        # The published code pads large patches, which sets them one voxel off; weights are trained against that.
        self.embed = nn.ModuleList(
            nn.Conv3d(count, config.width, patch, patch, padding=int(patch >= 3), bias=False)
            for count, patch in zip(channels, config.patch_sizes, strict=True)
        )
        initialise(self.embed)

    def forward(self, cubes: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each level's token grid, and the finest level's features."""
        grids, features = [], cubes
        for level, size in enumerate(self.sizes):
            features = self.shallow[level](central_cube(features, size))
            if level == len(self.sizes) - 1:
                features = self.refine(functional.leaky_relu(features, LEAK))
            grids.append(self.embed[level](features))
        return grids, features


class TokensToVoxels(nn.Module):
    """A last layer, which the paper does not mention, and then token upsampling."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, patch = config.width, config.patch_sizes[-1]
        self.layer = SVHATLayer(Level.of(replace(config, shift=False), config.levels - 1), width, 0)
        initialise(self.layer)
        self.upsample: nn.Module = nn.Identity()
        if patch > 1:
            shuffles = config.token_upsampler == "shuffle"
            self.upsample = ShuffleStage(width, width, patch) if shuffles else TokenDeconvolution(width)
        self.mix = conv3(width, width)
        self.norm: nn.Module = nn.InstanceNorm3d(width)
        self.project = conv3(width, config.shallow_channels[-1])

    def forward(self, tokens: Tokens) -> Tensor:
        features = self.norm(self.mix(self.upsample(to_grid(self.layer(tokens).image))))
        return functional.leaky_relu(self.project(functional.leaky_relu(features, LEAK)), LEAK)


class Head(nn.Module):
    """From features to enlarged voxels. It is all convolutions, so it takes any shape."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        factors = config.stage_factors
        widths = (config.shallow_channels[-1], *config.head_channels[: len(factors)])
        stage = ShuffleStage if config.upsampler == "shuffle" else NearestStage
        self.stages = nn.Sequential(*(stage(*sizes) for sizes in zip(widths, widths[1:], factors, strict=False)))
        self.fine = conv3(widths[-1], widths[-1]) if config.fine_convolution else None
        self.last = conv3(widths[-1], 1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.stages(features)
        return self.last(functional.leaky_relu(self.fine(features), LEAK) if self.fine else features)


class MTVNet(nn.Module):
    """Maps context cubes [B, 1, S, S, S] to their central cores, enlarged `config.scale` times."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.stem: nn.Module = Stem(config)
        self.transformer = TokenLevels(config)
        self.to_voxels = TokensToVoxels(config)
        self.head: nn.Module = Head(config)

    def forward(self, cubes: Tensor) -> Tensor:
        return self.head(self.features(cubes))

    def features(self, cubes: Tensor) -> Tensor:
        """[B, channels, core, core, core]: all that the head needs."""
        expected = (1, *[self.config.context] * 3)
        if cubes.shape[1:] != expected:
            raise ValueError(f"this network takes a batch of cubes of shape {expected}, not {tuple(cubes.shape)}")
        grids, shallow = self.stem(cubes)
        return shallow + self.to_voxels(self.transformer.encode(grids))
