"""Whether a GPU computes what the CPU does. It can be listed and still lack kernels, or scramble a memory layout."""

from __future__ import annotations

import copy
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from ..calibration.description import describe
from ..networks.loading import load_model
from ..networks.mtvnet.unrolled.problem import Problem
from ..physics.separable import SeparableOperator
from ..volume.grid import Grid, whole_box
from ..volume.lattice import hann_lattice
from ..volume.tiling import Tiling
from ..volume.volume import Volume

_TOLERANCE = 0.1
"""As a share of the detail that the network adds. Rounding in bfloat16 stays well below this."""


def agrees_with_cpu(device: torch.device, dtype: torch.dtype) -> bool:
    """A small random scan goes through the built-in network and its data steps, and is blended, as in a job."""
    model, expected = _on_cpu()
    found = _detail(copy.deepcopy(model).to(device), device, dtype)
    return bool((found - expected).norm() <= _TOLERANCE * expected.norm())


@cache
def _on_cpu() -> tuple[nn.Module, Tensor]:
    model = load_model()
    return model, _detail(model, torch.device("cpu"), torch.float32)


def _detail(model: nn.Module, device: torch.device, dtype: torch.dtype) -> Tensor:
    voxels = np.random.default_rng(0).random((12, 8, 24), np.float32)
    scan = describe(Volume(voxels, Grid.axis_aligned(voxels.shape, (2, 4, 1))))[0].cropped(whole_box(voxels.shape))
    tile = scan.grid.with_spacing(1)
    problem = Problem.of([scan], [SeparableOperator(scan, tile, device)], tile)
    with torch.no_grad():
        detail = model(problem, dtype) - problem.start()
    tiling, box = Tiling([hann_lattice(size, 20, 4) for size in tile.shape]), whole_box(tile.shape)
    parts = ((index, detail[tiling.span(index)]) for index in tiling.over(box))
    return torch.cat([slab.cpu() for _, slab in tiling.slabs(parts, box)])
