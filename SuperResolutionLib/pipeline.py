"""The one driver, behind the panel, the command line and Python: plan, calibrate, tiles, sink."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from .calibration.calibrate import calibrate
from .job import BlockReport, Job
from .plan import Inputs, Plan, check_inputs, plan_for
from .request import SHIPPED_WEIGHTS, Request
from .result import Result
from .runtime.progress import Progress, part_of, silent
from .volume.grid import whole_box
from .volume.volume import Volume


class Sink(Protocol):
    """Where the voxels go."""

    frames: list[Volume]
    """Those that are kept in memory."""
    notes: list[str]

    def open(self, plan: Plan, first: Volume, progress: Progress) -> Volume:
        """Refuse what cannot be held. Gives the first input back, in a form that its blocks can read."""

    def fill(self, job: Job, progress: Progress) -> list[BlockReport]:
        """Compute one frame."""


class MemorySink:
    def __init__(self) -> None:
        self.frames: list[Volume] = []
        self.notes: list[str] = []

    def open(self, plan: Plan, first: Volume, progress: Progress) -> Volume:
        if not self.frames:
            plan.check_memory()
        return _readable(first, plan)

    def fill(self, job: Job, progress: Progress) -> list[BlockReport]:
        grid = job.plan.grid
        voxels = np.empty(grid.shape, np.dtype(job.source.voxels.dtype).newbyteorder("="))
        report = job.compute(whole_box(grid.shape), voxels.__setitem__, progress)
        self.frames.append(Volume(voxels, grid, job.source.name))
        return [report]


def enlarge(
    volumes: Sequence[Volume], request: Request, progress: Progress = silent, *, mask: Volume | None = None
) -> Result:
    """Enlarge one 3D volume, or merge several, in memory."""
    inputs = [[volume] for volume in volumes]
    return run(plan_for(inputs, request, mask), inputs, progress=progress, mask=mask, keep_difference=True)


def run(
    plan: Plan,
    inputs: Inputs,
    sink: Sink | None = None,
    progress: Progress = silent,
    *,
    mask: Volume | None = None,
    keep_difference: bool = False,
) -> Result:
    """Each frame is calibrated and solved by itself, on its own intensity scale."""
    check_inputs(inputs, mask)
    sink, count = sink or MemorySink(), len(inputs[0])
    worst, notes, devices = None, [], set()
    for number, volumes in enumerate(zip(*inputs, strict=True)):
        step = part_of(progress, number / count, (number + 1) / count)
        result = _run_frame(plan, volumes, sink, step, mask, keep_difference)
        notes += result.notes
        devices.update(result.device.split(" and "))
        if worst is None or result.scans[0].residual > worst.scans[0].residual:
            worst = result
    assert worst is not None
    progress(1.0, "Finishing")
    notes = list(dict.fromkeys(notes + sink.notes))
    return replace(worst, frames=tuple(sink.frames), device=" and ".join(sorted(devices)), notes=notes)


def _run_frame(
    plan: Plan, volumes: Sequence[Volume], sink: Sink, progress: Progress, mask: Volume | None, keep_difference: bool
) -> Result:
    progress(0.0, "Preparing")
    first = sink.open(plan, volumes[0], part_of(progress, 0.0, 0.01))
    begin = 0.15 if len(volumes) > 1 else 0.02
    others = [_readable(volume, plan) for volume in volumes[1:]]
    calibration = calibrate([first, *others], plan, mask, part_of(progress, 0.01, begin))
    notes, adapted = calibration.notes, None
    if plan.request.adapt_minutes:
        from .training.adapting import adapt

        adapted, note = adapt(calibration.scans[0], plan, part_of(progress, begin, 0.8))
        notes, begin = [*notes, note], 0.8
    job = Job(plan, first, calibration.scans, adapted, keep_difference)
    try:
        blocks = sink.fill(job, part_of(progress, begin, 0.99))
    finally:
        job.release()

    squares, counts = sum((block.residual_sums for block in blocks), np.zeros((len(volumes), 2))).T
    residuals = np.sqrt(squares / counts.clip(1)) / [scan.gain for scan in calibration.scans]
    return Result(
        (),
        blocks[0].difference if blocks else None,
        plan.method,
        Path(plan.request.weights or SHIPPED_WEIGHTS).name if plan.method == "mtvnet" else None,
        " and ".join({block.device for block in blocks}) or "cpu",
        [replace(report, residual=float(each)) for report, each in zip(calibration.reports, residuals, strict=True)],
        notes + [note for block in blocks for note in block.notes],
    )


def _readable(volume: Volume, plan: Plan) -> Volume:
    """For a region, only the part that is needed is read from a file that allows it."""
    return volume if plan.request.region and getattr(volume.voxels, "random_access", False) else volume.in_memory()
