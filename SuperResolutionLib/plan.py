"""What a request will produce and cost, worked out without torch so that the panel can show it while the user types."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from .errors import SuperResolutionError, TooLargeError
from .inputs import Inputs
from .request import Request
from .runtime.memory import available_bytes, describe_bytes
from .volume.cell_lattice import cell_lattices
from .volume.grid import ANISOTROPY, Box, Grid, as_shape, relative_box, whole_box, widened
from .volume.labels import looks_like_labels
from .volume.lattice import AxisLattice, fitted_lattices
from .volume.volume import Volume

MAX_AXIS_VOXELS = 32768
MAX_RATIO = 64
TRAINED_RATIO = 16
TRAINED_MODALITIES = ("CT", "MR", "OT")
"""Both of the built-in network. DICOM's "other" says no more than a missing header does."""
_PARALLEL = math.cos(math.radians(5))
_SETTLING_RATIO = 5.5
_DIRECT_RATIO = 8
"""Beyond it, an edge moves farther between slices than the network sees, so that works on wider voxels."""
_MERGE_CONTEXT_SLICES = 6
"""Around a region, that are aligned and solved with it and then cut away."""
_TILE_CONTEXT_SAMPLES = 2
_FURTHER_CONTEXT_SAMPLES = 1
"""Fewer, because the first scan is sharp where further ones are thick."""
_TILE_CONTEXT_LIMITS = (4, 32)
"""In output voxels."""


@dataclass(frozen=True)
class _Cost:
    """On the CPU, for each voxel of each tile."""

    core_seconds: float
    working_bytes: float


_COSTS = {"edge": _Cost(0.24e-6, 3), "mtvnet": _Cost(0.2e-6, 3), "inr": _Cost(0.62e-6, 3)}
_FURTHER_SCAN_COST = _Cost(0.17e-6, 2)
_SETTLING_COST = 0.12e-6
_REFINING_COST = 0.03e-6
"""Core seconds for each voxel of each tile, where the network has worked on wider ones."""
_LABEL_COST, _GUIDE_COST = 0.45e-6, 0.5e-6
"""Core seconds for each voxel of the output."""
_START_SECONDS = 1.15
_MORE_START_SECONDS = 0.6
"""For a merge's alignment or a field's first steps. Whether slices moved is not known yet, and takes far longer."""
_RUNTIME_BYTES = 2**30
_NETWORK_THREAD_BYTES = 2**28
"""For each beyond the first two."""
_GPU_SPEED_IN_CORES = 10
"""The host's share of each tile bounds it, whatever the card."""
_LABEL_BYTES, _REGRIDDING_BYTES, _GUIDE_BYTES = 32, 20, 24
"""For each voxel of the output, of both grids, and of the guide."""
_SHARPER = 0.9
"""The widest that a guide's voxel may be, in the scan's voxels."""


@dataclass(frozen=True, eq=False)
class Level:
    """A whole output with wider voxels, and its tiles as in `Plan`."""

    domain: Grid
    lattices: list[AxisLattice]
    context: np.ndarray


@dataclass(frozen=True, eq=False)
class Plan:
    request: Request
    method: str
    """'edge', 'mtvnet' or 'inr'; 'labels' for a label map."""
    domain: Grid
    """What the tiles divide: the whole output whatever the region or, for a merge, the region and its context."""
    kept: Box
    """What is computed of `domain`."""
    lattices: list[AxisLattice]
    context: np.ndarray
    """The voxels that a tile is solved with beyond its span, along each axis."""
    by_blocks: bool
    """Whether the result can be written a block at a time, and resumed."""
    peak_bytes: int
    core_seconds: float
    fixed_seconds: float
    resampled_to: Grid | None = None
    """The output, if it is another volume's grid and not simply what is computed."""
    coarser: Level | None = None
    """Where the built-in network works, if not on `domain`."""
    settles: bool = False
    """Whether the slices lie so far apart that the edge prior follows the built-in network."""

    @property
    def computed(self) -> Grid:
        return self.domain.cropped(self.kept)

    @property
    def grid(self) -> Grid:
        """The output."""
        return self.resampled_to or self.computed

    def at(self, level: Level) -> Plan:
        domain, kept = level.domain, whole_box(level.domain.shape)
        return replace(self, domain=domain, kept=kept, lattices=level.lattices, context=level.context, coarser=None)

    def seconds(self, on_gpu: bool = False) -> float:
        """A rough duration on this computer."""
        cores = _GPU_SPEED_IN_CORES if on_gpu else min(os.cpu_count() or 1, 16) ** 0.85
        return self.fixed_seconds + self.core_seconds / cores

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
    """It reads a few slices of the inputs, to tell scans from label maps."""
    first, grids = inputs.first, [frames[0].grid for frames in inputs.scans]
    is_familiar = not inputs.guides and first.header.modality in ("", *TRAINED_MODALITIES)
    plan = make_plan(grids, first.voxels.dtype, request, inputs.frame_count, is_familiar)
    maps = [frames[0].name for frames in inputs.scans if is_label_map(frames[0], request)]
    if maps and len(inputs.scans) > 1:
        raise SuperResolutionError(
            f"{maps[0]} is a label map, and those cannot be merged; carry it along with --labels, "
            "or give --content scan if it is a scan"
        )
    if maps or inputs.labels:
        plan = replace(plan, method="labels", core_seconds=0.0) if maps else plan
        plan = _costing_more(replace(plan, by_blocks=False), _LABEL_COST, _LABEL_BYTES * plan.grid.voxel_count)
    for guide in inputs.guides:
        check_guide(guide, inputs, plan)
        plan = _costing_more(plan, _GUIDE_COST, _GUIDE_BYTES * guide.grid.voxel_count)
    return plan


def _costing_more(plan: Plan, core_seconds_a_voxel: float, more_bytes: int) -> Plan:
    core_seconds = plan.core_seconds + core_seconds_a_voxel * plan.grid.voxel_count
    return replace(plan, core_seconds=core_seconds, peak_bytes=plan.peak_bytes + more_bytes)


def is_label_map(volume: Volume, request: Request) -> bool:
    return request.content == "labels" or (request.content == "auto" and looks_like_labels(volume))


def check_guide(guide: Volume, inputs: Inputs, plan: Plan) -> None:
    first = inputs.first
    if plan.method == "labels" or inputs.frame_count > 1:
        kind = "a label map" if plan.method == "labels" else "4D"
        raise SuperResolutionError(f"{first.name} is {kind}, and only a 3D scan can be guided; leave the guide out")
    if plan.method == "mtvnet" or plan.request.inr_preset == "paper":
        raise SuperResolutionError(
            "MTVNet and the paper's INR recipe take no guide; leave it out, or use auto with no weights or adapting"
        )
    widths = np.linalg.norm(guide.grid.index_map_to(first.grid)[:3, :3], axis=1)
    enlarged = first.grid.spacing > 1.01 * plan.domain.spacing
    if not (widths[enlarged] < _SHARPER).any():
        raise SuperResolutionError(
            f"the guide {guide.name} is no finer than {first.name} along any axis that is enlarged; leave it out"
        )


def make_plan(
    grids: Sequence[Grid], dtype: DTypeLike, request: Request, frame_count: int = 1, is_familiar: bool = True
) -> Plan:
    """Plan for inputs on `grids`, the first of which has voxels of type `dtype`.

    The job `is_familiar` unless it has a guide or a modality that the built-in network never learnt.
    """
    method = method_asked_for(request, len(grids))
    domain = whole = output_grid(grids[0], request)
    if method == "auto":
        method = _best_method(grids, whole, is_familiar)
    kept, like = whole_box(whole.shape), _part_of_like(request)
    if request.region or like:
        # The margin is for the spline that takes the result to the other grid.
        region = whole.box_around(like.corners_lps(), 2) if like else whole.box_around(request.region)
        if region is None:
            raise SuperResolutionError("the region lies outside the volume; move it onto the first input")
        kept = region
        if len(grids) > 1:
            around = widened(
                region, _MERGE_CONTEXT_SLICES * np.maximum(grids[0].spacing / whole.spacing, 1), whole.shape
            )
            domain, kept = whole.cropped(around), relative_box(region, around)
    steps = np.array([np.abs(grid.index_map_to(whole)[:3, :3]).max(axis=1) for grid in grids])
    reach = np.maximum(_TILE_CONTEXT_SAMPLES * steps[0], _FURTHER_CONTEXT_SAMPLES * steps.max(axis=0))
    context = np.ceil(reach - 1e-3).clip(*_TILE_CONTEXT_LIMITS).astype(int)
    coarser = None
    if method == "mtvnet" and len(grids) == 1 and steps.max() > _DIRECT_RATIO * 1.001:
        coarser = _coarser(domain, reach, steps.max())
    if method == "mtvnet" and not coarser:
        lattices, context = cell_lattices(domain.shape, context)
    else:
        lattices = fitted_lattices(domain.shape, context)
    worked = _voxels_worked(lattices, kept, context, domain)

    cost, further = _COSTS[method], len(grids) - 1
    settles = method == "mtvnet" and not further and bool(steps.max() > _SETTLING_RATIO)
    each = cost.core_seconds * (1.7 if method == "mtvnet" and request.exact else 1) + _SETTLING_COST * settles
    if coarser:
        part = coarser.domain.box_around(domain.cropped(kept).corners_lps()) or kept
        each = _REFINING_COST + each * _voxels_worked(coarser.lattices, part, coarser.context, coarser.domain) / worked
    voxel_count, itemsize = domain.cropped(kept).voxel_count, np.dtype(dtype).itemsize
    input_bytes = 12 * sum(grid.voxel_count for grid in grids) * voxel_count // whole.voxel_count
    working_bytes = (cost.working_bytes + further * _FURTHER_SCAN_COST.working_bytes) * voxel_count
    if method == "mtvnet":
        working_bytes += _NETWORK_THREAD_BYTES * max(min(os.cpu_count() or 1, 8, worked // 10**7) - 2, 0)
    # Finished frames are stacked, and then copied once more by whatever takes them.
    held_bytes = itemsize * (
        voxel_count if frame_count == 1 else frame_count * (3 * voxel_count + grids[0].voxel_count)
    )
    if like and (box := domain.box_of(like)):
        kept, like = box, None
    if like:
        held_bytes += (
            _REGRIDDING_BYTES * (voxel_count + like.voxel_count) + 3 * itemsize * frame_count * like.voxel_count
        )
    if request.weights is not None:  # workers may have another working folder
        request = replace(request, weights=str(Path(request.weights).absolute()))
    return Plan(
        request,
        method,
        domain,
        kept,
        lattices,
        context,
        by_blocks=frame_count == 1 and not like and not request.adapt_minutes and request.inr_preset != "paper",
        peak_bytes=int(_RUNTIME_BYTES + input_bytes + working_bytes + held_bytes),
        core_seconds=frame_count * (each + further * _FURTHER_SCAN_COST.core_seconds) * worked,
        fixed_seconds=_START_SECONDS
        + _MORE_START_SECONDS * (further > 0 or method == "inr")
        + 60 * request.adapt_minutes * frame_count,
        resampled_to=like,
        coarser=coarser,
        settles=settles,
    )


def on_grid(request: Request, grid: Grid) -> Request:
    """The request with `grid` as its output's."""
    return replace(request, grid=(*grid.size_ijk, *grid.ijk_to_lps[:3].ravel().tolist()))


def _like(request: Request) -> Grid:
    return Grid.from_ijk(map(int, request.grid[:3]), np.reshape([*request.grid[3:], 0, 0, 0, 1], (4, 4)))


def _part_of_like(request: Request) -> Grid | None:
    if not (request.grid and request.region):
        return _like(request) if request.grid else None
    if (box := _like(request).box_around(request.region)) is None:
        raise SuperResolutionError("the region lies outside the grid that the output is to take")
    return _like(request).cropped(box)


def _coarser(domain: Grid, reach: np.ndarray, ratio: float) -> Level:
    times = 2 ** math.ceil(math.log2(ratio / _DIRECT_RATIO))
    widening = np.diag([times, times, times, 1.0])
    widening[:3, 3] = (times - 1) / 2
    grid = Grid(as_shape(-(-size // times) for size in domain.shape), domain.index_to_lps @ widening)
    return Level(grid, *cell_lattices(grid.shape, (reach / times).clip(*_TILE_CONTEXT_LIMITS)))


def _voxels_worked(lattices: list[AxisLattice], box: Box, context: np.ndarray, domain: Grid) -> int:
    sides = zip(lattices, box, context, domain.shape, strict=True)
    return math.prod(_length_worked(axis, side, int(margin), size) for axis, side, margin, size in sides)


def _length_worked(axis: AxisLattice, side: slice, context: int, size: int) -> int:
    """Summed over the tiles that reach into `side`."""
    spans = (axis.spans[tile] for tile in axis.tiles_over(side))
    return sum(min(span.stop + context, size) - max(span.start - context, 0) for span in spans)


def method_asked_for(request: Request, input_count: int) -> str:
    """'auto' if the choice is ours."""
    if not input_count:
        raise SuperResolutionError("give at least one input")
    request.profiles_for(input_count)
    request.thicknesses_for(input_count)
    if input_count > 1 and request.adapt_minutes:
        raise SuperResolutionError("MTVNet adapts to one scan at a time; merge several without adapting")
    if request.method != "auto":
        return request.method
    return "mtvnet" if request.needs_mtvnet else "inr" if request.needs_inr else "auto"


def _best_method(grids: Sequence[Grid], output: Grid, is_familiar: bool) -> str:
    """The built-in network where it was trained and measured to win, which is on series in one plane."""
    ratio = (grids[0].spacing / output.spacing).max()
    normals = np.array([np.linalg.inv(grid.index_to_lps)[grid.thick_axis, :3] for grid in grids])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    in_one_plane = np.abs(normals @ normals[0]).min() > _PARALLEL
    return "mtvnet" if is_familiar and in_one_plane and ratio <= TRAINED_RATIO * 1.001 else "edge"


def output_grid(source: Grid, request: Request) -> Grid:
    """The whole output, whatever the region. For another volume's grid, what is computed on the way to that."""
    if request.grid:
        spacing = source.spacing / np.linalg.norm(source.index_map_to(_like(request))[:3, :3], axis=0)
    elif request.spacing:
        spacing = np.broadcast_to(request.spacing[::-1], 3)
    elif request.scale is not None:
        spacing = source.spacing / np.flip(request.scale)
    elif source.spacing.max() >= (ANISOTROPY - 1e-6) * source.spacing.min():
        spacing = np.full(3, source.spacing.min())
    else:
        spacing = source.spacing / 2
    with np.errstate(over="ignore", divide="ignore"):
        ratios = source.spacing / spacing
    if ratios.max() > MAX_RATIO or (ratios * source.shape).max() > MAX_AXIS_VOXELS:
        raise TooLargeError(
            f"that enlarges an axis {ratios.max():.4g} times; the limits are {MAX_RATIO} times and "
            f"{MAX_AXIS_VOXELS} voxels an axis, so choose a coarser spacing (it is in millimetres)"
        )
    return _towards(_like(request), source, spacing) if request.grid else source.with_spacing(spacing)


def _towards(like: Grid, source: Grid, spacing: np.ndarray) -> Grid:
    """On the source's axes and within its extent: `like`'s own voxels if its axes are those, in any order."""
    to_source = like.index_map_to(source)
    linear, step = np.abs(to_source[:3, :3]), spacing / source.spacing
    drift = (linear * (linear < linear.max(axis=0))) @ like.shape / step
    if drift.max() < 0.01:
        first = (to_source[:3, 3] + 0.5 + 1e-4) % step - 0.5 - 1e-4
        new_to_old = np.diag([*step, 1.0])
        new_to_old[:3, 3] = first
        shape = ((np.subtract(source.shape, 0.5 - 1e-4) - first) // step + 1).clip(1)
        grid = Grid(as_shape(shape), source.index_to_lps @ new_to_old)
    else:  # it is interpolated afterwards, so an axis that is nearly right is not resampled twice
        grid = source.with_spacing(np.where((step > 0.95) & (step < ANISOTROPY), source.spacing, spacing))
    if grid.box_around(like.corners_lps()) is None:
        raise SuperResolutionError("the grid that the output is to take does not overlap the scan; align the two first")
    return grid
