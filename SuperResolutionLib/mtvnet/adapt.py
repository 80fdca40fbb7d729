"""Fine-tuning on the scan itself: its fine axes stand as truth for its thick one."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ..acquisition import Acquisition, Profile, along_axes, profile_matrix
from ..device import fast_dtype
from ..errors import SuperResolutionError
from ..grid import Grid, as_box, whole_box
from ..job import Job, Scan
from ..plan import ANISOTROPY
from ..progress import Progress
from ..training.any_ratio_examples import PooledExamples, ScannedBlock
from ..training.any_ratio_optimiser import Muon
from ..training.simulation import Simulation
from ..training.update import gain_over_spline, learning_rate, relative_loss, update
from .any_ratio import AnyRatioMTVNet
from .any_ratio_inputs import AnyRatioInputs
from .method import Enlarger

STAGE = "Adapting to this scan"
_LARGEST_EDGE = 192
_BLOCK_EDGE = 64
_HELD_BACK_SHARE = 0.25
_BATCH_SIZE = 4
_RATE = 3e-4
_SCANS_IN_USE = 32
_HELD_BACK_BATCHES = 8


def adapt_to_scan(model: nn.Module, job: Job, progress: Progress) -> tuple[nn.Module, str]:
    """The better of the model and its fine-tuned copy, and a sentence that says which it was."""
    if not isinstance(model, AnyRatioMTVNet):
        raise SuperResolutionError("only any-ratio weights, such as the built-in ones, can adapt to a scan")
    started, seconds = time.monotonic(), 60 * job.request.adapt_minutes

    def spent(*_stage: object) -> float:
        fraction = (time.monotonic() - started) / seconds
        progress(min(fraction, 1.0), STAGE)
        return fraction

    anatomy, noise = _first_pass(model, job, spent)
    core, ratios = model.config.core, job.scans[0].grid.spacing / job.target.spacing
    split_axis = int(np.argmax(anatomy.shape))
    held = max(core, int(anatomy.shape[split_axis] * _HELD_BACK_SHARE))
    if min(anatomy.shape) < core or anatomy.shape[split_axis] < core + held:
        return model, f"Not adapted: that takes a result of at least {2 * core} x {core} x {core} voxels."
    learning, held_back = (
        PooledExamples(_Rescanner(part, job.scans[0], ratios, noise, core, job.device), model.config, 0, _SCANS_IN_USE)
        for part in np.split(anatomy, [-held], split_axis)
    )
    exam = [held_back.batch(step, range(_BATCH_SIZE), _BATCH_SIZE) for step in range(_HELD_BACK_BATCHES)]

    adapted, dtype = model.retiled(core).to(job.device).train(), fast_dtype(job.device)
    before = gain_over_spline(adapted, exam, dtype)
    optimiser = Muon(adapted.parameters(), _RATE)
    step = 0
    while (fraction := spent()) < 1:
        batch = learning.batch(step, range(_BATCH_SIZE), _BATCH_SIZE)
        rate = learning_rate("cosine", _RATE, fraction)
        update(adapted, optimiser, [batch], loss=relative_loss, rate=rate, clip=1.0, dtype=dtype)
        step += 1
    gain = gain_over_spline(adapted, exam, dtype) - before
    if not gain > 0:
        return model, "Adapting did not help on a held-back part of the scan, so the weights were left as they were."
    return adapted.eval().cpu(), f"Adapted to this scan in {step} steps: {gain:+.2f} dB on a held-back part."


def _first_pass(model: nn.Module, job: Job, progress: Progress) -> tuple[np.ndarray, float]:
    """The middle of the unadapted result, and the noise that it took out of the scan.

    Learning from the scan's own voxels would teach the network to keep their noise.
    """
    edges = np.minimum(job.target.shape, _LARGEST_EDGE)
    middle = np.array([side.start + side.stop for side in job.box or whole_box(job.target.shape)]) // 2
    starts = np.clip(middle - edges // 2, 0, job.target.shape - edges)
    box = as_box(starts, starts + edges)
    anatomy, grid = Enlarger(model, job).block(box, progress), job.target.cropped(box)
    scan = job.scans[0]
    scan = scan.cropped(scan.grid.box_around(grid.corners_lps()) or box)
    removed = scan.voxels - scan.acquisition.observe(anatomy, grid)
    return anatomy, min(float(np.median(np.abs(removed))) / 0.6745, scan.noise)


class _Rescanner:
    """Scans blocks of the first pass again as the scanner did, but across an axis that is really sharp."""

    def __init__(
        self, anatomy: np.ndarray, scan: Scan, ratios: np.ndarray, noise: float, core: int, device: torch.device
    ) -> None:
        order = np.argsort(-ratios.round(2), kind="stable")
        self._anatomy, self._ratios = anatomy.transpose(order), ratios[order]
        self._profiles = tuple(scan.acquisition.profiles[axis] for axis in order)
        self._scan = replace(scan, texture=scan.texture[order])
        self._noise, self._core, self._device = noise, core, device

    def __call__(self, number: int) -> ScannedBlock:
        rng = np.random.default_rng(number)
        truth = torch.from_numpy(self._sharp_block(rng)).to(self._device)
        fine = Grid.axis_aligned(truth.shape)
        assumed = actual = Acquisition(fine.with_spacing(self._ratios), self._profiles)
        if not self._scan.profile_known:
            actual = replace(assumed, profiles=Simulation().profiles(rng, self._ratios))
        noise = self._noise * rng.standard_normal(assumed.grid.shape, np.float32)
        voxels = actual.observe(truth, fine) + torch.from_numpy(noise).to(self._device)
        return ScannedBlock.of(
            truth, fine, AnyRatioInputs(replace(self._scan, voxels=voxels, acquisition=assumed), fine)
        )

    def _sharp_block(self, rng: np.random.Generator) -> np.ndarray:
        """The first pass is soft along enlarged axes, so those are shrunk until they are as sharp as real anatomy."""
        shape = np.array(self._anatomy.shape)
        zooms = np.clip(self._ratios ** rng.uniform(0.4, 0.8), 1, shape / self._core)
        sizes = np.minimum(shape / zooms + 1e-6, _BLOCK_EDGE).astype(int)
        read = np.minimum(np.ceil(sizes * zooms), shape).astype(int)
        starts = rng.integers(0, shape - read + 1)
        shrink = [
            profile_matrix((np.arange(size) + 0.5) * zoom - 0.5, length, zoom, Profile()) if zoom > 1.001 else None
            for size, zoom, length in zip(sizes, zooms, read, strict=True)
        ]
        block = along_axes(shrink, self._anatomy[as_box(starts, starts + read)])
        sliced = self._ratios[0] >= ANISOTROPY * self._ratios[1]
        first = rng.integers(1 if sliced else 0, 3)
        block = block.transpose(first, *rng.permutation([axis for axis in range(3) if axis != first]))
        return np.flip(block, tuple(axis for axis in range(3) if rng.random() < 0.5)).copy()
