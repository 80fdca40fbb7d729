"""Fine-tuning on the scan itself, for a chosen time."""

from __future__ import annotations

import time
from math import prod

import numpy as np
import torch
from torch import nn

from ..errors import SuperResolutionError
from ..networks.loading import cached_model
from ..networks.mtvnet.enlarger import Enlarger
from ..networks.mtvnet.ensemble import MAX_VIEWS, Ensemble
from ..networks.mtvnet.one_pass.network import AnyRatioMTVNet
from ..networks.mtvnet.one_pass.survey import Survey
from ..physics.scan import Scan
from ..plan import Plan
from ..runtime.device import choose_device, fast_dtype, first_line
from ..runtime.fallback import is_device_failure
from ..runtime.progress import Progress
from ..volume.grid import Box, Shape, as_box, box_shape
from .any_ratio_examples import PooledExamples
from .muon import Muon
from .rescanning import Rescanner, Scanner
from .update import gain_over_spline, learning_rate, relative_loss, update

STAGE = "Adapting to this scan"
_LARGEST_EDGE = 192
_HELD_BACK_SHARE = 0.25
_BATCH_SIZE = 4
_RATE = 1.5e-3
_SCANS_IN_USE = 32
_HELD_BACK_BATCHES = 8
_SHARE_FOR_VIEWS = 0.3
"""The most of the time that goes to computing the result in further orientations."""


def adapt(scan: Scan, plan: Plan, progress: Progress) -> tuple[nn.Module, str]:
    """The model averaged with a fine-tuned copy, or alone if that is better, and a sentence that says which it was.

    The copy learns the scan's textures and forgets some of what real fine scans taught, so the mean beats both.
    """
    model, device = cached_model(plan.request.weights), choose_device(plan.request.device)[0]
    if not isinstance(model, AnyRatioMTVNet):
        raise SuperResolutionError("only any-ratio weights, such as the built-in ones, can adapt to a scan")
    if (scan.grid.spacing < 1.001 * plan.domain.spacing).all():
        return model, "Not adapted: no axis is made finer."
    try:
        return _adapt_on(device, model, scan, plan, progress)
    except RuntimeError as error:
        if device.type == "cpu" or not is_device_failure(error, device):
            raise
        trouble = first_line(error)
    adapted, note = _adapt_on(torch.device("cpu"), model, scan, plan, progress)
    return adapted, f"{note} That was on the CPU, since the graphics card failed ({trouble})."


def _adapt_on(
    device: torch.device, model: AnyRatioMTVNet, scan: Scan, plan: Plan, progress: Progress
) -> tuple[nn.Module, str]:
    started, seconds = time.monotonic(), 60 * plan.request.adapt_minutes

    def spent(*_stage: object) -> float:
        fraction = (time.monotonic() - started) / seconds
        progress(min(fraction, 1.0), STAGE)
        return fraction

    wanted = plan.kept
    sample, core = _middle(wanted, plan.domain.shape), model.config.core
    shape = box_shape(sample)
    held = max(core, int(max(shape) * _HELD_BACK_SHARE))
    if min(shape) < core or max(shape) < core + held:
        return model, f"Not adapted: that takes a result of at least {2 * core} x {core} x {core} voxels."
    anatomy = Enlarger(model, scan, plan.domain, device).block(sample, spent)
    view_cost = spent() * prod(box_shape(wanted)) / anatomy.size
    views = int(np.clip((1 + _SHARE_FOR_VIEWS / view_cost) // 2 * 2, 2, MAX_VIEWS))

    scanner = Scanner.implied_by(anatomy, plan.domain.cropped(sample), Survey.of(scan))
    learning, held_back = (
        PooledExamples(Rescanner(part, scanner, core, device), model.config, 0, _SCANS_IN_USE)
        for part in np.split(anatomy, [-held], np.argmax(shape))
    )
    exam = [held_back.batch(step, range(_BATCH_SIZE), _BATCH_SIZE) for step in range(_HELD_BACK_BATCHES)]
    original, tuned = (model.retiled(core).to(device) for _ in range(2))
    optimiser, dtype = Muon(tuned.train().parameters(), _RATE), fast_dtype(device)
    if dtype == torch.float16:  # its gradients would underflow
        dtype = torch.float32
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
