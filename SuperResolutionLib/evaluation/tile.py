"""One tile of MTVNet's work, as a differentiable function of the scan's own voxels."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .. import pipeline
from ..calibration.calibrate import calibrate
from ..networks.mtvnet.engine import Savings
from ..networks.mtvnet.one_pass.adapter import OnePassAdapter
from ..networks.mtvnet.placement import Rescaled, network_grid
from ..networks.weights import config_of, info_of
from ..physics.acquisition import Acquisition
from ..physics.scan import Scan
from ..plan import Plan
from ..reconstruction.driver import Reconstruction, working_grid_of
from ..reconstruction.methods import NetworkMethod, UnrolledMethod
from ..runtime.progress import silent
from ..volume.grid import Box, Grid, as_box, relative_box, whole_box, widened
from ..volume.matrices import along_axes, mirrored
from ..volume.resample import SINC_LOBES, narrowed
from ..volume.volume import Volume

_CONTEXT = 24
"""The context of the unrolled network's tile, in its own voxels on every side of the region.

That makes a tile as in training.
"""


@dataclass(frozen=True, eq=False)
class Tile:
    read: Acquisition
    """The part of the scan that the tile depends on."""
    voxels: np.ndarray
    """That part, on the network's intensity scale."""
    predict: Callable[[Tensor], Tensor]
    """From those voxels to the output within `region`."""
    region: Grid


def tile_around(plan: Plan, volume: Volume, point_lps: np.ndarray, region_edge: int, device: torch.device) -> Tile:
    """The tile centred on a point, as far as the volume allows. The region is at most the tile's core."""
    method = plan.algorithm
    assert isinstance(method, NetworkMethod)
    model = copy.deepcopy(method.model()).to(device).requires_grad_(False)
    scan = calibrate([pipeline.on_axes_of(plan.domain, volume)], plan, (), silent).scans[0]
    if isinstance(method, UnrolledMethod):
        return _solved_tile(
            replace(method, adapted=model, exact=True), scan, plan.domain, point_lps, region_edge, device
        )
    config, info = config_of(model), info_of(model)
    # Cubes are cut from the linear estimate on the output grid, or from the scan itself.
    adapter = OnePassAdapter(model, scan, plan.domain, device, Savings.none()) if config.any_ratio else None
    if adapter:
        cut_from = made = plan.domain
        config, from_scan = adapter.config, adapter.inputs.matrices
    else:
        cut_from, made = scan.grid, network_grid(scan.grid, config.scale, info.grid)
        from_scan = [None, None, None]

    core_start, core_stop = np.array([(s.start, s.stop) for s in _cube_around(point_lps, config.core, cut_from)]).T
    in_volume = made.cropped(as_box(core_start * config.scale, core_stop * config.scale))
    region = _cube_around(point_lps, region_edge, in_volume)

    matrices = []
    for start, size, matrix in zip(core_start, cut_from.shape, from_scan, strict=True):
        wanted = start - (config.context - config.core) // 2 + np.arange(config.context)
        rows = mirrored(wanted, size)
        matrix = rows[:, None] == np.arange(size) if matrix is None else matrix[rows]
        matrices.append(matrix * ((rows == wanted) | (info.context == "mirror"))[:, None])
    read, to_cube = narrowed(matrices, whole_box([config.context] * 3))

    def predict(voxels: Tensor) -> Tensor:
        cube = along_axes(to_cube, voxels)[None, None]
        return (adapter.sharpen(cube, core_start[None]) if adapter else model(cube))[0, 0][region]

    voxels = Rescaled.to(info.normalisation, scan)[read]
    return Tile(scan.acquisition.cropped(read), voxels, predict, in_volume.cropped(region))


def _solved_tile(
    method: UnrolledMethod, scan: Scan, output: Grid, point_lps: np.ndarray, region_edge: int, device: torch.device
) -> Tile:
    """Through the driver, and so on the voxels, in the orientation and within the bounds of a real job."""
    region = _cube_around(point_lps, region_edge, output)
    reach = (_CONTEXT + 2 * SINC_LOBES + method.cell) * working_grid_of(method, scan, output).spacing / output.spacing
    around = output.cropped(widened(region, reach, output.shape))
    read = widened(scan.samples_near(around), 2, scan.acquisition.shape)

    def predict(voxels: Tensor) -> Tensor:
        scans = [replace(scan, voxels=_Part(voxels, read))]
        return Reconstruction(method, scans, output, device, context=_CONTEXT).block(region, silent)

    return Tile(scan.acquisition.cropped(read), np.asarray(scan.voxels[read]), predict, output.cropped(region))


@dataclass(frozen=True, eq=False)
class _Part:
    """Stands in for a scan's voxels, of which nothing beyond `box` is asked."""

    voxels: Tensor
    box: Box

    def __getitem__(self, box: Box) -> Tensor:
        return self.voxels[relative_box(box, self.box)]


def _cube_around(point_lps: np.ndarray, edge: int, grid: Grid) -> Box:
    """Moved, and if need be cut, to lie within the grid."""
    starts = np.floor(grid.to_index(point_lps) - edge / 2 + 1).clip(0, np.maximum(np.subtract(grid.shape, edge), 0))
    return as_box(starts, np.minimum(starts + edge, grid.shape))
