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
from .request import MAX_INPUTS, Request
from .runtime.memory import available_bytes, describe_bytes
from .volume.grid import ANISOTROPY, Box, Grid, relative_box, whole_box, widened
from .volume.lattice import AxisLattice, fitted_lattices
from .volume.volume import Volume

Inputs = Sequence[Sequence[Volume]]
"""Each input's frames."""

MAX_AXIS_VOXELS = 32768
MAX_RATIO = 64
_MERGE_CONTEXT_SLICES = 6
"""Around a region, that are aligned and solved with it and then cut away."""
_TILE_CONTEXT_SAMPLES = 2
_TILE_CONTEXT_LIMITS = (4, 32)
"""In output voxels."""


@dataclass(frozen=True)
class _Cost:
    """On the CPU, for each voxel of each tile."""

    core_seconds: float
    working_bytes: float


_COSTS = {"edge": _Cost(0.3e-6, 3), "mtvnet": _Cost(0.95e-6, 7), "inr": _Cost(0.9e-6, 3)}
_FURTHER_SCAN_COST = _Cost(0.35e-6, 2)
_START_SECONDS = 1.5
_RUNTIME_BYTES = 2**30
_GPU_SPEED_IN_CORES = 30


@dataclass(frozen=True, eq=False)
class Plan:
    request: Request
    method: str
    """'edge', 'mtvnet' or 'inr'."""
    domain: Grid
    """What the tiles divide: the whole output whatever the region or, for a merge, the region and its context."""
    kept: Box
    """The output within `domain`."""
    lattices: list[AxisLattice]
    context: np.ndarray
    """The voxels that a tile is solved with beyond its span, along each axis."""
    by_blocks: bool
    """Whether the result can be written a block at a time, and resumed."""
    output_bytes: int
    """Of one frame."""
    peak_bytes: int
    core_seconds: float
    fixed_seconds: float

    @property
    def grid(self) -> Grid:
        """The output."""
        return self.domain.cropped(self.kept)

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


def plan_for(inputs: Inputs, request: Request, mask: Volume | None = None) -> Plan:
    choose_method(request, len(inputs))
    check_inputs(inputs, mask)
    return make_plan([frames[0].grid for frames in inputs], inputs[0][0].voxels.dtype, request, len(inputs[0]))


def check_inputs(inputs: Inputs, mask: Volume | None) -> None:
    for frames in inputs:
        if len(frames) > 1 and len(inputs) > 1:
            raise SuperResolutionError(f"{frames[0].name} is 4D; only 3D scans can be merged")
    if len({frames[0].header.patient for frames in inputs} - {""}) > 1:
        raise SuperResolutionError(
            "the inputs belong to different patients and cannot be merged; enlarge each by itself"
        )
    if mask is not None and len(inputs) == 1:
        raise SuperResolutionError(
            "a mask guides the alignment of several scans; to enlarge part of one, give a region"
        )


def make_plan(grids: Sequence[Grid], dtype: DTypeLike, request: Request, frame_count: int = 1) -> Plan:
    """Plan for inputs on `grids`, the first of which has voxels of type `dtype`."""
    method = choose_method(request, len(grids))
    domain = whole = output_grid(grids[0], request)
    kept = whole_box(whole.shape)
    if request.region:
        if (region := whole.box_around(request.region)) is None:
            raise SuperResolutionError("the region lies outside the volume; move it onto the first input")
        kept = region
        if len(grids) > 1:
            around = widened(
                region, _MERGE_CONTEXT_SLICES * np.maximum(grids[0].spacing / whole.spacing, 1), whole.shape
            )
            domain, kept = whole.cropped(around), relative_box(region, around)
    steps = np.abs(np.hstack([grid.index_map_to(whole)[:3, :3] for grid in grids])).max(axis=1)
    context = np.ceil(_TILE_CONTEXT_SAMPLES * steps - 1e-3).clip(*_TILE_CONTEXT_LIMITS).astype(int)
    lattices = fitted_lattices(domain.shape, context)
    worked = math.prod(
        _length_worked(axis, side, int(margin), size)
        for axis, side, margin, size in zip(lattices, kept, context, domain.shape, strict=True)
    )

    cost, further = _COSTS[method], len(grids) - 1
    voxel_count, itemsize = domain.cropped(kept).voxel_count, np.dtype(dtype).itemsize
    input_bytes = 12 * sum(grid.voxel_count for grid in grids) * voxel_count // whole.voxel_count
    working_bytes = (cost.working_bytes + further * _FURTHER_SCAN_COST.working_bytes) * voxel_count
    # Finished frames are stacked, and then copied once more by whatever takes them.
    held_bytes = itemsize * (
        voxel_count if frame_count == 1 else frame_count * (3 * voxel_count + grids[0].voxel_count)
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
        by_blocks=frame_count == 1 and not request.adapt_minutes and request.inr_preset != "paper",
        output_bytes=voxel_count * itemsize,
        peak_bytes=int(_RUNTIME_BYTES + input_bytes + working_bytes + held_bytes),
        core_seconds=frame_count * (cost.core_seconds + further * _FURTHER_SCAN_COST.core_seconds) * worked,
        fixed_seconds=_START_SECONDS + 60 * request.adapt_minutes * frame_count,
    )


def _length_worked(axis: AxisLattice, side: slice, context: int, size: int) -> int:
    """Summed over the tiles that reach into `side`."""
    spans = (axis.spans[tile] for tile in axis.tiles_over(side))
    return sum(min(span.stop + context, size) - max(span.start - context, 0) for span in spans)


def choose_method(request: Request, input_count: int) -> str:
    if not 1 <= input_count <= MAX_INPUTS:
        raise SuperResolutionError(f"give between 1 and {MAX_INPUTS} inputs, not {input_count}")
    request.profiles_for(input_count)
    request.thicknesses_for(input_count)
    if input_count > 1 and (request.method == "mtvnet" or request.needs_mtvnet):
        raise SuperResolutionError("MTVNet enlarges one scan at a time; merge several with the method auto or inr")
    if request.method != "auto":
        return request.method
    return "mtvnet" if request.needs_mtvnet else "inr" if request.needs_inr else "edge"


def output_grid(source: Grid, request: Request) -> Grid:
    """The whole output, whatever the region."""
    if request.spacing:
        spacing = np.broadcast_to(request.spacing[::-1], 3)
    elif request.scale is not None:
        spacing = source.spacing / request.scale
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
    return source.with_spacing(spacing)
