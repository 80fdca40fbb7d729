"""A result written block by block into multiscale OME-Zarr. It may be larger than memory, and it resumes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import TooLargeError
from ...job import BlockReport, Job
from ...plan import Plan
from ...runtime.executors import Executor
from ...runtime.memory import available_bytes, describe_bytes
from ...runtime.progress import Progress, part_of
from ...volume.lattice import BLOCK_EDGE
from ...volume.slices import AcquiredSlices
from ...volume.volume import Volume
from ..destination import check_capacity, check_destination
from .blocks import run_block
from .workspace import Workspace

_BLOCK_BYTES_PER_VOXEL = 16
_WORKER_BYTES = 2**29


@contextmanager
def zarr_sink(
    output: str | os.PathLike[str],
    job_name: str,
    executor: Executor,
    *,
    overwrite: bool,
    block_edge: int | None = None,
    uncertainty: Path | None = None,
) -> Iterator[ZarrSink]:
    """The output appears when the block ends well. An unfinished run of the same `job_name` resumes.

    `uncertainty` is where the map goes, if the job's request asks for one.
    """

    def check_destinations() -> None:
        for path in filter(None, (output, uncertainty)):
            check_destination(path, overwrite=overwrite)

    check_destinations()
    with Workspace(
        Path(output), job_name, block_edge or BLOCK_EDGE, overwrite=overwrite, uncertainty=uncertainty
    ) as workspace:
        try:
            yield ZarrSink(output, workspace, block_edge or BLOCK_EDGE, executor)
            check_destinations()
            workspace.publish()
        finally:
            if not workspace.has_results:
                workspace.remove()


class ZarrSink:
    def __init__(self, output: str | os.PathLike[str], workspace: Workspace, edge: int, executor: Executor) -> None:
        self._output, self._workspace, self._edge, self._executor = output, workspace, edge, executor
        self.frames: list[Volume] = []
        self.uncertainty: list[Volume] = []
        self.notes: list[str] = []
        self._level_count, self._unwritten = 0, 1.0

    def open(self, plan: Plan, first: Volume, progress: Progress) -> Volume:
        dtype, workspace = np.dtype(first.voxels.dtype), self._workspace
        if not self._executor.scheduler:
            _check_memory(math.prod(min(size, self._edge) for size in plan.grid.shape), self._executor.workers or 1)
        with_uncertainty = 1 + plan.request.uncertainty * 4 / dtype.itemsize
        check_capacity(self._output, plan.grid, dtype, share=with_uncertainty * workspace.unwritten_share(plan.grid))
        self._level_count = workspace.open(plan.grid, first)
        self._unwritten = workspace.unwritten_share(plan.grid)
        self.notes += workspace.notes
        if self._unwritten < 1:
            self.notes.append(f"Resumed an earlier run, which had finished {1 - self._unwritten:.0%} of the volume.")
        if isinstance(first.voxels, AcquiredSlices):
            return first.in_memory()
        return workspace.with_random_access(first, progress)

    def fill(self, job: Job, progress: Progress) -> list[BlockReport]:
        marks = [0.97 * (1 - self._unwritten), *np.linspace(0.97, 1.0, self._level_count)]
        reports: list[BlockReport] = []
        with self._executor.started() as execute:
            for level in range(self._level_count):
                pending = [block for block in self._workspace.blocks(level) if not block.marker.exists()]
                done = execute(partial(run_block, job), pending, part_of(progress, marks[level], marks[level + 1]))
                reports += filter(None, done)
        return reports


def _check_memory(block_voxels: int, workers: int) -> None:
    needed = workers * (_WORKER_BYTES + _BLOCK_BYTES_PER_VOXEL * block_voxels)
    if needed > (free := available_bytes()):
        raise TooLargeError(
            f"{workers} worker(s) need about {describe_bytes(needed)} of memory and {describe_bytes(free)} is free; "
            "use fewer --workers or a smaller --block-size"
        )
