"""A block-wise run from start to finish."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import TooLargeError
from ..frames import Report
from ..io.destination import check_capacity, check_destination
from ..io.workspace import Workspace
from ..pipeline import survey_inputs
from ..plan import make_plan
from ..request import Request
from ..runtime.executors import executor
from ..runtime.memory import available_bytes, describe_bytes
from ..runtime.progress import Progress, part_of, silent
from ..volume.volume import Volume
from .blocks import BlockJob, BlockReport

BLOCK_EDGE = 384
"""Tiles that straddle two blocks are computed twice, so blocks are large: this one is 216 MiB of float32."""
_BLOCK_BYTES_A_VOXEL = 16
_WORKER_BYTES = 2**29


def enlarge_in_blocks(
    volume: Volume,
    request: Request,
    output: str | os.PathLike[str],
    job_name: str,
    progress: Progress = silent,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    block_edge: int | None = None,
) -> Report:
    """Write multiscale OME-Zarr for a job that `fits_blocks`. An unfinished run of the same `job_name` resumes."""
    dtype, block_edge = np.dtype(volume.voxels.dtype), block_edge or BLOCK_EDGE
    plan = make_plan([volume.grid], dtype, request)
    check_destination(output, overwrite=overwrite)
    if not scheduler:
        _check_memory(math.prod(min(size, block_edge) for size in plan.grid.shape), workers or 1)
    workspace = Workspace(Path(output), job_name, block_edge, overwrite=overwrite)
    unwritten = workspace.unwritten_share(plan.grid)
    check_capacity(output, plan.grid, dtype, share=unwritten)
    if request.weights is not None:  # workers may have another working folder
        request = replace(request, weights=str(Path(request.weights).resolve()))

    reports: list[BlockReport] = []
    try:
        level_count = workspace.open(plan.grid, dtype)
        volume = workspace.with_random_access(volume, part_of(progress, 0.0, 0.01))
        job = BlockJob(volume, survey_inputs([volume], request)[0], plan, request)
        marks = [0.01 + 0.96 * (1 - unwritten), *np.linspace(0.97, 1.0, level_count)]
        with executor(request.device, workers, scheduler) as execute:
            for level in range(level_count):
                pending = [block for block in workspace.blocks(level) if not block.marker.exists()]
                reports += filter(None, execute(job, pending, part_of(progress, marks[level], marks[level + 1])))
        check_destination(output, overwrite=overwrite)
        workspace.publish()
    finally:
        if not workspace.has_results:
            workspace.remove()

    notes = list(dict.fromkeys(note for report in reports for note in report.notes))
    if unwritten < 1:
        notes.append(f"Resumed an earlier run, which had finished {1 - unwritten:.0%} of the volume.")
    devices = " and ".join(sorted({report.device for report in reports})) or "cpu"
    return Report(plan.method, reports[0].weights if reports else None, devices, [], notes)


def _check_memory(block_voxels: int, workers: int) -> None:
    needed = workers * (_WORKER_BYTES + _BLOCK_BYTES_A_VOXEL * block_voxels)
    if needed > (free := available_bytes()):
        raise TooLargeError(
            f"{workers} worker(s) need about {describe_bytes(needed)} of memory and {describe_bytes(free)} is free; "
            "use fewer --workers or a smaller --block-size"
        )
