"""Fine-tuning on the scan itself, for a chosen time."""

from __future__ import annotations

import copy
import time
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import nn

from ..errors import SuperResolutionError
from ..networks.mtvnet.unrolled.ensemble import MAX_VIEWS, Ensemble
from ..networks.mtvnet.unrolled.network import UnrolledMTVNet
from ..networks.weights import any_config_of
from ..physics.scan import Scan
from ..plan import Plan
from ..reconstruction.device_choice import choose_device
from ..reconstruction.driver import Reconstruction, working_grid_of
from ..reconstruction.methods import Method, NetworkMethod
from ..runtime.device import first_line, is_device_failure
from ..runtime.progress import Progress
from ..volume.grid import Box, Shape, as_box, box_shape, whole_box
from .learner import Learner
from .problem_examples import ProblemExamples
from .process_group import ProcessGroup
from .recipe import Recipe
from .rescanning import ImpliedScanner, Rescanning
from .update import gain_over_spline, learning_rate

STAGE = "Adapting to this scan"
_LARGEST_EDGE = 192
_HELD_BACK_SHARE = 0.25
_RECIPE = Recipe(batch_size=4, learning_rate=2e-4, schedule="cosine", loss="local", optimiser="muon", clip=1.0)
_HELD_BACK_BATCHES = 8
_SHARE_FOR_VIEWS = 0.3
"""The most of the time that goes to computing the result in further orientations."""


def adapt(scan: Scan, plan: Plan, progress: Progress) -> tuple[Method, str]:
    """The plan's method with its network adapted, if that is better, and a sentence that says which it was."""
    method = plan.algorithm
    assert isinstance(method, NetworkMethod)
    model, note = _adapted_network(method, scan, plan, progress)
    return replace(method, adapted=model), note


def _adapted_network(method: NetworkMethod, scan: Scan, plan: Plan, progress: Progress) -> tuple[nn.Module, str]:
    """A fine-tuned copy learns the scan's textures and forgets some of what fine scans taught, so it is averaged in."""
    model, device = method.model(), choose_device(plan.request.device)[0]
    if not any_config_of(model).any_ratio:
        raise SuperResolutionError("only any-ratio weights, such as the built-in ones, can adapt to a scan")
    if not isinstance(model, UnrolledMTVNet):
        return model, "Not adapted: these weights are of release 0.1.0's network. Fine-tune the built-in ones instead."
    if (scan.grid.spacing < 1.001 * plan.domain.spacing).all():
        return model, "Not adapted: no axis is made finer."
    if (wider := working_grid_of(method, scan, plan.domain)) is not plan.domain:
        kept = wider.box_around(plan.computed.corners_lps()) or whole_box(wider.shape)
        scan, plan = scan.as_sampled_for(wider), replace(plan, domain=wider, kept=kept)
    try:
        return _adapt_on(device, model, scan, plan, progress)
    except RuntimeError as error:
        if device.type == "cpu" or not is_device_failure(error, device):
            raise
        trouble = first_line(error)
    adapted, note = _adapt_on(torch.device("cpu"), model, scan, plan, progress)
    return adapted, f"{note} That was on the CPU, since the graphics card failed ({trouble})."


def _adapt_on(
    device: torch.device, model: UnrolledMTVNet, scan: Scan, plan: Plan, progress: Progress
) -> tuple[nn.Module, str]:
    started, seconds = time.monotonic(), 60 * plan.request.adapt_minutes

    def spent(*_stage: object) -> float:
        fraction = (time.monotonic() - started) / seconds
        progress(min(fraction, 1.0), STAGE)
        return fraction

    wanted = plan.kept
    sample, edge = _middle(wanted, plan.domain.shape), _RECIPE.patch
    shape = box_shape(sample)
    held = max(edge, int(max(shape) * _HELD_BACK_SHARE))
    if min(shape) < edge or max(shape) < edge + held:
        return model, f"Not adapted: that takes a result of at least {2 * edge} x {edge} x {edge} voxels."
    assert plan.algorithm
    with torch.no_grad():
        anatomy = Reconstruction(plan.algorithm, [scan], plan.domain, device).block(sample, spent).cpu().numpy()
    view_cost = spent() * prod(box_shape(wanted)) / anatomy.size
    views = int(np.clip((1 + _SHARE_FOR_VIEWS / view_cost) // 2 * 2, 2, MAX_VIEWS))

    scanner = ImpliedScanner.by(anatomy, plan.domain.cropped(sample), scan)
    learning, held_back = (
        ProblemExamples(Rescanning(part, scanner, edge, device), edge, 0, device)
        for part in np.split(anatomy, [-held], np.argmax(shape))
    )
    size, (original, tuned) = _RECIPE.batch_size, (copy.deepcopy(model).to(device) for _ in range(2))
    exam = [held_back.batch(step, range(size), size) for step in range(_HELD_BACK_BATCHES)]
    learner = Learner(tuned, _RECIPE, ProcessGroup(device))
    step, first, last = 0, spent(), 1 - min((views - 1) * view_cost, _SHARE_FOR_VIEWS)
    while (fraction := spent()) < last:
        rate = learning_rate(_RECIPE.schedule, _RECIPE.learning_rate, (fraction - first) / (last - first))
        learner.learn([learning.batch(step, range(size), size)], rate)
        step += 1

    gain = gain_over_spline(Ensemble(original, tuned, 2), exam, learner.dtype)
    gain -= gain_over_spline(original, exam, learner.dtype)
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
