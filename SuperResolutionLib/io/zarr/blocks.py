"""What a worker does. Each task writes whole chunks and then a marker, so running it twice does no harm."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import SuperResolutionError
from ...job import BlockReport, Job
from ...runtime.progress import Progress, silent
from ...volume.grid import Box, box_shape
from .ome import fill_from_finer, open_level


@dataclass(frozen=True)
class Block:
    level: int
    box: Box
    image: Path
    marker: Path


def run_block(job: Job, block: Block, progress: Progress = silent) -> BlockReport | None:
    if not block.marker.parent.is_dir():
        raise SuperResolutionError(
            f"a worker cannot see {block.image.parent}; workers must share the files, at the same paths"
        )
    report = None
    if block.level:
        fill_from_finer(block.image, block.level, block.box)
    else:
        voxels = np.empty(box_shape(block.box), np.dtype(job.source.voxels.dtype).newbyteorder("="))
        report = job.compute(block.box, voxels.__setitem__, progress)
        open_level(block.image, 0)[block.box] = voxels
    block.marker.touch()
    return report
