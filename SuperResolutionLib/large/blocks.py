"""What a worker does. Each task writes whole chunks and then a marker, so running it twice does no harm."""

from __future__ import annotations

import threading
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SuperResolutionError
from ..io.ome_zarr import fill_from_finer, open_level
from ..job import Job, Scan
from ..pipeline import finish
from ..plan import Plan
from ..request import Request
from ..runtime.progress import Progress, silent
from ..volume.grid import Box, as_box, box_shape
from ..volume.volume import Volume

_ONE_AT_A_TIME = threading.Lock()  # a block already uses every core, or the GPU, that its process has


@dataclass(frozen=True)
class Block:
    level: int
    box: Box
    image: Path
    marker: Path


@dataclass(frozen=True)
class BlockReport:
    device: str
    weights: str
    notes: tuple[str, ...]


@dataclass(frozen=True)
class BlockJob:
    """Small enough to send with every task: the voxels stay on disk."""

    source: Volume = field(compare=False)
    scan: Scan = field(compare=False)
    plan: Plan = field(compare=False)
    request: Request = field(compare=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    """Copies of one job are equal, so a process prepares its network once."""


def run_block(job: BlockJob, block: Block, progress: Progress = silent) -> BlockReport | None:
    if not block.marker.parent.is_dir():
        raise SuperResolutionError(
            f"a worker cannot see {block.image.parent}; workers must share the files, at the same paths"
        )
    report = None
    if block.level:
        fill_from_finer(block.image, block.level, block.box)
    else:
        with _ONE_AT_A_TIME:
            enlarger, device, notes = _prepared(job)
            normalised = enlarger.block(_shifted(block.box, job.plan.kept), progress)
        voxels = finish(normalised, job.plan.grid.cropped(block.box), job.source, job.scan.intensity)
        open_level(block.image, 0)[block.box] = voxels
        report = BlockReport(device, enlarger.weights_name, (*notes, *enlarger.notes))
    block.marker.touch()
    return report


@lru_cache(maxsize=1)
def _prepared(job: BlockJob) -> tuple[Any, str, list[str]]:
    from ..networks.mtvnet.method import prepare
    from ..runtime.device import choose_device  # the process that only hands out blocks to a cluster needs no torch

    device, notes = choose_device(job.request.device)
    return prepare(Job((job.scan,), job.plan.whole, job.request, device)), str(device), notes


def _shifted(inner: Box, outer: Box) -> Box:
    """`inner`, which is counted from the first voxel of `outer`, in the indices that `outer` uses."""
    starts = np.array([a.start + b.start for a, b in zip(inner, outer, strict=True)])
    return as_box(starts, starts + box_shape(inner))
