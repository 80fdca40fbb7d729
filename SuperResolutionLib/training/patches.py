"""What the fixed-scale and the paired examples share: where a patch lies, and how patches become a batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..volume.matrices import along_axes, spline_matrix
from .cache import Entry
from .examples import Batch

_FOREGROUND_SHARE = 0.9
_ERROR_FLOOR = 1e-5
"""Keeps the relative loss from dwelling on empty patches: an error of 50 dB."""


@dataclass(frozen=True, eq=False)
class Patch:
    cube: Tensor
    """[S, S, S]"""
    truth: Tensor
    """[c, c, c]"""
    spline: Tensor
    """[c, c, c]: B-spline interpolation's attempt at the truth."""
    conditions: dict[str, Tensor] = field(default_factory=dict)
    """Each with a batch axis of one."""

    def rotated(self, order: Sequence[int], flips: Sequence[int]) -> Patch:
        cube, truth, spline = (part.permute(*order).flip(list(flips)) for part in (self.cube, self.truth, self.spline))
        return Patch(cube, truth, spline)


def pick_place(entries: Sequence[Entry], rng: np.random.Generator) -> tuple[int, np.ndarray]:
    """An entry's number, and a fine voxel of it that is mostly in the foreground."""
    number = int(rng.integers(len(entries)))
    entry = entries[number]
    if rng.random() < _FOREGROUND_SHARE:
        return number, rng.choice(entry.foreground)
    return number, rng.integers(entry.fine.grid.shape)


def core_start(place: np.ndarray, core: int, shape: ArrayLike, rng: np.random.Generator) -> np.ndarray:
    """The first voxel of a core that holds `place` and lies within the volume, as far as the volume is long."""
    return (place - rng.integers(core, size=3)).clip(0, np.maximum(np.subtract(shape, core), 0))


def random_flips(rng: np.random.Generator) -> list[int]:
    return np.flatnonzero(rng.random(3) < 0.5).tolist()


class CoreSpline:
    """B-spline interpolation of a context cube's core, `scale` times."""

    def __init__(self, context: int, core: int, scale: int, device: torch.device) -> None:
        positions = (context - core) // 2 + (np.arange(core * scale) + 0.5) / scale - 0.5
        self._matrix = torch.as_tensor(spline_matrix(positions, context), dtype=torch.float32, device=device)

    def __call__(self, cube: Tensor) -> Tensor:
        return along_axes([self._matrix] * 3, cube)


def as_batch(patches: Sequence[Patch]) -> Batch:
    cubes = torch.stack([patch.cube for patch in patches])[:, None]
    truth = torch.stack([patch.truth for patch in patches])[:, None]
    error = torch.stack([(patch.spline - patch.truth).square().mean() for patch in patches])
    conditions = {
        name: torch.cat([patch.conditions[name] for patch in patches]).to(cubes.device)
        for name in patches[0].conditions
    }
    return Batch(cubes, conditions, truth, error, 1 / (error + _ERROR_FLOOR))
