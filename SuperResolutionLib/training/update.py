"""One step of learning: losses, learning-rate schedules and the update itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from .examples import Batch
from .muon import Muon

Loss = Callable[[Tensor, Batch], Tensor]

_HALVINGS = (0.5, 0.7, 0.85, 0.95)
_WARM_UP = 0.02
_BLOCK, _BLOCK_SHARE = 4, 0.5
_BEYOND_SHARE, _VISIBLE = 2.0, 0.004
"""The second is of the intensity range: about 10 HU in a head CT."""
_UNSEEN = 7e-4
"""The loss does not chase errors below this share of the intensity range."""


def l1_loss(prediction: Tensor, batch: Batch) -> Tensor:
    return (prediction - batch.truth).abs().mean()


def relative_loss(prediction: Tensor, batch: Batch) -> Tensor:
    """Squared error, weighted so that easy and hard examples count alike, as they do in decibels."""
    return (batch.weight * (prediction - batch.truth).square().flatten(1).mean(1)).mean()


def local_loss(prediction: Tensor, batch: Batch) -> Tensor:
    """The logarithm of the squared error, of each example and of each small block, so that quiet tissue counts."""
    squares = (prediction - batch.truth).square()
    whole = (squares.flatten(1).mean(1) + _UNSEEN**2).log().mean()
    return torch.lerp(whole, (functional.avg_pool3d(squares, _BLOCK) + _UNSEEN**2).log().mean(), _BLOCK_SHARE)


def bounded_loss(prediction: Tensor, batch: Batch) -> Tensor:
    """The local loss, and a cost for values that lie beyond all of the truth nearby.

    Beside a skull, a dark line is a small part of the error, and yet is what a reader would take for fluid.
    """
    least, greatest = (sign * _nearby_least(sign * batch.truth) for sign in (1, -1))
    beyond = prediction - prediction.clamp(least, greatest)
    return local_loss(prediction, batch) + _BEYOND_SHARE * (beyond / _VISIBLE).square().log1p().mean()


def _nearby_least(cubes: Tensor) -> Tensor:
    """Within two voxels."""
    padded = functional.pad(cubes, (2,) * 6, "replicate")
    for axis in (2, 3, 4):
        padded = reduce(torch.minimum, padded.unfold(axis, 5, 1).unbind(-1))
    return padded


LOSSES: dict[str, Loss] = {"l1": l1_loss, "relative": relative_loss, "local": local_loss, "bounded": bounded_loss}


def learning_rate(schedule: str, peak: float, fraction: float) -> float:
    """The rate once `fraction` of the training is done."""
    if schedule == "halving":
        return peak * 0.5 ** sum(fraction >= point for point in _HALVINGS)
    return peak * min(1.0, 0.05 + fraction / _WARM_UP) * (1 + math.cos(math.pi * fraction)) / 2


def update(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    parts: Sequence[Batch],
    rate: float | Tensor,
    *,
    loss: Loss,
    clip: float,
    dtype: torch.dtype = torch.float32,
    scaler: Any = None,
    examples: float | None = None,
) -> Tensor:
    """Learn from one batch, given in parts, and return its loss: NaN if it was not finite and nothing was learnt.

    With Muon, nothing waits for the device.
    `scaler` is the gradient scaler that float16 needs. Among several processes, `examples` is their mean number of
    examples, so that every example weighs the same however unevenly they are shared out.
    """
    examples = examples or sum(len(part.cubes) for part in parts)
    optimiser.zero_grad(set_to_none=True)
    total = parts[0].truth.new_zeros(())
    for part in parts:
        waits = isinstance(model, DistributedDataParallel) and part is not parts[-1]
        with model.no_sync() if waits else nullcontext():  # type: ignore[operator]
            share = loss(part.through(model, dtype), part) * (len(part.cubes) / examples)
            (scaler.scale(share) if scaler else share).backward()
        total += share.detach()
    if scaler:
        scaler.unscale_(optimiser)
    # Gradients are the same in every process, so all of them take the step or none does.
    finite = nn.utils.clip_grad_norm_(model.parameters(), clip).isfinite()
    if isinstance(optimiser, Muon):
        optimiser.step_if(finite, rate)
    elif finite:
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()
    if scaler:
        scaler.update()
    return torch.where(finite, total, math.nan)


@torch.no_grad()
def gain_over_spline(model: nn.Module, batches: Iterable[Batch], dtype: torch.dtype = torch.float32) -> float:
    """Decibels by which the model's weighted squared error is below B-spline interpolation's."""
    was_training = model.training
    model.eval()
    ours = spline = torch.tensor(1e-20)
    for batch in batches:
        ours = ours + relative_loss(batch.through(model, dtype), batch).cpu() * len(batch.cubes)
        spline = spline + (batch.weight * batch.spline_error).sum().cpu()
    model.train(was_training)
    return float(10 * torch.log10(spline / ours))
