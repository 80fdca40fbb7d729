"""The one road from volumes and a request to a sharper volume, shared by the panel, the command line and Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from .errors import SuperResolutionError
from .job import Job, Outcome, Scan, StackReport
from .physics.acquisition import Acquisition, AxisSampling
from .physics.survey import survey
from .plan import coarser_axes, make_plan
from .request import Request
from .runtime.progress import Progress, part_of, silent
from .volume.grid import Grid, as_box, relative_box
from .volume.intensity import IntensityScale
from .volume.resample import resample
from .volume.volume import Volume


@dataclass(frozen=True, eq=False)
class Result:
    volume: Volume
    method: str
    weights: str | None
    device: str
    stacks: list[StackReport]
    """One for each input."""
    difference: Volume
    """The first input minus the result scanned again, in the input's units, as float32."""
    notes: list[str]


def run(
    volumes: Sequence[Volume],
    request: Request,
    progress: Progress = silent,
    *,
    mask: Volume | None = None,
    intensity: IntensityScale | None = None,
) -> Result:
    """Enlarge one volume, or merge several. `intensity` puts the frames of a series on one scale."""
    plan = make_plan([volume.grid for volume in volumes], volumes[0].voxels.dtype if volumes else float, request)
    plan.check_memory()
    progress(0.0, "Preparing")
    surveyed, computed = survey_inputs(volumes, request, intensity), plan.whole.cropped(plan.computed)
    scans = [_within(scan, computed) for scan in surveyed]
    if len(scans) == 1:
        scans = [_no_finer_than(scans[0], computed)]

    from .runtime.device import choose_device  # torch takes seconds to import, so refusals come first

    device, notes = choose_device(request.device)
    method = import_module(
        ".networks.mtvnet.method" if plan.method == "mtvnet" else ".reconstruction.inr_method", __package__
    )
    if plan.by_boxes and request.region:
        job = Job(tuple(surveyed), plan.whole, request, device, box=plan.computed)
    else:
        job = Job(tuple(scans), computed, request, device, mask)
    outcome: Outcome = method.enlarge(job, part_of(progress, 0.02, 0.98))

    progress(0.98, "Finishing")
    difference, misfit = _disagreement(scans[0], outcome.voxels, computed)
    kept = np.ascontiguousarray(outcome.voxels[relative_box(plan.kept, plan.computed)])
    voxels = finish(kept, plan.grid, volumes[0], scans[0].intensity)
    progress(1.0, "Finishing")
    return Result(
        Volume(voxels, plan.grid, volumes[0].name),
        plan.method,
        outcome.weights,
        str(device),
        outcome.stacks or [StackReport(scans[0].name, misfit)],
        difference,
        notes + outcome.notes,
    )


def survey_inputs(volumes: Sequence[Volume], request: Request, intensity: IntensityScale | None = None) -> list[Scan]:
    """Whole volumes are surveyed, so that a region comes out as it would within the whole result."""
    told = zip(volumes, request.profiles_for(len(volumes)), request.thicknesses_for(len(volumes)), strict=True)
    return [survey(volume, profile, thickness, intensity) for volume, profile, thickness in told]


def finish(normalised: np.ndarray, grid: Grid, source: Volume, intensity: IntensityScale) -> np.ndarray:
    """A method's voxels on `grid`, in the source's units and type and with its padding put back."""
    voxels = intensity.restore(normalised, source.voxels.dtype)
    if intensity.padding is not None:
        nearest = [
            np.floor(axis.fine_positions + 0.5).astype(int).clip(0, axis.coarse_count - 1)
            for axis in AxisSampling.between(source.grid, grid)
        ]
        box = as_box((index[0] for index in nearest), (index[-1] + 1 for index in nearest))
        padded = np.asarray(source.voxels[box]) == intensity.padding
        for axis in (2, 1, 0):
            padded = padded.take(nearest[axis] - nearest[axis][0], axis)
        voxels[padded] = intensity.padding
    return voxels


def _within(scan: Scan, target: Grid) -> Scan:
    """The part of the scan that bears on the target, in memory."""
    box = scan.grid.box_around(target.corners_lps())
    if box is None:
        raise SuperResolutionError(f"{scan.name} does not overlap the first input or the region; leave it out")
    return scan.cropped(box)


def _no_finer_than(scan: Scan, target: Grid) -> Scan:
    """Axes asked to be coarser are shrunk first, so that methods only ever enlarge."""
    shrunk = coarser_axes(scan.grid, target)
    if not shrunk.any():
        return scan
    to_scan = np.where(np.append(shrunk, False)[:, None], target.index_map_to(scan.grid), np.eye(4))
    grid = Grid(tuple(np.where(shrunk, target.shape, scan.grid.shape)), scan.grid.index_to_lps @ to_scan)
    noise = scan.noise * float(np.sqrt(scan.grid.spacing.prod() / grid.spacing.prod()))
    voxels = resample(scan.voxels, scan.grid, grid)
    return replace(scan, voxels=voxels, acquisition=Acquisition(grid, scan.acquisition.profiles), noise=noise)


def _disagreement(scan: Scan, result: np.ndarray, grid: Grid) -> tuple[Volume, float]:
    difference = scan.voxels - scan.acquisition.observe(result, grid)
    misfit = float(np.sqrt(np.mean(np.square(difference), dtype=np.float64)))
    return Volume(difference * np.float32(scan.intensity.span), scan.grid, scan.name), misfit
