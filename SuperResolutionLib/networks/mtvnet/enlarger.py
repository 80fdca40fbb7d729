"""The estimate of a scan on a finer grid by a network that works on cubes: any target, a box at a time."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ...errors import SuperResolutionError
from ...physics.scan import Scan
from ...runtime.device import is_device_failure
from ...runtime.progress import Progress, silent
from ...runtime.transfers import download
from ...volume.grid import Box, Grid, box_shape
from ..weights import config_of, info_of
from .engine import STAGE, Engine, Savings
from .one_pass.adapter import OnePassAdapter
from .placement import Placement, Rescaled, network_grid


class Enlarger:
    """Computes any box of the target, the same as that box of the whole."""

    def __init__(
        self, model: nn.Module, scan: Scan, target: Grid, device: torch.device, savings: Savings | None = None
    ) -> None:
        config = config_of(model)
        adapter = OnePassAdapter if config.any_ratio else _FixedScaleAdapter
        self._adapter = adapter(model, scan, target, device, savings or Savings.default(config))

    def block(self, box: Box, progress: Progress = silent) -> np.ndarray:
        """float32, on the scan's normalised scale."""
        voxels = self._adapter.block(box, progress)
        if not _is_finite(voxels):
            raise SuperResolutionError("the weights give values that are not finite on this scan")
        progress(1.0, STAGE)
        return voxels


class _FixedScaleAdapter:
    """One of the paper's networks, with its output resampled to the target."""

    def __init__(self, model: nn.Module, scan: Scan, target: Grid, device: torch.device, savings: Savings) -> None:
        self._model, self._scan, self._target, self._device, self._savings = model, scan, target, device, savings
        self._source = Rescaled.to(info_of(model).normalisation, scan)
        self._made = network_grid(scan.grid, config_of(model).scale, info_of(model).grid)
        self._engine: Engine | None = None

    def block(self, box: Box, progress: Progress) -> np.ndarray:
        while True:
            engine = self._engine = self._engine or Engine(self._model, self._source, self._device, self._savings)
            try:
                voxels = self._compute(engine, box, progress)
            except RuntimeError as error:
                if not (is_device_failure(error, self._device) and engine.shrink()):
                    raise
            else:
                if engine.dtype != torch.float16 or _is_finite(voxels):  # only its range is narrower than float32's
                    return voxels
                self._engine, self._savings = None, replace(self._savings, half_precision=False)
            # Only here, where the exception no longer holds the tensors that filled the memory.
            with suppress(RuntimeError):
                torch.cuda.empty_cache()

    def _compute(self, engine: Engine, box: Box, progress: Progress) -> np.ndarray:
        placement = Placement.between(self._made, self._target.cropped(box), self._scan.grid)
        voxels = np.zeros(box_shape(box), np.float32)
        with engine.exclusive, torch.inference_mode(), closing(engine.pieces(placement.needed, progress)) as pieces:
            for place, share in download(placement.share(*piece) for piece in pieces):
                torch.from_numpy(voxels)[place].add_(torch.from_numpy(share))  # on all cores, unlike numpy
        self._source.undo(voxels)
        return voxels


def _is_finite(voxels: np.ndarray) -> bool:
    return bool(np.isfinite([voxels.min(), voxels.max()]).all())
