"""MTVNet as a method: any weights, any target, whole or a block at a time."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...errors import SuperResolutionError, TooLargeError
from ...job import Job, Outcome
from ...physics.acquisition import AxisSampling
from ...reconstruction.ringing import remove_ringing
from ...runtime.device import first_line, is_out_of_memory
from ...runtime.progress import Progress, part_of, silent
from ...runtime.transfers import download
from ...volume.grid import Box, Shape, box_shape, whole_box
from ...volume.lattice import core_starts, overlap_for
from ..loading import SHIPPED_WEIGHTS, load_model
from ..weights import config_of, info_of
from .any_ratio_inputs import AnyRatioInputs
from .engine import STAGE, Engine, Savings
from .placement import Placement, Rescaled, network_grid

LARGEST_CORE = 64
LARGEST_TRAINED_RATIO = 8
_TILE_OVERHEAD_VOXELS = 32**3
"""What starting a tile of the any-ratio network costs, in the time of its voxels."""


def enlarge(job: Job, progress: Progress) -> Outcome:
    model, notes = _model_for(job), []
    if job.request.adapt_minutes and not _changes_nothing(job):
        from .adapt import adapt_to_scan

        model, note = adapt_to_scan(model, job, part_of(progress, 0.0, 0.8))
        notes, progress = [note], part_of(progress, 0.8, 1.0)
    enlarger = Enlarger(model, job)
    voxels = enlarger.block(job.box or whole_box(job.target.shape), progress)
    return Outcome(voxels, notes + enlarger.notes, weights=enlarger.weights_name)


def prepare(job: Job) -> Enlarger:
    return Enlarger(_model_for(job), job)


class Enlarger:
    """Computes any box of a job's target, the same as that box of the whole result."""

    def __init__(self, model: nn.Module, job: Job, savings: Savings | None = None) -> None:
        self._job, self._scan = job, job.scans[0]
        self._device = job.device
        config, info = config_of(model), info_of(model)
        self._savings = savings or (Savings.none() if job.request.exact else Savings.default(config))
        self._engine: Engine | None = None
        self.notes = _caveats(model, job)
        """Sentences for the user. More may be added while blocks are computed."""
        self.weights_name = Path(job.request.weights or SHIPPED_WEIGHTS).name

        self._source: Any
        if config.any_ratio:
            self._model = _retiled_for(model, job.target.shape, self._savings.small_overlap)
            self._source, self._made = AnyRatioInputs(self._scan, job.target), job.target
        else:
            self._model, self._source = model, Rescaled.to(info.normalisation, self._scan)
            self._made = network_grid(self._scan.grid, config.scale, info.grid)

    def block(self, box: Box, progress: Progress = silent) -> np.ndarray:
        """float32, on the scan's normalised scale."""
        if _changes_nothing(self._job):
            return np.array(self._scan.voxels[box], np.float32)
        while True:
            try:
                voxels = self._compute(box, progress)
            except RuntimeError as error:
                # A GPU can pass its trial and still lack a kernel. Subclasses may be the caller's way to cancel.
                gpu_failed = self._device.type != "cpu" and type(error) in (RuntimeError, NotImplementedError)
                if not (gpu_failed or is_out_of_memory(error)):
                    raise
                trouble = "ran out of memory" if is_out_of_memory(error) else f"failed ({first_line(error)})"
            else:
                if np.isfinite([voxels.min(), voxels.max()]).all():
                    break
                self._use_full_precision()
                continue
            self._ask_for_less(
                trouble
            )  # only here, where the exception no longer holds the tensors that filled the memory
        if config_of(self._model).any_ratio:
            remove_ringing(voxels, self._job.target.cropped(box), self._scan)
        progress(1.0, STAGE)
        return voxels

    def _compute(self, box: Box, progress: Progress) -> np.ndarray:
        engine = self._engine = self._engine or Engine(self._model, self._source, self._device, self._savings)
        placement = Placement(box)
        if self._made is not self._job.target:
            placement = Placement.between(self._made, self._job.target.cropped(box), self._scan.grid)
        voxels = np.zeros(box_shape(box), np.float32)
        with engine.exclusive, torch.inference_mode(), closing(engine.pieces(placement.needed, progress)) as pieces:
            for place, share in download(placement.share(*piece) for piece in pieces):
                torch.from_numpy(voxels)[place].add_(torch.from_numpy(share))  # on all cores, unlike numpy
        if isinstance(self._source, Rescaled):
            self._source.undo(voxels)
        return voxels

    def _ask_for_less(self, trouble: str) -> None:
        if not (self._engine and self._engine.shrink()):
            if self._device.type == "cpu":
                raise TooLargeError("there is too little free memory for this network; close other programs")
            self._engine, self._device = None, torch.device("cpu")
            self.notes.append(f"The graphics card {trouble}, so the CPU was used instead.")
        with suppress(RuntimeError):  # a card that has failed can fail at this too
            torch.cuda.empty_cache()

    def _use_full_precision(self) -> None:
        if self._engine is None or self._engine.dtype != torch.float16:  # only its range is narrower than float32's
            raise SuperResolutionError(f"the weights {self.weights_name} give values that are not finite on this scan")
        self._engine, self._savings = None, replace(self._savings, half_precision=False)


def _caveats(model: nn.Module, job: Job) -> list[str]:
    """Where the job is not one that the weights were made for."""
    if _changes_nothing(job):
        return ["No axis is made finer, so the network was not needed."]
    config, ratios = config_of(model), job.scans[0].grid.spacing / job.target.spacing
    scale = info_of(model).trained_scale if config.any_ratio else config.scale
    if scale and not np.allclose(ratios, scale, rtol=1e-3):
        effect = "may do poorly at" if config.any_ratio else "their result was resampled to"
        return [
            f"These weights were trained to enlarge every axis {scale:g} times, and {effect} the spacing asked for. "
            "The built-in weights serve any spacing."
        ]
    if ratios.max() > LARGEST_TRAINED_RATIO * (1 + 1e-3):
        return [
            f"An axis is enlarged {ratios.max():.3g} times and the network was trained up to {LARGEST_TRAINED_RATIO}, "
            "so expect a smoother result than the spacing suggests."
        ]
    return []


def _changes_nothing(job: Job) -> bool:
    return all(axis.is_identity for axis in AxisSampling.between(job.scans[0].grid, job.target))


def _model_for(job: Job) -> nn.Module:
    path = Path(job.request.weights or SHIPPED_WEIGHTS)
    if not path.is_file():
        return load_model(path)  # which says what is wrong
    status = path.stat()
    return _cached_model(path.absolute(), status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _cached_model(path: Path, *identity: int) -> nn.Module:
    """Shared by all jobs of a process, so nothing may change it."""
    return load_model(path)


def _retiled_for(model: Any, shape: Shape, small_overlap: bool) -> nn.Module:
    """The any-ratio model with the core that covers the target most cheaply."""

    def cost(core: int) -> int:
        tile_count = prod(len(core_starts(size, core, overlap_for(core, small_overlap))) for size in shape)
        return tile_count * (core**3 + _TILE_OVERHEAD_VOXELS)

    return model.retiled(min(range(model.core_step, max(LARGEST_CORE, model.core_step) + 1, model.core_step), key=cost))
