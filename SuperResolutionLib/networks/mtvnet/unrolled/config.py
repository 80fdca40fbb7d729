"""How an unrolled MTVNet is built. It imports no torch."""

from __future__ import annotations

from dataclasses import dataclass

from ..config import require

TRAINED_RATIO = 16
CELL = 8
"""The edge of the coarsest cells, in voxels."""
LEVELS = 3
"""Their cells are 2, 4 and 8 voxels wide."""
_MAX_CHANNELS, _MAX_COUNT = 1024, 16


@dataclass(frozen=True)
class UnrolledConfig:
    stages: tuple[tuple[int, ...], ...] = ((2, 2, 4, 3, 2), (2,))
    """Each stage's residual blocks at each level, on its way down to coarser cells and back up."""
    channels: tuple[int, ...] = (32, 64, 96)
    hidden: tuple[int, ...] = (48, 64, 96)
    """Channels within a block. Both have one entry a level, finest first."""
    width: int = 64
    """Channels of a token; 0 leaves the transformer out. It works in the first stage, at the coarsest level."""
    carriers: bool = True
    context_level: bool = True

    any_ratio = True
    scale = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(tuple(stage) for stage in self.stages))
        for name in ("channels", "hidden"):
            object.__setattr__(self, name, sizes := tuple(getattr(self, name)))
            require(len(sizes) == LEVELS and _within(sizes, 1, _MAX_CHANNELS), f"{name} needs {LEVELS} sizes")
        require(1 <= len(self.stages) <= _MAX_COUNT, "it has too few or too many stages")
        for stage in self.stages:
            require(len(stage) in (1, 3, 5) and _within(stage, 0, _MAX_COUNT), "a stage must go down and back up")
        require(_within((self.width,), 0, _MAX_CHANNELS) and self.width % 2 == 0, "the width must be even")
        require(not self.width or len(self.stages[0]) == 5, "the transformer needs a first stage with every level")


def _within(numbers: tuple[int, ...], least: int, most: int) -> bool:
    return all(type(number) is int and least <= number <= most for number in numbers)
