"""How an MTVNet that works on cubes is built. It imports no torch."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import ClassVar

from ...errors import SuperResolutionError

PRESETS = ("L1", "L2", "L3", "L1-no-carriers")
_STAGE_FACTORS = {1: (), 2: (2,), 3: (3,), 4: (2, 2)}
_PER_LEVEL = ("context_sizes", "patch_sizes", "shallow_channels", "blocks", "layers")

# Far above any network that can be run, and low enough that a damaged file cannot ask for all of the memory.
_MAX_NUMBER = 2048
_MAX_CONTEXT = 512
_MAX_LAYERS = 512
_MAX_TOKENS = 2**21
_MAX_SCORES = 2**29


@dataclass(frozen=True)
class Config:
    """The first five fields have one entry a level, coarsest first. The defaults are the paper's."""

    context_sizes: tuple[int, ...]
    """Edge of each level's cube, in input voxels."""
    patch_sizes: tuple[int, ...]
    """Edge of each level's tokens, in input voxels."""
    shallow_channels: tuple[int, ...]
    blocks: tuple[int, ...]
    """DCHAT blocks."""
    layers: tuple[int, ...]
    """SVHAT layers in each block."""
    scale: int = 4
    width: int = 128
    """Channels of a token."""
    growth: int = 64
    """Channels that each layer of a block adds."""
    heads: int = 4
    window: int | tuple[int, ...] = 8
    """Tokens along a window's edge: one number, or one a level."""
    carriers: int = 4
    """Carrier tokens along a window's edge; 0 leaves them out."""
    head_channels: tuple[int, ...] = (64, 64)
    """One for each enlarging stage: x2 and x3 use the first, x4 both."""
    shift: bool = True
    carrier_position_code: bool = True
    carrier_bias: bool = True
    mlp_ratios: tuple[int, ...] = (4, 4, 2, 1)
    """Hidden over input width in the successive layers of a block. The last one repeats."""
    position_width: int = 512
    """Hidden width of the small networks that turn positions into codes and biases."""
    stochastic_depth: float = 0.032
    """How often training drops a branch in the last layer of the deepest level. It rises from 0 in each level."""
    upsampler: str = "shuffle"
    """'shuffle' or 'nearest'."""
    token_upsampler: str = "deconvolution"
    """'deconvolution' or 'shuffle'."""
    fine_convolution: bool = False
    """One more convolution at the output's resolution."""

    any_ratio = False
    _MAY_BE_ZERO: ClassVar[tuple[str, ...]] = ("carriers",)

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), list):
                object.__setattr__(self, field.name, tuple(value))
        self._check_numbers()
        self._check_transformer()
        self._check_convolutions()

    @property
    def bears_small_overlap(self) -> bool:
        """Whether cores may overlap by half as much at a cost of under 0.05 dB."""
        return self.any_ratio or self.scale == 4

    @property
    def levels(self) -> int:
        return len(self.context_sizes)

    @property
    def context(self) -> int:
        """Edge of the input cube."""
        return self.context_sizes[0]

    @property
    def core(self) -> int:
        """Edge of the central part of the input cube that is enlarged."""
        return self.context_sizes[-1]

    @property
    def stage_factors(self) -> tuple[int, ...]:
        return _STAGE_FACTORS[self.scale]

    def window_at(self, level: int) -> int:
        return self.window if isinstance(self.window, int) else self.window[level]

    def token_edge(self, level: int) -> int:
        return self.context_sizes[level] // self.patch_sizes[level]

    @property
    def windows_per_axis(self) -> int:
        return self.token_edge(0) // self.window_at(0)

    @property
    def carrier_edge(self) -> int:
        return self.windows_per_axis * self.carriers

    def _check_numbers(self) -> None:
        require(1 <= self.levels <= 3, "it takes one to three levels")
        for name in _PER_LEVEL if isinstance(self.window, int) else (*_PER_LEVEL, "window"):
            require(len(getattr(self, name)) == self.levels, f"{name} needs one entry a level")
        others = ("scale", "width", "growth", "heads", "window", "head_channels", "mlp_ratios", "position_width")
        for name in (*_PER_LEVEL, *others, *self._MAY_BE_ZERO):
            value, lowest = getattr(self, name), int(name not in self._MAY_BE_ZERO)
            numbers = value if isinstance(value, tuple) else (value,)
            valid = all(type(number) is int and lowest <= number <= _MAX_NUMBER for number in numbers)
            require(valid, f"{name} takes whole numbers from {lowest} to {_MAX_NUMBER}")
        require(self.scale in _STAGE_FACTORS, "the scale must be 1, 2, 3 or 4")
        require(bool(self.mlp_ratios), "mlp_ratios is empty")
        require(0 <= self.stochastic_depth < 1, "stochastic_depth must lie between 0 and 1")
        require(self.context <= _MAX_CONTEXT, f"the context may be at most {_MAX_CONTEXT} voxels wide")

    def _check_transformer(self) -> None:
        require(min(self.layers) >= 2, "a block needs two layers or more")
        require(max(self.blocks) * max(self.layers) <= _MAX_LAYERS, f"a level may have at most {_MAX_LAYERS} layers")
        require(self.width % self.heads == self.growth % self.heads == 0, "heads must divide the width and the growth")
        require(self.carriers % 2 == 0 or not self.shift, "an odd number of carriers cannot be shifted with a window")
        for level, (size, patch) in enumerate(zip(self.context_sizes, self.patch_sizes, strict=True)):
            window = self.window_at(level)
            require(size % (patch * window) == 0, f"a cube of {size} is no whole number of windows")
            require(size // (patch * window) == self.windows_per_axis, "the levels have unequal window counts")
            require(window % 2 == 0, "the window's edge must be even")
            require(window % (self.carriers or 1) == 0, "the carriers must divide the window's edge")
            margin = self.context_sizes[max(level - 1, 0)] - size
            require(margin >= 0 and margin % 2 == 0, "each level's cube must sit centred in the one before")
            scores = self.heads * self.windows_per_axis**3 * (window**3 + self.carriers**3) ** 2
            require(scores <= _MAX_SCORES and self.token_edge(level) ** 3 <= _MAX_TOKENS, "its tile is too large")
        require(self.heads * self.carrier_edge**6 <= _MAX_SCORES, "its tile has too many carriers")

    def _check_convolutions(self) -> None:
        require(len(self.head_channels) >= len(self.stage_factors), "head_channels needs one entry a stage")
        require(self.upsampler in ("shuffle", "nearest"), f"unknown upsampler {self.upsampler!r}")
        require(self.token_upsampler in ("deconvolution", "shuffle"), f"unknown upsampler {self.token_upsampler!r}")
        doubles = self.token_upsampler == "deconvolution"
        require(self.patch_sizes[-1] <= 2 or not doubles, "token deconvolution needs a finest patch size of 1 or 2")


def preset(name: str, scale: int = 4) -> Config:
    """One of the paper's networks, `PRESETS`."""
    if name not in PRESETS:
        raise SuperResolutionError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    levels = int(name[1])
    sizes, patches, blocks = (values[-levels:] for values in ((128, 64, 32), (8, 4, 2), (1, 2, 3)))
    config = Config(sizes, patches, (128,) * levels, blocks, (6,) * levels, scale)
    return replace(config, carriers=0) if name.endswith("no-carriers") else config


def overlap_for(core: int, small: bool = False) -> int:
    """The paper's text says 4 voxels, and its code uses 8."""
    return min(4 if small else 8, core // 2)


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise SuperResolutionError(f"this MTVNet cannot be built: {reason}")
