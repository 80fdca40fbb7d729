"""The fitted fields of all tiles, evaluated at the voxels of a grid on other axes, and blended as the tiles are."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ...networks.inr.encoding import look_up, lookup_matrix
from ...physics.operator import as_tensor
from ...runtime.products import along_all_axes
from ...runtime.progress import Progress, part_of
from ...volume.grid import Box, Grid, box_shape
from ...volume.tiling import Index, Tiling
from ..tiles import STAGE, Solved, TileSolver
from .solver import FieldSolver

_FITTING_SHARE = 0.7
_POINTS = (2**22, 2**16)
"""Evaluated at a time on a card, and on a CPU."""


class Sampled:
    def __init__(self, domain: Grid, target: Grid) -> None:
        """The tiles divide `domain`."""
        self._domain, self._target = domain, target
        self._parts: dict[Index, tuple[Box, np.ndarray, np.ndarray]] = {}

    def solve(self, solver: TileSolver, tiling: Tiling, index: Index, progress: Progress) -> Solved:
        """In place of the solver's own, and like it on any thread."""
        assert isinstance(solver, FieldSolver)
        tile = tiling.with_context(index)
        fitted = solver.fit(tile, part_of(progress, 0, _FITTING_SHARE))
        if (box := self._target.box_around(self._domain.cropped(tile).corners_lps())) is None:
            return fitted.volume, fitted.operators
        to_domain = self._target.cropped(box).index_map_to(self._domain)[:3].astype(np.float32)
        k, j, i = np.ix_(*(np.arange(size, dtype=np.float32) for size in box_shape(box)))
        positions = [row[0] * k + row[1] * j + (row[2] * i + row[3]) for row in to_domain]
        weights = np.ones(box_shape(box), np.float32)
        for axis, number, along, size in zip(tiling.axes, index, positions, self._domain.shape, strict=True):
            span = axis.spans[number]
            knots = np.arange(span.start - 1, span.stop + 1)
            weights *= np.interp(along.clip(0, size - 1), knots, np.pad(axis.weights[number], 1))
        chosen = weights > 0
        sides = zip(positions, tile, strict=True)
        points = np.stack([(at[chosen] - side.start + 0.5) / (side.stop - side.start) for at, side in sides], axis=1)

        # Scattered look-ups need `grid_sample`, which Apple's GPUs lack in 3D.
        device = torch.device("cpu") if fitted.volume.device.type == "mps" else fitted.volume.device
        field, under = fitted.field.to(device), _spline_through(fitted.volume - fitted.rendered).to(device)
        values, count = weights[chosen], _POINTS[device.type == "cpu"]
        for start in range(0, len(points), count):
            progress(_FITTING_SHARE + (1 - _FITTING_SHARE) * start / len(points), STAGE)
            where = as_tensor(points[start : start + count], device).clamp_(0, 1)
            values[start : start + count] *= (field.at(where)[0] + look_up(under, where, cubic=True)[0]).cpu().numpy()
        self._parts[index] = box, chosen, values
        return fitted.volume, fitted.operators

    def voxels(self) -> np.ndarray:
        """On the first scan's normalised scale. Where no tile reached they mean nothing."""
        total = np.zeros(self._target.shape, np.float32)
        for index in sorted(self._parts):  # or rounding would depend on which thread finished first
            box, chosen, values = self._parts.pop(index)
            total[box][chosen] += values
        return total


def _spline_through(volume: Tensor) -> Tensor:
    """[1, k, j, i]: the nodes of the cubic B-spline that takes these values at the cells' centres."""
    inverses = [torch.linalg.inv(torch.from_numpy(lookup_matrix(size, size, 1, True))) for size in volume.shape]
    # Denormal numbers are slow.
    return along_all_axes(
        [as_tensor((m * (m.abs() > 1e-9)).float().contiguous(), volume.device) for m in inverses], volume
    )[None]
