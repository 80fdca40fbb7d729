"""What a request will produce and cost, worked out without torch so that the panel can show it while the user types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from . import forecast
from .errors import SuperResolutionError, TooLargeError
from .forecast import Forecast
from .inputs import Inputs
from .output_grid import MAX_AXIS_VOXELS as MAX_AXIS_VOXELS
from .output_grid import on_grid as on_grid
from .output_grid import output_grid, part_of_like
from .reconstruction.methods import Method, choose_method
from .request import Request
from .runtime.memory import available_bytes, describe_bytes
from .volume.grid import ANISOTROPY, Box, Grid, relative_box, whole_box, widened
from .volume.labels import looks_like_labels
from .volume.volume import Volume

_MERGE_CONTEXT_SLICES = 6
"""Around a region, that are aligned and solved with it and then cut away."""
_SHARPER = 0.9
"""The widest that a guide's voxel may be, in the scan's voxels."""
_GUIDE_CONTEXT = 24
"""Voxels of a thick guide's own result around the output, for the context of its tiles."""


@dataclass(frozen=True, eq=False)
class Plan:
    request: Request
    algorithm: Method | None
    """What solves the tiles; None for a label map, which is only resampled."""
    domain: Grid
    """What the tiles divide: the whole output whatever the region or, for a merge, the region and its context."""
    kept: Box
    """What is computed of `domain`."""
    resampled_to: Grid | None
    """The output, if it is another volume's grid and not simply what is computed."""
    by_blocks: bool
    """Whether the result can be written a block at a time, and resumed."""
    forecast: Forecast
    lending: tuple[int, ...] = ()
    """The numbers of the guides that are finer than the first input along an axis that is enlarged."""

    @property
    def method(self) -> str:
        """The algorithm's name as users type it, or 'labels'."""
        return self.algorithm.name if self.algorithm else "labels"

    @property
    def computed(self) -> Grid:
        return self.domain.cropped(self.kept)

    @property
    def grid(self) -> Grid:
        """The output."""
        return self.resampled_to or self.computed

    def seconds(self, on_gpu: bool = False) -> float:
        return self.forecast.seconds(on_gpu)

    @property
    def fixed_seconds(self) -> float:
        return self.forecast.fixed_seconds

    @property
    def peak_bytes(self) -> int:
        return int(self.forecast.peak_bytes)

    @property
    def fits_in_memory(self) -> bool:
        return self.peak_bytes <= available_bytes()

    def check_memory(self) -> None:
        if not self.fits_in_memory:
            raise TooLargeError(
                f"an output of {' x '.join(map(str, self.grid.size_ijk))} voxels needs about "
                f"{describe_bytes(self.peak_bytes)} of memory and {describe_bytes(available_bytes())} is free; "
                "choose a coarser spacing or a smaller region"
            )


def plan_for(inputs: Inputs, request: Request) -> Plan:
    """It refuses what cannot be done. It reads a few slices of the inputs, to tell scans from label maps."""
    if request.weights is not None:  # workers may have another working folder
        request = replace(request, weights=str(Path(request.weights).absolute()))
    request.method_for(len(inputs.scans))
    first, grids = inputs.first, [frames[0].grid for frames in inputs.scans]
    whole = output_grid(first.grid, request)
    domain, kept, like = _placed(whole, grids, request)
    method = None
    lending = tuple(number for number, guide in enumerate(inputs.guides) if _lends(guide.grid, first.grid, domain))
    if not _is_one_label_map(inputs, request):
        _refuse_phase(inputs, request)
        # A method that is asked for by name must be able to guide the guides' own results too.
        is_guided = bool(lending or (inputs.guides and request.method_for(len(grids)) != "auto"))
        method = choose_method(request, grids, first.header.modality, is_guided)
    _check_guides(inputs, request, method, lending)

    computed, itemsize = domain.cropped(kept), np.dtype(first.voxels.dtype).itemsize
    cost = forecast.starting(grids, computed.voxel_count / whole.voxel_count)
    cost += forecast.holding(computed, first.grid, itemsize, inputs.frame_count)
    cost += Forecast(fixed_seconds=60 * request.adapt_minutes * inputs.frame_count)
    if method:
        spacing = first.grid.spacing * first.grid.shape / first.acquired.shape  # the mean, if slices are uneven
        band = [share or 1.0 for share in first.header.sampled_band or (1, 1, 1)]
        ratio = float((spacing / domain.spacing).max())
        solving = forecast.solving(method, grids, domain, kept, ratio, band)
        cost += solving.for_frames(inputs.frame_count)
        # Each guide takes about as long again for its first pass, or for its part in a joint fit.
        passes = sum(method.fits_guides or _is_thick(inputs.guides[number].grid, domain) for number in lending)
        again = len(inputs.guides) * request.sharpen_guides
        cost += Forecast(solving.core_seconds * ((1 + passes) * (1 + again * method.fits_guides) - 1))
        cost += Forecast(solving.core_seconds * again * (not method.fits_guides))
    if method and request.uncertainty:
        cost += forecast.estimating_uncertainty(method, computed, like or computed, inputs.frame_count)
    if like:
        cost += forecast.regridding(computed, like, itemsize, inputs.frame_count)
    if inputs.labels or not method:
        cost += forecast.carrying_labels(like or computed)
    for guide in inputs.guides:
        cost += forecast.guiding(like or computed, computed if _is_thick(guide.grid, domain) else guide.grid)
        if request.sharpen_guides:
            cost += forecast.guiding(like or computed, computed)
            cost += forecast.regridding(computed, like or computed, np.dtype(guide.voxels.dtype).itemsize, 1)
    is_plain = inputs.frame_count == 1 and not (like or inputs.labels or request.adapt_minutes)
    by_blocks = bool(is_plain and not request.sharpen_guides and method and method.is_local)
    return Plan(request, method, domain, kept, like, by_blocks, cost, lending)


def plan_for_first_pass(guide: Volume, plan: Plan) -> Plan | None:
    """An aligned guide by itself, on its own axes and around the plan's result. None if it is fine enough already."""
    around = plan.domain.cropped(widened(plan.kept, _GUIDE_CONTEXT, plan.domain.shape)).corners_lps()
    if not _is_thick(guide.grid, plan.domain) or guide.grid.box_around(around) is None:
        return None
    spacing = max(guide.grid.spacing.min(), plan.domain.spacing.min())
    request = replace(_request_for_guides(plan.request), spacing=(spacing,), region=tuple(around), keep_tilt=True)
    return plan_for(Inputs.of(guide), request)


def plan_for_contrast(guide: Volume, others: Sequence[Volume], plan: Plan) -> Plan:
    """An aligned guide's own result on the plan's grid, guided by those of the `others` that are finer than it."""
    request = on_grid(replace(_request_for_guides(plan.request), sharpen_guides=True), plan.grid)
    own = plan_for(Inputs.of(guide, guides=others), request)
    return replace(own, request=replace(own.request, sharpen_guides=False))


def is_label_map(volume: Volume, request: Request) -> bool:
    return request.content == "labels" or (request.content == "auto" and looks_like_labels(volume))


def _placed(whole: Grid, grids: list[Grid], request: Request) -> tuple[Grid, Box, Grid | None]:
    """The plan's `domain`, `kept` and `resampled_to`."""
    domain, kept, like = whole, whole_box(whole.shape), part_of_like(request)
    if request.region or like:
        # The margin is for the spline that takes the result to the other grid.
        region = whole.box_around(like.corners_lps(), 2) if like else whole.box_around(request.region)
        if region is None:
            raise SuperResolutionError("the region lies outside the volume; move it onto the first input")
        kept = region
        if len(grids) > 1:
            margin = _MERGE_CONTEXT_SLICES * np.maximum(grids[0].spacing / whole.spacing, 1)
            around = widened(region, margin, whole.shape)
            domain, kept = whole.cropped(around), relative_box(region, around)
    if like and (box := domain.box_of(like)):
        return domain, box, None
    return domain, kept, like


def _is_one_label_map(inputs: Inputs, request: Request) -> bool:
    maps = [frames[0].name for frames in inputs.scans if is_label_map(frames[0], request)]
    if maps and len(inputs.scans) > 1:
        raise SuperResolutionError(
            f"{maps[0]} is a label map, and those cannot be merged; carry it along with --labels, "
            "or give --content scan if it is a scan"
        )
    return bool(maps)


def _refuse_phase(inputs: Inputs, request: Request) -> None:
    """A slice's phase is the angle of a complex mean, which is no blur of the angles, and its wraps are no edges."""
    for frames in inputs.scans:
        if request.content == "auto" and any(frame.header.is_phase for frame in frames):
            raise SuperResolutionError(
                f"{frames[0].name} is a phase image, whose wraps would be blended; enlarge the real and imaginary "
                "parts, or give --content scan if it is unwrapped"
            )


def _check_guides(inputs: Inputs, request: Request, method: Method | None, lending: Sequence[int]) -> None:
    first = inputs.first
    if request.sharpen_guides and not inputs.guides:
        raise SuperResolutionError("there is no guide to sharpen; give the exam's other contrasts with --guide")
    if inputs.guides and (not method or inputs.frame_count > 1):
        kind = "4D" if method else "a label map"
        raise SuperResolutionError(f"{first.name} is {kind}, and only a 3D scan can be guided; leave the guide out")
    if inputs.guides and not (lending or request.sharpen_guides):
        raise SuperResolutionError(
            f"the guide {inputs.guides[0].name} is no finer than {first.name} along any axis that is enlarged; "
            "leave it out"
        )


def _lends(guide: Grid, scan: Grid, domain: Grid) -> bool:
    widths = np.linalg.norm(guide.index_map_to(scan)[:3, :3], axis=1)
    finest = scan.spacing / np.linalg.norm(scan.index_map_to(domain)[:3, :3], axis=0)
    return bool((widths[scan.spacing > 1.01 * finest] < _SHARPER).any())


def _is_thick(guide: Grid, domain: Grid) -> bool:
    return bool(guide.spacing.max() >= ANISOTROPY * max(guide.spacing.min(), domain.spacing.min()))


def _request_for_guides(request: Request) -> Request:
    """What holds for every contrast of an exam. The rest describes the inputs, or the output's grid."""
    shared = {name: getattr(request, name) for name in ("method", "device", "exact", "inr_without", "slice_correction")}
    return Request(profile=(request.guide_profile,), content="scan", **shared)
