"""One tile of MTVNet's work, as a differentiable function of the scan's own voxels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..calibration.description import describe
from ..networks.mtvnet.one_pass.inputs import AnyRatioInputs
from ..networks.mtvnet.one_pass.survey import Survey
from ..networks.mtvnet.placement import Rescaled, network_grid
from ..networks.mtvnet.unrolled.problem import Problem
from ..networks.weights import config_of, info_of, is_unrolled
from ..physics.scan import Scan
from ..physics.separable import SeparableOperator
from ..plan import output_grid
from ..request import Request
from ..volume.grid import Box, Grid, as_box, whole_box
from ..volume.matrices import along_axes, mirrored
from ..volume.resample import narrowed
from ..volume.volume import Volume

_SOLVED_EDGE = 64
"""Of the unrolled network's tile, in output voxels, as in its training."""


@dataclass(frozen=True, eq=False)
class Tile:
    read: Box
    """The part of the scan that the tile depends on."""
    voxels: np.ndarray
    """That part, on the network's intensity scale."""
    predict: Callable[[Tensor], Tensor]
    """From those voxels to the output within `region`."""
    region: Grid


def tile_around(
    model: nn.Module, volume: Volume, request: Request, point_lps: np.ndarray, region_edge: int, device: torch.device
) -> Tile:
    """The tile centred on a point, as far as the volume allows. The region is at most the tile's core."""
    scan = describe(volume, request.profiles_for(1)[0], request.thicknesses_for(1)[0])[0]
    output = scan.grid.with_spacing(np.minimum(output_grid(scan.grid, request).spacing, scan.grid.spacing))
    if is_unrolled(model):
        return _solved_tile(model, scan.evened(), output, point_lps, region_edge, device)
    config, info = config_of(model), info_of(model)
    # Cubes are cut from the linear estimate on the output grid, or from the scan itself.
    if config.any_ratio:
        cut_from = made = output
        inputs = AnyRatioInputs(Survey.of(scan), made)
        from_scan = inputs.matrices
    else:
        cut_from, made = scan.grid, network_grid(scan.grid, config.scale, info.grid)
        from_scan = [None, None, None]

    core_start, core_stop = np.array([(s.start, s.stop) for s in _cube_around(point_lps, config.core, cut_from)]).T
    in_volume = made.cropped(as_box(core_start * config.scale, core_stop * config.scale))
    region = _cube_around(point_lps, region_edge, in_volume)
    conditions = {}
    if config.any_ratio:
        conditions = inputs.conditions(core_start[None], config.core)
        conditions = {name: value.to(device) for name, value in conditions.items()}

    matrices = []
    for start, size, matrix in zip(core_start, cut_from.shape, from_scan, strict=True):
        wanted = start - (config.context - config.core) // 2 + np.arange(config.context)
        rows = mirrored(wanted, size)
        matrix = rows[:, None] == np.arange(size) if matrix is None else matrix[rows]
        matrices.append(matrix * ((rows == wanted) | (info.context == "mirror"))[:, None])
    read, to_cube = narrowed(matrices, whole_box([config.context] * 3))

    def predict(voxels: Tensor) -> Tensor:
        return model(along_axes(to_cube, voxels)[None, None], **conditions)[0, 0][region]

    return Tile(read, Rescaled.to(info.normalisation, scan)[read], predict, in_volume.cropped(region))


def _solved_tile(
    model: nn.Module, scan: Scan, output: Grid, point_lps: np.ndarray, region_edge: int, device: torch.device
) -> Tile:
    box = _cube_around(point_lps, _SOLVED_EDGE, output)
    tile = output.cropped(as_box((side.start // 2 * 2 for side in box), (side.stop for side in box)))
    operator, region = SeparableOperator(scan, tile, device), _cube_around(point_lps, region_edge, tile)
    problem, read = Problem.of([scan], [operator], tile), scan.acquisition.samples_within(tile)

    def predict(voxels: Tensor) -> Tensor:
        operator.samples = voxels
        return model(problem)[region]

    return Tile(read, np.asarray(scan.voxels[read]), predict, tile.cropped(region))


def _cube_around(point_lps: np.ndarray, edge: int, grid: Grid) -> Box:
    """Moved, and if need be cut, to lie within the grid."""
    starts = np.floor(grid.to_index(point_lps) - edge / 2 + 1).clip(0, np.maximum(np.subtract(grid.shape, edge), 0))
    return as_box(starts, np.minimum(starts + edge, grid.shape))
