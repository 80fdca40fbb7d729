"""Whether a GPU computes what the CPU does. It can be listed and still lack kernels, or scramble a memory layout."""

from __future__ import annotations

import copy
from contextlib import nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from ..networks.loading import load_model
from ..networks.mtvnet.cubes import Cubes
from ..networks.weights import config_of
from ..volume.grid import as_shape, whole_box

_TOLERANCE = 0.1
"""Of the detail that the network adds. Rounding in bfloat16 stays well below this."""


def agrees_with_cpu(device: torch.device, dtype: torch.dtype) -> bool:
    """Two overlapping random tiles go through the built-in network and are blended, as in a job."""
    model, voxels, expected = _on_cpu()
    found = _enlarged(copy.deepcopy(model).to(device), voxels, device, dtype)
    return bool((found - expected).norm() <= _TOLERANCE * (expected - torch.from_numpy(voxels)).norm())


@cache
def _on_cpu() -> tuple[nn.Module, np.ndarray, Tensor]:
    model = load_model()
    core = config_of(model).core
    voxels = np.random.default_rng(0).random((core, core, core + 8), np.float32)
    return model, voxels, _enlarged(model, voxels, torch.device("cpu"), torch.float32)


def _enlarged(model: nn.Module, voxels: np.ndarray, device: torch.device, dtype: torch.dtype) -> Tensor:
    config, box = config_of(model), whole_box(voxels.shape)
    cubes = Cubes(as_shape(voxels.shape), config.context, config.core, overlap=4, scale=1, mirror=True)
    with torch.inference_mode():
        tiles = list(cubes.tiles(voxels, box, device))
        with nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype):
            cores = model(torch.stack([tile.cube for tile in tiles])[:, None])
        results = ((tile.index, core[0].float()) for tile, core in zip(tiles, cores, strict=True))
        return torch.cat([slab.cpu() for _, slab in cubes.tiling.slabs(results, box)])
