"""Volumes on their way between Slicer and the worker: a raw file, and a description that fits in a message."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..volume.grid import Grid
from ..volume.header import Header
from ..volume.slices import AcquiredSlices
from ..volume.volume import Volume


def describe(
    path: Path,
    grid: Grid,
    dtype: DTypeLike,
    name: str,
    header: Header | None = None,
    positions: Iterable[float] | None = None,
    thicknesses: Iterable[float] | None = None,
) -> dict[str, Any]:
    """With `positions`, the file holds one slice for each, and not the grid's; see `AcquiredSlices`."""
    return {
        "path": str(path),
        "shape": grid.shape,
        "index_to_lps": grid.index_to_lps.tolist(),
        "dtype": np.dtype(dtype).name,
        "name": name,
        "header": asdict(header or Header()),
        "positions": None if positions is None else list(map(float, positions)),
        "thicknesses": None if thicknesses is None else list(map(float, thicknesses)),
    }


def grid_of(description: dict[str, Any]) -> Grid:
    return Grid(description["shape"], description["index_to_lps"])


def open_volume(description: dict[str, Any]) -> Volume:
    """Mapped rather than read, so that a small region of a huge volume takes little memory."""
    grid, positions, thicknesses = grid_of(description), description["positions"], description["thicknesses"]
    shape = grid.shape if positions is None else (len(positions), *grid.shape[1:])
    voxels: Any = np.asarray(np.memmap(description["path"], description["dtype"], "c", shape=shape))
    if positions is not None:
        voxels = AcquiredSlices(voxels, np.array(positions), grid.shape[0], thicknesses and np.array(thicknesses))
    return Volume(voxels, grid, description["name"], Header(**description["header"]))


def save_volume(volume: Volume, path: Path) -> dict[str, Any]:
    path.write_bytes(np.ascontiguousarray(volume.voxels).data)
    return describe(path, volume.grid, volume.voxels.dtype, volume.name)
