"""NRRD out. A 4D series is laid out as Slicer's sequences are."""

from __future__ import annotations

import gzip
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from ...volume.grid import Grid
from ..source import FrameAxis, Source
from .diffusion import gradient_lines
from .header import as_vectors


def write_nrrd(source: Source, path: Path) -> None:
    more = []
    if (count := len(source.frames)) > 1:
        axis = source.frame_axis or FrameAxis.of("time", "s", (source.frame_step or 1) * np.arange(count))
        more = [
            f'labels: "{axis.name}" "" "" ""',
            f'units: "{axis.unit}" "" "" ""',
            *(source.nrrd_lines or gradient_lines(source.gradients)),
            f"axis 0 index type:={'text' if axis.numbers is None else 'numeric'}",
            f"axis 0 index values:={' '.join(axis.values)}",
        ]
    write_array(source.stacked(), source.grid, path, more)


def write_array(voxels: np.ndarray, grid: Grid, path: Path, more: Sequence[str], *, packed: bool = False) -> None:
    """`voxels` are [frame, k, j, i]; several frames are the first axis, of kind list. `more` ends the header."""
    count = len(voxels)
    stored = voxels.dtype.newbyteorder("<") if voxels.dtype != np.float16 else np.dtype("<f4")
    sizes, directions, kinds = " ".join(map(str, grid.size_ijk)), as_vectors(grid.ijk_to_lps[:3, :3].T), "domain " * 3
    if count > 1:
        sizes, directions, kinds = f"{count} {sizes}", f"none {directions}", f"list {kinds}"
    lines = [
        "NRRD0005",
        f"type: { {'float32': 'float', 'float64': 'double'}.get(stored.name, stored.name) }",
        f"dimension: {3 + (count > 1)}",
        "space: left-posterior-superior",
        f"sizes: {sizes}",
        f"space directions: {directions}",
        f"kinds: {kinds.strip()}",
        "endian: little",
        f"encoding: {'gzip' if packed else 'raw'}",
        f"space origin: {as_vectors(grid.ijk_to_lps[:3, 3:].T)}",
        *more,
    ]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode("utf-8", "surrogateescape"))
        with gzip.GzipFile("", "wb", 1, file, mtime=0) if packed else nullcontext(file) as data:
            for planes in voxels.transpose(1, 2, 3, 0):
                data.write(np.ascontiguousarray(planes, stored).data)
