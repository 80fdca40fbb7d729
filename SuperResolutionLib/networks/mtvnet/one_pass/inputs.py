"""What the any-ratio network is shown: a linear estimate on the output grid, and how the scan was made."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....physics.acquisition import Acquisition
from ....volume.grid import Grid
from ....volume.matrices import along_axes
from ....volume.resample import AxisSampling, Resampled, resample
from .survey import Survey, restoration_matrices


class AnyRatioInputs(Resampled):
    """Sliced with a box of `target`, it gives the scan's damped deconvolution there.

    Products are left to torch: numpy's threads spin after one, which would halve the speed of the next tile.
    """

    def __init__(self, scan: Survey, target: Grid) -> None:
        super().__init__(restoration_matrices(scan.acquisition, target, scan.damping), scan.voxels, target.shape)
        self.scan = scan
        self._target = target
        self._axes = AxisSampling.between(scan.grid, target)

    def _multiply(self, matrices: Sequence[np.ndarray | None], voxels: Any) -> Any:
        return along_axes(matrices, torch.as_tensor(voxels)).numpy()

    def conditions(self, core_starts: np.ndarray, core: int) -> dict[str, Tensor]:
        """The network's other arguments, for cores of edge `core` whose first voxels are `core_starts`, [B, 3]."""
        count = len(core_starts)
        per_axis = [
            [axis.ratio, profile.gaussian, profile.box, profile.relative_thickness, *texture]
            for axis, profile, texture in zip(
                self._axes, self.scan.acquisition.profiles, self.scan.texture, strict=True
            )
        ]
        arrays = {
            "sampling": np.broadcast_to(per_axis, (count, *np.shape(per_axis))),
            "global_conditions": np.broadcast_to(
                [self.scan.profile_known, self.scan.noise, self.scan.damping], (count, 3)
            ),
            "phase": (core_starts - [axis.first for axis in self._axes]) / [axis.ratio for axis in self._axes] % 1,
            "observed": [[self._observed(a, int(start), core) for a, start in enumerate(row)] for row in core_starts],
        }
        return {name: torch.from_numpy(np.array(array, np.float32)) for name, array in arrays.items()}

    @cached_property
    def _forward(self) -> list[np.ndarray | None]:
        return self.scan.acquisition.matrices(self._target)

    def _observed(self, axis: int, start: int, core: int) -> np.ndarray:
        """[core, core]: from a change of the core to what the scan would have seen of it; 0 outside the volume."""
        restore, forward = self.matrices[axis], self._forward[axis]
        inside = slice(max(start, 0), min(start + core, self.shape[axis]))
        local = slice(inside.start - start, inside.stop - start)
        matrix = np.zeros((core, core))
        if restore is None or forward is None:
            np.fill_diagonal(matrix[local, local], 1)
        else:
            matrix[local, local] = (torch.from_numpy(restore[inside]) @ torch.from_numpy(forward[:, inside])).numpy()
        return matrix


def doubled_conditions(cubes: Tensor, core: int) -> dict[str, Tensor]:
    """Conditions for [B, 1, S, S, S] cubes that are interpolated from scans twice as coarse, measured on the cubes."""
    fine = Grid.axis_aligned(cubes.shape[2:])
    coarse, start = fine.with_spacing(2), np.full((1, 3), (fine.shape[0] - core) // 2)
    scans = (resample(cube, fine, coarse) for cube in cubes[:, 0].detach().float().cpu().numpy())
    surveys = (Survey.measure(scan, Acquisition.named(coarse, "box"), known=False) for scan in scans)
    each = [AnyRatioInputs(survey, fine).conditions(start, core) for survey in surveys]
    return {name: torch.cat([one[name] for one in each]).to(cubes.device) for name in each[0]}
