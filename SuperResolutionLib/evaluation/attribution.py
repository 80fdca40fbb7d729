"""Local attribution maps (Gu and Dong, 2021) in 3D: which input voxels shaped a region of MTVNet's output.

The input is led from a blurred copy back to itself. Along that path, each voxel is credited with its share of the
edges that appear in the region.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..errors import SuperResolutionError
from ..inputs import Inputs
from ..plan import plan_for
from ..reconstruction.device_choice import choose_device
from ..request import Request
from ..runtime.progress import Progress, part_of, silent
from ..volume.grid import Grid
from ..volume.volume import Volume
from ..volume.warp import depth_within, warp
from .slices import array_axes
from .tile import tile_around

REGION_EDGE = 8
PATH_STEPS = 50
_BLUR_SIGMA = 1.2
"""In input voxels, at the start of the path."""


@dataclass(frozen=True, eq=False)
class Attribution:
    volume: Volume
    """float32 on the input's grid: each voxel's influence, the greatest being 1."""
    diffusion_index: float
    """From 0, when one voxel has all the influence, to 100, when every voxel of `context` has the same."""
    slice_diffusion_index: float
    """The mean of that index over the axial slices of `context`, as the MTVNet paper reports it."""
    region: Grid
    """The output voxels that were explained."""
    context: Grid
    """The input voxels that the network read."""


def attribution_map(
    volume: Volume,
    request: Request,
    point_lps: Sequence[float],
    progress: Progress = silent,
    *,
    region_edge: int = REGION_EDGE,
    steps: int = PATH_STEPS,
) -> Attribution:
    """Explain the cube of `region_edge` output voxels around a point, given in LPS millimetres."""
    plan = plan_for(Inputs.of(volume), replace(request, region=(), adapt_minutes=0, content="scan"))
    if plan.method != "mtvnet":
        raise SuperResolutionError(
            f"attribution maps explain MTVNet; these settings use the method {plan.method}, with no trained network"
        )
    if region_edge < 2 or steps < 1:
        raise SuperResolutionError("the region must be at least 2 voxels wide, and the path at least 1 step long")
    if len(point_lps) != 3 or not np.isfinite(point_lps).all() or volume.grid.box_around([point_lps]) is None:
        raise SuperResolutionError(f"the point lies outside {volume.name}; choose one within it")
    progress(0.0, "Preparing")
    device, _ = choose_device(request.device)
    tile = tile_around(plan, volume, np.asarray(point_lps), region_edge, device)
    influence = np.abs(path_integral(tile.predict, tile.voxels, device, steps, part_of(progress, 0.05, 1.0)))
    if not influence.max() > 0:
        raise SuperResolutionError("the scan is flat around that point, so there is nothing to explain; choose another")

    read = tile.read.grid
    on_grid = influence[np.ix_(*(tile.read.nearest(axis, np.arange(size)) for axis, size in enumerate(read.shape)))]
    overlay, box = np.zeros(volume.grid.shape, np.float32), volume.grid.box_around(read.corners_lps())
    assert box is not None
    within = depth_within(volume.grid.cropped(box), read) > 0
    overlay[box] = within * warp(on_grid, read, volume.grid.cropped(box), order=0)
    overlay /= overlay.max()
    axial_slices = np.moveaxis(influence, array_axes(volume.grid)[2], 0)
    return Attribution(
        Volume(overlay, volume.grid, f"{volume.name} attribution"),
        diffusion_index(influence),
        float(np.mean([diffusion_index(plane) for plane in axial_slices if plane.any()])),
        tile.region,
        volume.grid.cropped(box),
    )


def path_integral(
    predict: Callable[[Tensor], Tensor],
    voxels: np.ndarray,
    device: torch.device,
    steps: int,
    progress: Progress = silent,
) -> np.ndarray:
    """Signed credits, whose sum is the gain in `edge_strength(predict(voxels))` over that of the blurred voxels."""
    credit = np.zeros(voxels.shape, np.float32)
    before = ndimage.gaussian_filter(voxels, _BLUR_SIGMA)
    for step in range(1, steps + 1):
        after = ndimage.gaussian_filter(voxels, _BLUR_SIGMA * (1 - step / steps))
        if (after != before).any():  # the narrowest blurs change nothing
            between = torch.tensor((before + after) / 2, device=device, requires_grad=True)
            with torch.enable_grad():
                (gradient,) = torch.autograd.grad(edge_strength(predict(between)), between)
            credit += gradient.cpu().numpy() * (after - before)
        before = after
        progress(step / steps, "Explaining")
    return credit


def edge_strength(region: Tensor) -> Tensor:
    """The sum of the gradient's magnitude over a 3D region."""
    corner = region[:-1, :-1, :-1]
    steps = torch.stack([region[1:, :-1, :-1], region[:-1, 1:, :-1], region[:-1, :-1, 1:]]) - corner
    return (steps.square().sum(0) + 1e-12).sqrt().sum()


def diffusion_index(influence: np.ndarray) -> float:
    """100 times one minus the Gini coefficient."""
    ranked = np.sort(influence, axis=None).astype(np.float64)
    gini = (2 * np.arange(ranked.size) + 1 - ranked.size) @ ranked / (ranked.size * ranked.sum())
    return float(100 * (1 - gini))
