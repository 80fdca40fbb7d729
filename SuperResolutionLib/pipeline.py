"""The one driver, behind the panel, the command line and Python: plan, calibrate, tiles, sink."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from .calibration.calibrate import calibrate
from .contrasts import Contrast, aligned_contrasts, guides_for, sharpened
from .inputs import Inputs
from .job import BlockReport, Job, device_for
from .plan import Plan, plan_for
from .request import SHIPPED_WEIGHTS, Request
from .result import GuideReport, Poses, Result
from .runtime.progress import Progress, part_of, silent
from .volume.grid import Grid, whole_box
from .volume.labels import Segmentation
from .volume.regridding import regridded, regridded_deviation
from .volume.upright import made_upright
from .volume.volume import Volume

_LABEL_SHARE = 0.2
"""Share of the progress bar spent on labels."""


class Sink(Protocol):
    """Where the voxels go."""

    frames: list[Volume]
    uncertainty: list[Volume]
    """Those that are kept in memory."""
    notes: list[str]

    def open(self, plan: Plan, first: Volume, progress: Progress) -> Volume:
        """Refuse what cannot be held. Gives the first input back, in a form that its blocks can read."""

    def fill(self, job: Job, progress: Progress) -> list[BlockReport]:
        """Compute one frame."""


class MemorySink:
    def __init__(self) -> None:
        self.frames: list[Volume] = []
        self.uncertainty: list[Volume] = []
        self.notes: list[str] = []

    def open(self, plan: Plan, first: Volume, progress: Progress) -> Volume:
        if not self.frames:
            plan.check_memory()
        return _readable(first, plan)

    def fill(self, job: Job, progress: Progress) -> list[BlockReport]:
        grid = job.plan.computed
        layers, other = job.empty_layers(grid.shape), job.plan.resampled_to
        report = job.compute(whole_box(grid.shape), layers, progress)
        frame, *deviations = (Volume(voxels, grid, job.source.name) for voxels in layers)
        self.uncertainty += [regridded_deviation(each, other) if other else each for each in deviations]
        self.frames.append(regridded(frame, other, job.scans[0].intensity, report.sampled) if other else frame)
        return [report]


def enlarge(volumes: Sequence[Volume], request: Request, progress: Progress = silent, **others: Any) -> Result:
    """Enlarge one 3D volume, or merge several, in memory. `others` are the other fields of `Inputs`."""
    inputs = Inputs.of(*volumes, **others)
    return run(plan_for(inputs, request), inputs, progress=progress, keep_difference=True)


def run(
    plan: Plan, inputs: Inputs, sink: Sink | None = None, progress: Progress = silent, *, keep_difference: bool = False
) -> Result:
    """`plan` is `plan_for` these inputs."""
    maps = [] if plan.algorithm else [Segmentation(tuple(inputs.scans[0]))]
    if maps or inputs.labels:
        from .reconstruction.labels import carry_labels, check_labels

        plan.check_memory()
        check_labels([*maps, *inputs.labels], plan.grid)
    end = 1 - _LABEL_SHARE * bool(inputs.labels)
    if maps:
        (made,), notes = carry_labels(maps, plan.grid, part_of(progress, 0, end))
        if plan.request.content == "auto":
            notes.insert(0, f"{made.name} was treated as a label map; if it is a scan, give --content scan.")
        if plan.request.uncertainty:
            notes.append("A label map has no uncertainty map.")
        result = Result(made.layers, None, plan.method, None, "cpu", [], notes)
    else:
        result = _run_scans(plan, inputs, sink or MemorySink(), part_of(progress, 0, end), keep_difference)
    if inputs.labels:
        grids = [frames[0].grid for frames in inputs.scans]
        drawn_on: dict[str, Any] = {} if maps else {"sharp": result.volume, "scans": grids, "poses": result.poses}
        carried, notes = carry_labels(inputs.labels, plan.grid, part_of(progress, end, 1), **drawn_on)
        result = replace(result, labels=carried, notes=result.notes + notes)
    progress(1.0, "Finishing")
    return replace(result, notes=list(dict.fromkeys(result.notes)))


def _run_scans(plan: Plan, inputs: Inputs, sink: Sink, progress: Progress, keep_difference: bool) -> Result:
    """Each frame is calibrated and solved by itself, on its own intensity scale."""
    count = inputs.frame_count
    worst, notes, devices = None, [], set()
    poses: tuple[Poses, ...] = ()
    for number, volumes in enumerate(zip(*inputs.scans, strict=True)):
        step = part_of(progress, number / count, (number + 1) / count)
        result = _run_frame(plan, replace(inputs, scans=[[volume] for volume in volumes]), sink, step, keep_difference)
        notes += result.notes
        poses = poses or result.poses
        devices.update(result.device.split(" and "))
        if worst is None or result.scans[0].residual > worst.scans[0].residual:
            worst = result
    assert worst is not None
    device = " and ".join(sorted(devices))
    worst = replace(worst, frames=tuple(sink.frames), uncertainty=tuple(sink.uncertainty))
    return replace(worst, device=device, notes=notes + sink.notes, poses=poses)


def _run_frame(
    plan: Plan,
    inputs: Inputs,
    sink: Sink,
    progress: Progress,
    keep_difference: bool,
    contrasts: Sequence[Contrast] = (),
) -> Result:
    """`contrasts` stand for the guides if those are aligned already."""
    end = 1 / (1 + len(inputs.guides) * plan.request.sharpen_guides)
    progress, for_guides = part_of(progress, 0, end), part_of(progress, end, 1)
    progress(0.0, "Preparing")
    volumes = [frames[0] for frames in inputs.scans]
    first = sink.open(plan, on_axes_of(plan.domain, volumes[0]), part_of(progress, 0.0, 0.01))
    begin = 0.15 if len(volumes) > 1 else 0.02
    others = [_readable(volume, plan) for volume in volumes[1:]]
    calibration = calibrate(
        [first, *others], plan, inputs.masks, part_of(progress, 0.01, begin), *_calibrating_device(plan, len(volumes))
    )
    assert plan.algorithm
    notes, method = calibration.notes, plan.algorithm
    if first.grid.is_sheared != volumes[0].grid.is_sheared:
        notes.insert(
            0, f"{first.name} was straightened: its slices were slid within their planes onto a rectangular grid."
        )
    about_guides: tuple[GuideReport, ...] = ()
    if inputs.guides:
        step, begin = part_of(progress, begin, begin + 0.3), begin + 0.3
        contrasts, about_guides = aligned_contrasts(inputs.guides, calibration.scans[0], plan, _enlarge_one, step)
        idle = (guide.name for number, guide in enumerate(inputs.guides) if number not in plan.lending)
        notes += [
            f"{name} is no finer than {first.name} along any enlarged axis, so it lent no edges." for name in idle
        ]
    guides = guides_for(plan, contrasts)
    if plan.request.adapt_minutes:
        from .training.adapting import adapt

        method, note = adapt(calibration.scans[0], plan, part_of(progress, begin, 0.8))
        notes, begin = [*notes, note], 0.8
    job = Job(plan, first, calibration.scans, method, keep_difference, guides, not isinstance(sink, MemorySink))
    try:
        blocks = sink.fill(job, part_of(progress, begin, 0.99))
    finally:
        job.release()
    sharp_guides: tuple[Volume, ...] = ()
    if plan.request.sharpen_guides:
        guiding = Contrast(first, calibration.scans[0], sink.frames[0])
        sharp_guides = sharpened(contrasts, guiding, plan, _enlarge_one, for_guides)

    return Result(
        (),
        blocks[0].difference if blocks else None,
        plan.method,
        Path(plan.request.weights or SHIPPED_WEIGHTS).name if plan.method == "mtvnet" else None,
        " and ".join({block.device for block in blocks}) or "cpu",
        calibration.reports_after([block.residual_sums for block in blocks]),
        notes + [note for block in blocks for note in block.notes],
        about_guides,
        sharp_guides=sharp_guides,
        poses=calibration.poses,
    )


def _calibrating_device(plan: Plan, scan_count: int) -> list[Any]:
    """The card, if it is to be used. Only a merge has heavy work there, some of which Apple's GPUs cannot do."""
    return [device] if scan_count > 1 and (device := device_for(plan)[0]).type == "cuda" else []


def _enlarge_one(plan: Plan, volume: Volume, contrasts: Sequence[Contrast], progress: Progress) -> Volume:
    sink = MemorySink()
    _run_frame(plan, Inputs.of(volume), sink, progress, False, contrasts)
    return sink.frames[0]


def on_axes_of(domain: Grid, volume: Volume) -> Volume:
    """The first input, made upright if the result is."""
    return volume if domain.is_sheared else made_upright(volume)


def _readable(volume: Volume, plan: Plan) -> Volume:
    """For a region, only the part that is needed is read from a file that allows it."""
    return volume if plan.request.region and getattr(volume.voxels, "random_access", False) else volume.in_memory()
