"""Volumes on their way between Slicer and the worker: a raw file, and a description that fits in a message."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..grid import Grid
from ..volume import Volume


def describe(path: Path, grid: Grid, dtype: DTypeLike, name: str, thickness: float | None = None) -> dict[str, Any]:
    return {
        "path": str(path),
        "shape": grid.shape,
        "index_to_lps": grid.index_to_lps.tolist(),
        "dtype": np.dtype(dtype).name,
        "name": name,
        "thickness": thickness,
    }


def grid_of(description: dict[str, Any]) -> Grid:
    return Grid(description["shape"], description["index_to_lps"])


def open_volume(description: dict[str, Any]) -> Volume:
    """Mapped rather than read, so that a small region of a huge volume takes little memory."""
    grid = grid_of(description)
    voxels = np.asarray(np.memmap(description["path"], description["dtype"], "c", shape=grid.shape))
    return Volume(voxels, grid, description["name"], description["thickness"])


def save_volume(volume: Volume, path: Path) -> dict[str, Any]:
    path.write_bytes(np.ascontiguousarray(volume.voxels).data)
    return describe(path, volume.grid, volume.voxels.dtype, volume.name)
