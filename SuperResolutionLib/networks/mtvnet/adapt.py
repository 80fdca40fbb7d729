"""Fine-tuning on the scan itself, for a chosen time."""

from __future__ import annotations

import time
from math import prod

import numpy as np
from torch import nn

from ...errors import SuperResolutionError
from ...job import Job
from ...runtime.device import fast_dtype
from ...runtime.progress import Progress
from ...training.any_ratio_examples import PooledExamples
from ...training.any_ratio_optimiser import Muon
from ...training.rescanning import Rescanner, Scanner
from ...training.update import gain_over_spline, learning_rate, relative_loss, update
from ...volume.grid import Box, Shape, as_box, box_shape, whole_box
from .any_ratio import AnyRatioMTVNet
from .ensemble import MAX_VIEWS, Ensemble
from .method import Enlarger

STAGE = "Adapting to this scan"
_LARGEST_EDGE = 192
_HELD_BACK_SHARE = 0.25
_BATCH_SIZE = 4
_RATE = 1.5e-3
_SCANS_IN_USE = 32
_HELD_BACK_BATCHES = 8
_SHARE_FOR_VIEWS = 0.3
"""The most of the time that goes to computing the result in further orientations."""


def adapt_to_scan(model: nn.Module, job: Job, progress: Progress) -> tuple[nn.Module, str]:
    """The model averaged with a fine-tuned copy, or alone if that is better, and a sentence that says which it was.

    The copy learns the scan's textures and forgets some of what real fine scans taught, so the mean beats both.
    """
    if not isinstance(model, AnyRatioMTVNet):
        raise SuperResolutionError("only any-ratio weights, such as the built-in ones, can adapt to a scan")
    started, seconds = time.monotonic(), 60 * job.request.adapt_minutes

    def spent(*_stage: object) -> float:
        fraction = (time.monotonic() - started) / seconds
        progress(min(fraction, 1.0), STAGE)
        return fraction

    wanted = job.box or whole_box(job.target.shape)
    sample, core = _middle(wanted, job.target.shape), model.config.core
    shape = box_shape(sample)
    held = max(core, int(max(shape) * _HELD_BACK_SHARE))
    if min(shape) < core or max(shape) < core + held:
        return model, f"Not adapted: that takes a result of at least {2 * core} x {core} x {core} voxels."
    anatomy = Enlarger(model, job).block(sample, spent)
    view_cost = spent() * prod(box_shape(wanted)) / anatomy.size
    views = int(np.clip((1 + _SHARE_FOR_VIEWS / view_cost) // 2 * 2, 2, MAX_VIEWS))

    scanner = Scanner.implied_by(anatomy, job.target.cropped(sample), job.scans[0])
    learning, held_back = (
        PooledExamples(Rescanner(part, scanner, core, job.device), model.config, 0, _SCANS_IN_USE)
        for part in np.split(anatomy, [-held], np.argmax(shape))
    )
    exam = [held_back.batch(step, range(_BATCH_SIZE), _BATCH_SIZE) for step in range(_HELD_BACK_BATCHES)]
    original, tuned = (model.retiled(core).to(job.device) for _ in range(2))
    optimiser, dtype = Muon(tuned.train().parameters(), _RATE), fast_dtype(job.device)
    step, first, last = 0, spent(), 1 - min((views - 1) * view_cost, _SHARE_FOR_VIEWS)
    while (fraction := spent()) < last:
        batch = learning.batch(step, range(_BATCH_SIZE), _BATCH_SIZE)
        rate = learning_rate("cosine", _RATE, (fraction - first) / (last - first))
        update(tuned, optimiser, [batch], loss=relative_loss, rate=rate, clip=1.0, dtype=dtype)
        step += 1

    gain = gain_over_spline(Ensemble(original, tuned, 2), exam, dtype) - gain_over_spline(original, exam, dtype)
    if not gain > 0:
        return model, "Adapting did not help on a held-back part of the scan, so the weights were left as they were."
    return (
        Ensemble(original, tuned, views).eval().cpu(),
        f"Adapted to this scan in {step} steps, and averaged over {views} orientations.",
    )


def _middle(box: Box, shape: Shape) -> Box:
    """As much of the target as is learnt from, around the centre of `box`."""
    edges = np.minimum(shape, _LARGEST_EDGE)
    starts = np.clip(np.array([side.start + side.stop for side in box]) // 2 - edges // 2, 0, shape - edges)
    return as_box(starts, starts + edges)
