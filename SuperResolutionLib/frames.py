"""A 4D series goes through the pipeline frame by frame, on one intensity scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from . import pipeline
from .errors import SuperResolutionError
from .io import Source
from .job import StackReport
from .plan import Plan, make_plan
from .request import Request
from .runtime.progress import Progress, part_of, silent
from .volume.grid import Grid
from .volume.intensity import IntensityScale
from .volume.volume import Volume

_FRAMES_SAMPLED = 16


@dataclass(frozen=True)
class Report:
    method: str
    weights: str | None
    device: str
    stacks: list[StackReport]
    """One for each input; of a 4D series, the frame that fits worst."""
    notes: list[str]


def plan_frames(sources: Sequence[Source], request: Request, grids: Sequence[Grid] | None = None) -> Plan:
    """The plan for one frame, with the memory of all. `grids` replace the sources' own."""
    plan = make_plan(grids or [source.grid for source in sources], sources[0].dtype if sources else float, request)
    for source in sources:
        if len(source.frames) > 1 and len(sources) > 1:
            raise SuperResolutionError(f"{source.name} is 4D; only 3D scans can be merged")
    if (count := len(sources[0].frames)) == 1:
        return plan
    # The finished frames are stacked, and then copied once more by whatever takes them.
    held = count * (3 * plan.output_bytes + sources[0].grid.voxel_count * sources[0].dtype.itemsize)
    return replace(plan, peak_bytes=plan.peak_bytes + held)


def run_frames(
    sources: Sequence[Source], request: Request, progress: Progress = silent, mask: Volume | None = None
) -> tuple[Source, Report]:
    """The result keeps the first source's frame step and DICOM header."""
    plan_frames(sources, request).check_memory()
    if mask is not None and len(sources) == 1:
        raise SuperResolutionError(
            "a mask guides the alignment of several scans; to enlarge part of one, give a region"
        )
    frames = sources[0].frames
    count = len(frames)
    intensity = IntensityScale.measure(*frames[:: -(-count // _FRAMES_SAMPLED)]) if count > 1 else None
    volumes, reports = [], []
    for number, inputs in enumerate(zip(*(source.frames for source in sources), strict=True)):
        step = part_of(progress, number / count, (number + 1) / count)
        result = pipeline.run(inputs, request, step, mask=mask, intensity=intensity)
        volumes.append(result.volume)
        reports.append(Report(result.method, result.weights, result.device, result.stacks, result.notes))
    worst = max(reports, key=lambda report: report.stacks[0].misfit)
    notes = list(dict.fromkeys(note for report in reports for note in report.notes))
    return replace(sources[0], frames=tuple(volumes), notes=()), replace(worst, notes=notes)
