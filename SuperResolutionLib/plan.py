"""What a request will produce and cost, worked out without torch so that the panel can show it while the user types."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from .errors import SuperResolutionError, TooLargeError
from .request import MAX_INPUTS, Request
from .runtime.memory import available_bytes, describe_bytes
from .volume.grid import Box, Grid, box_shape, whole_box, widened

ANISOTROPY = 1.5
"""Input whose spacings differ by this much becomes isotropic by default; other input doubles."""
MAX_AXIS_VOXELS = 32768
MAX_RATIO = 64
CONTEXT_VOXELS = 6
"""Input voxels around a region that are computed with it and then cut away."""
_MISFIT_VOXELS = 2
"""The same where tiles bring their own context, and only scanning the result again needs a margin."""
_TILE_STEP = 60


@dataclass(frozen=True)
class _Cost:
    """On the CPU, for each computed output voxel."""

    core_seconds: float
    working_bytes: float


_COSTS = {"mtvnet": _Cost(0.9e-6, 6), "inr": _Cost(2e-6, 6), "fusion": _Cost(4e-6, 10)}
_START_SECONDS = 1.8
_RUNTIME_BYTES = 2**30
_GPU_SPEED_IN_CORES = 100


@dataclass(frozen=True, eq=False)
class Plan:
    method: str
    """'mtvnet' or 'inr'."""
    grid: Grid
    """The output."""
    whole: Grid
    """What the output would be without a region."""
    kept: Box
    """The output within `whole`."""
    computed: Box
    """`kept`, with the context around it."""
    by_boxes: bool
    """Whether any box can be computed alone and equal that box of the whole: MTVNet, if no axis is made coarser."""
    output_bytes: int
    peak_bytes: int
    core_seconds: float
    fixed_seconds: float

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


def make_plan(grids: Sequence[Grid], dtype: DTypeLike, request: Request) -> Plan:
    """Plan for inputs on `grids`, the first of which has voxels of type `dtype`."""
    method = choose_method(request, len(grids))
    whole = output_grid(grids[0], request)
    by_boxes = method == "mtvnet" and not coarser_axes(grids[0], whole).any()
    computed = kept = whole_box(whole.shape)
    if request.region:
        if (region := whole.box_around(request.region)) is None:
            raise SuperResolutionError("the region lies outside the volume; move it onto the first input")
        margin = (_MISFIT_VOXELS if by_boxes else CONTEXT_VOXELS) * np.maximum(grids[0].spacing / whole.spacing, 1)
        kept, computed = region, widened(region, margin, whole.shape)
    grid, voxel_count = whole.cropped(kept), whole.cropped(computed).voxel_count
    # The tiles that reach into a box stand out from it by about one step.
    worked = np.minimum(np.add(box_shape(computed), _TILE_STEP), whole.shape).prod() if by_boxes else voxel_count

    cost = _COSTS["fusion" if len(grids) > 1 else method]
    output_bytes = grid.voxel_count * np.dtype(dtype).itemsize
    input_bytes = 12 * sum(source.voxel_count for source in grids) * voxel_count // whole.voxel_count
    return Plan(
        method,
        grid,
        whole,
        kept,
        computed,
        by_boxes,
        output_bytes,
        peak_bytes=int(_RUNTIME_BYTES + input_bytes + output_bytes + cost.working_bytes * voxel_count),
        core_seconds=cost.core_seconds * float(worked),
        fixed_seconds=_START_SECONDS + 60 * request.adapt_minutes,
    )


def coarser_axes(source: Grid, target: Grid) -> np.ndarray:
    return source.spacing < target.spacing * (1 - 1e-6)


def choose_method(request: Request, input_count: int) -> str:
    if not 1 <= input_count <= MAX_INPUTS:
        raise SuperResolutionError(f"give between 1 and {MAX_INPUTS} inputs, not {input_count}")
    request.profiles_for(input_count)
    request.thicknesses_for(input_count)
    if input_count > 1 and (request.method == "mtvnet" or request.needs_mtvnet):
        raise SuperResolutionError("MTVNet enlarges one scan at a time; several scans are merged by the inr method")
    if request.method != "auto":
        return request.method
    return "inr" if input_count > 1 or request.needs_inr else "mtvnet"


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
