"""How release 0.1.0's one-pass network is built. It imports no torch."""

from __future__ import annotations

from dataclasses import dataclass

from ..config import Config, require

LARGEST_CORE = 64
"""The same weights serve cores of any whole number of windows. A large volume gets cores of this edge."""


@dataclass(frozen=True)
class OnePassConfig(Config):
    trunk_blocks: tuple[int, ...] = (2, 2)
    """Residual blocks before and after the transformer."""

    any_ratio = True
    _MAY_BE_ZERO = ("carriers", "shallow_channels", "trunk_blocks")

    def _check_convolutions(self) -> None:
        require(self.scale == 1 and len(self.trunk_blocks) == 2, "a one-pass network has scale 1 and two trunks")
