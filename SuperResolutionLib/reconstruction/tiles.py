"""What the driver asks of a method's solver, and what solvers share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..physics.operator import Operator, as_tensor
from ..physics.scan import Scan
from ..runtime.progress import Progress
from ..volume.grid import Box, Grid, widened
from .terms import operator_for

STAGE = "Enlarging"

Solved = tuple[Tensor, dict[int, Operator]]
"""A tile in float32 on the first scan's normalised scale, and the operators, by their scan's number, that see it."""
Estimate = Callable[[Box, Progress], np.ndarray]
"""Any box of a grid, by a network that has tiles of its own."""


class TileSolver(ABC):
    """For one grid and one set of calibrated scans. A tile is a pure function of those."""

    preparing_share = 0.0
    """Share of the time that `prepare` takes."""

    def prepare(self, around: Box, progress: Progress) -> None:  # noqa: B027
        """Called once before the tiles within a box are solved."""

    @abstractmethod
    def solve(self, tile: Box, progress: Progress) -> Solved:
        """It may be called from several threads at once."""


class WholeBoxSolver(TileSolver):
    def __init__(self, estimate: Estimate, scans: Sequence[Scan], grid: Grid) -> None:
        self._estimate, self._scans, self._grid = estimate, scans, grid

    def solve(self, tile: Box, progress: Progress) -> Solved:
        volume, grid = torch.from_numpy(self._estimate(tile, progress)), self._grid.cropped(tile)
        return volume, {number: operator_for(scan, grid, volume.device) for number, scan in enumerate(self._scans)}


def parts_near(scans: Sequence[Scan], tile: Grid) -> dict[int, Scan]:
    """By their numbers, the scans that reach a tile, each cut to the samples in and just beyond it and read."""
    parts = {}
    for number, scan in enumerate(scans):
        if not number or scan.grid.box_around(tile.corners_lps()) is not None:
            part = scan.cropped(widened(scan.samples_near(tile), 2, scan.acquisition.shape))
            # Work on a tensor leaves numpy's threads asleep.
            is_read = isinstance(part.voxels, Tensor)
            parts[number] = part if is_read else replace(part, voxels=as_tensor(part.voxels, torch.device("cpu")))
    return parts
