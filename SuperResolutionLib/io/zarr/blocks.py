"""What a worker does. Each task writes whole chunks and then a marker, so running it twice does no harm."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...errors import SuperResolutionError
from ...job import BlockReport, Job
from ...runtime.progress import Progress, silent
from ...volume.grid import Box, box_shape
from .ome import fill_from_finer, open_level


@dataclass(frozen=True)
class Block:
    level: int
    box: Box
    images: tuple[Path, ...]
    """One for each of the job's layers."""
    marker: Path


def run_block(job: Job, block: Block, progress: Progress = silent) -> BlockReport | None:
    if not block.marker.parent.is_dir():
        raise SuperResolutionError(
            f"a worker cannot see {block.marker.parents[1]}; workers must share the files, at the same paths"
        )
    report = None
    if block.level:
        for image in block.images:
            fill_from_finer(image, block.level, block.box)
    else:
        layers = job.empty_layers(box_shape(block.box))
        report = job.compute(block.box, layers, progress)
        for image, voxels in zip(block.images, layers, strict=True):
            open_level(image, 0)[block.box] = voxels
    block.marker.touch()
    return report
