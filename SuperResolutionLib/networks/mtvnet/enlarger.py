"""MTVNet's estimate of a scan on a finer grid: any weights, any target, a box at a time."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import nn

from ...errors import SuperResolutionError
from ...physics.scan import Scan
from ...runtime.fallback import is_device_failure
from ...runtime.progress import Progress, silent
from ...runtime.transfers import download
from ...volume.grid import Box, Grid, Shape, box_shape
from ...volume.lattice import core_starts
from ..weights import config_of, info_of
from .caveats import caveats
from .cubes import overlap_for
from .engine import STAGE, Engine, Savings
from .one_pass.inputs import AnyRatioInputs
from .one_pass.survey import Survey
from .placement import Placement, Rescaled, network_grid

LARGEST_CORE = 64
_TILE_OVERHEAD_VOXELS = 32**3
"""What starting a tile of the any-ratio network costs, in the time of its voxels."""


class Enlarger:
    """Computes any box of the target, the same as that box of the whole."""

    def __init__(
        self, model: nn.Module, scan: Scan, target: Grid, device: torch.device, savings: Savings | None = None
    ) -> None:
        self._scan, self._target, self._device = scan, target, device
        config, info = config_of(model), info_of(model)
        self._savings = savings or Savings.default(config)
        self._engine: Engine | None = None
        self.is_final = not config.any_ratio
        self.notes = caveats(model, scan.grid.spacing / target.spacing)
        """Sentences for the user."""

        self._source: Any
        if config.any_ratio:
            self._model = _retiled_for(model, target.shape, self._savings.small_overlap)
            self._source, self._made = AnyRatioInputs(Survey.of(scan), target), target
        else:
            self._model, self._source = model, Rescaled.to(info.normalisation, scan)
            self._made = network_grid(scan.grid, config.scale, info.grid)

    def block(self, box: Box, progress: Progress = silent) -> np.ndarray:
        """float32, on the scan's normalised scale."""
        while True:
            try:
                voxels = self._compute(box, progress)
            except RuntimeError as error:
                if not (is_device_failure(error, self._device) and self._engine and self._engine.shrink()):
                    raise
            else:
                if np.isfinite([voxels.min(), voxels.max()]).all():
                    progress(1.0, STAGE)
                    return voxels
                self._use_full_precision()
            # Only here, where the exception no longer holds the tensors that filled the memory.
            with suppress(RuntimeError):
                torch.cuda.empty_cache()

    def _compute(self, box: Box, progress: Progress) -> np.ndarray:
        engine = self._engine = self._engine or Engine(self._model, self._source, self._device, self._savings)
        placement = Placement(box)
        if self._made is not self._target:
            placement = Placement.between(self._made, self._target.cropped(box), self._scan.grid)
        voxels = np.zeros(box_shape(box), np.float32)
        with engine.exclusive, torch.inference_mode(), closing(engine.pieces(placement.needed, progress)) as pieces:
            for place, share in download(placement.share(*piece) for piece in pieces):
                torch.from_numpy(voxels)[place].add_(torch.from_numpy(share))  # on all cores, unlike numpy
        if isinstance(self._source, Rescaled):
            self._source.undo(voxels)
        return voxels

    def _use_full_precision(self) -> None:
        if self._engine is None or self._engine.dtype != torch.float16:  # only its range is narrower than float32's
            raise SuperResolutionError("the weights give values that are not finite on this scan")
        self._engine, self._savings = None, replace(self._savings, half_precision=False)


def _retiled_for(model: Any, shape: Shape, small_overlap: bool) -> nn.Module:
    """The any-ratio model with the core that covers the target most cheaply."""

    def cost(core: int) -> int:
        tile_count = prod(len(core_starts(size, core, overlap_for(core, small_overlap))) for size in shape)
        return tile_count * (core**3 + _TILE_OVERHEAD_VOXELS)

    return model.retiled(min(range(model.core_step, max(LARGEST_CORE, model.core_step) + 1, model.core_step), key=cost))
