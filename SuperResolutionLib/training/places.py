"""Where in the training volumes an example lies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .cache import Entry

_FOREGROUND_SHARE = 0.9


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
