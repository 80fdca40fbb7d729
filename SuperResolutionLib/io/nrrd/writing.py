"""NRRD out, uncompressed. A 4D series is laid out as Slicer's sequences are."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..source import FrameAxis, Source
from .diffusion import gradient_lines
from .header import as_vectors


def write_nrrd(source: Source, path: Path) -> None:
    grid, voxels, count = source.grid, source.stacked(), len(source.frames)
    stored = voxels.dtype.newbyteorder("<") if voxels.dtype != np.float16 else np.dtype("<f4")
    sizes, directions, kinds = " ".join(map(str, grid.size_ijk)), as_vectors(grid.ijk_to_lps[:3, :3].T), "domain " * 3
    more = []
    if count > 1:
        axis = source.frame_axis or FrameAxis.of("time", "s", (source.frame_step or 1) * np.arange(count))
        sizes, directions, kinds = f"{count} {sizes}", f"none {directions}", f"list {kinds}"
        more = [
            f'labels: "{axis.name}" "" "" ""',
            f'units: "{axis.unit}" "" "" ""',
            *(source.nrrd_lines or gradient_lines(source.gradients)),
            f"axis 0 index type:={'text' if axis.numbers is None else 'numeric'}",
            f"axis 0 index values:={' '.join(axis.values)}",
        ]
    lines = [
        "NRRD0005",
        f"type: { {'float32': 'float', 'float64': 'double'}.get(stored.name, stored.name) }",
        f"dimension: {3 + (count > 1)}",
        "space: left-posterior-superior",
        f"sizes: {sizes}",
        f"space directions: {directions}",
        f"kinds: {kinds.strip()}",
        "endian: little",
        "encoding: raw",
        f"space origin: {as_vectors(grid.ijk_to_lps[:3, 3:].T)}",
        *more,
    ]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode("utf-8", "surrogateescape"))
        for planes in voxels.transpose(1, 2, 3, 0):
            file.write(np.ascontiguousarray(planes, stored).data)
