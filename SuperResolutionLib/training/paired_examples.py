"""Examples cut from pairs of real coarse and fine scans."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import SuperResolutionError
from ..networks.mtvnet.config import Config
from ..networks.mtvnet.one_pass.inputs import AnyRatioInputs
from ..networks.mtvnet.one_pass.survey import Survey
from ..physics.acquisition import Acquisition
from ..volume.grid import as_box
from ..volume.matrices import mirrored
from ..volume.resample import Resampled, resampling_matrices
from ..volume.volume import Volume
from .cache import Entry
from .examples import Batch
from .patches import CoreSpline, Patch, as_batch, core_start, pick_place, random_flips

_SCANS_KEPT = 256


class PairedExamples:
    def __init__(
        self, entries: Sequence[Entry], config: Config, profile: str | None, seed: int, device: torch.device
    ) -> None:
        self._entries, self._config, self._profile, self._seed, self._device = entries, config, profile, seed, device
        self._coarse: list[Volume] = [entry.coarse for entry in entries if entry.coarse]
        self._spline = CoreSpline(config.context, config.core, config.scale, device)
        self._views = lru_cache(_SCANS_KEPT)(self._any_ratio_views)
        for coarse, entry in zip(self._coarse, entries, strict=True):
            ratios = coarse.grid.spacing / entry.fine.grid.spacing
            if not config.any_ratio and not np.allclose(ratios, config.scale):
                raise SuperResolutionError(
                    f"these pairs were not prepared with --scale {config.scale}; prepare them so"
                )

    def batch(self, step: int, indices: range, batch_size: int) -> Batch:
        cut = self._any_ratio_patch if self._config.any_ratio else self._fixed_scale_patch
        generators = (np.random.default_rng([self._seed, step, index]) for index in indices)
        return as_batch([cut(*pick_place(self._entries, rng), rng) for rng in generators])

    def _fixed_scale_patch(self, number: int, place: np.ndarray, rng: np.random.Generator) -> Patch:
        scale, core, context = self._config.scale, self._config.core, self._config.context
        fine, coarse = self._entries[number].fine, self._coarse[number]
        # A fine volume cropped to fit the cache may begin partway through a coarse voxel.
        lead = np.rint((fine.grid.index_map_to(coarse.grid)[:3, 3] + 0.5) * scale - 0.5).astype(int)
        first, last = -(-lead // scale), (lead + fine.grid.shape) // scale
        start = first + core_start((place + lead) // scale - first, core, last - first, rng)
        cube = self._cube(coarse.voxels, start - (context - core) // 2, context)
        truth = self._cube(fine.voxels, start * scale - lead, core * scale)
        # A real scanner treats its axes differently, so they are flipped but never swapped.
        return Patch(cube, truth, self._spline(cube)).rotated(range(3), random_flips(rng))

    def _any_ratio_patch(self, number: int, place: np.ndarray, rng: np.random.Generator) -> Patch:
        core, context = self._config.core, self._config.context
        fine, (inputs, spline) = self._entries[number].fine, self._views(number)
        start = core_start(place, core, fine.grid.shape, rng)
        return Patch(
            self._cube(inputs, start - (context - core) // 2, context),
            self._cube(fine.voxels, start, core),
            self._cube(spline, start, core),
            inputs.conditions(start[None], core),
        )

    def _any_ratio_views(self, number: int) -> tuple[AnyRatioInputs, Resampled]:
        coarse, fine = self._coarse[number], self._entries[number].fine
        acquisition = Acquisition.named(coarse.grid, self._profile or "box", coarse.header.thickness)
        scan = Survey.measure(coarse.voxels, acquisition, self._profile is not None)
        spline = Resampled(resampling_matrices(coarse.grid, fine.grid), coarse.voxels, fine.grid.shape)
        return AnyRatioInputs(scan, fine.grid), spline

    def _cube(self, voxels: Any, starts: np.ndarray, edge: int) -> Tensor:
        """Mirrored where it reaches beyond the volume."""
        indices = [mirrored(start + np.arange(edge), size) for start, size in zip(starts, voxels.shape, strict=True)]
        block = voxels[as_box(map(min, indices), (max(row) + 1 for row in indices))]
        for axis, row in enumerate(indices):
            if block.shape[axis] < edge or row[0] > row[-1]:
                block = block.take(row - row.min(), axis)
        return torch.from_numpy(block).to(self._device)
