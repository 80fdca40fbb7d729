"""The paper's recipe as written, kept for comparison: it fits the samples as points and fails between them.

Where the paper is silent (channels, start values, the sawtooth's period) it follows Factor Fields, whose grids and
rates the paper adopts.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from ...physics.operator import as_tensor
from ...physics.scan import Scan
from ...runtime.progress import Progress
from ...volume.grid import Box, Grid
from .field import LEVEL_REPEATS, Layout, Level, TwoFactorField

GRID_RATE = 2e-2
MLP_RATE = 1e-3
EPOCHS = 50
BATCH = 1000
_WEIGHT_DECAY = 5e-4
_RENDER_BATCH = 32768
LAYOUT = Layout(
    tuple(
        Level((nodes, nodes, nodes), channels, repeats)
        for nodes, channels, repeats in zip((32, 42, 55, 73, 97, 128), (4, 4, 4, 2, 2, 2), LEVEL_REPEATS, strict=True)
    ),
    coefficient_nodes=(32, 32, 32),
    hidden=64,
)


class PaperRecipe:
    def __init__(self, scans: Sequence[Scan], target: Grid, without: Collection[str], device: torch.device) -> None:
        self._scans, self._target, self._without = [scan.evened() for scan in scans], target, without
        # Scattered look-ups need `grid_sample`, whose 3D gradient Apple's GPUs lack.
        self._device = torch.device("cpu") if device.type == "mps" else device

    def block(self, box: Box, progress: Progress) -> np.ndarray:
        """One field is fitted to the samples in this box."""
        target = self._target.cropped(box)
        scans = [scan.cropped(scan.acquisition.samples_within(target)) for scan in self._scans]
        return _fit_points(scans, target, self._without, self._device, progress)


@torch.enable_grad()
def _fit_points(
    scans: Sequence[Scan], target: Grid, without: Collection[str], device: torch.device, progress: Progress
) -> np.ndarray:
    points = np.concatenate([_coordinates(s.grid, np.arange(s.grid.voxel_count), target) for s in scans])
    inside = ((points >= 0) & (points <= 1)).all(axis=1)
    where = as_tensor(points[inside], device)
    values = as_tensor(np.concatenate([scan.voxels.ravel() for scan in scans])[inside], device)

    field = TwoFactorField(LAYOUT, without).to(device)
    groups = [
        {"params": field.grids(), "lr": GRID_RATE},
        {"params": field.hidden_layer() + field.output_layer(), "lr": MLP_RATE},
    ]
    # Updating the dense grids is most of the cost, so use the fused kernel where torch has one.
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=torch.__version__ >= "2.4")
    generator = torch.Generator().manual_seed(0)
    for epoch in range(EPOCHS):
        batches = torch.randperm(len(values), generator=generator).to(device).split(BATCH)
        for number, batch in enumerate(batches):
            progress(0.98 * (epoch + number / len(batches)) / EPOCHS, "Fitting")
            optimiser.zero_grad()
            (field.at(where[batch])[0] - values[batch]).square().mean().backward()
            optimiser.step()

    result = np.empty(target.voxel_count, np.float32)
    with torch.no_grad():
        for start in range(0, len(result), _RENDER_BATCH):
            progress(0.98 + 0.02 * start / len(result), "Rendering")
            flat = np.arange(start, min(start + _RENDER_BATCH, len(result)))
            rendered: Tensor = field.at(as_tensor(_coordinates(target, flat, target), device))
            result[flat] = rendered[0].cpu().numpy()
    return result.reshape(target.shape)


def _coordinates(grid: Grid, flat: np.ndarray, target: Grid) -> np.ndarray:
    """[n, 3]: voxels of `grid`, by flat index, where the target's longest side runs from 0 to 1."""
    indices = target.to_index(grid.to_lps(np.stack(np.unravel_index(flat, grid.shape), axis=1)))
    return ((indices + 0.5) * target.spacing / (target.spacing * target.shape).max()).astype(np.float32)
