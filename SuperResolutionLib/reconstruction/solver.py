"""Fit a remainder over a first estimate, so that the sum agrees with the scans and is smooth along its edges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.inr.adam import Adam
from ..networks.inr.remainder import Remainder
from ..physics.operator import ParallelView, View
from .edge_prior import Smoothness

_STEPS_AN_EDGE_UPDATE = 4
_SHIELD = 0.7
"""Times the root of the slack: the share of a step that is let into what a scan determines."""
_FULL_RATE_SHARE = 0.7
"""The rates hold for this share of the steps, then fall to zero."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    gain: float
    """The remainder's scale, and so the size of a step in intensity."""


@dataclass(frozen=True, eq=False)
class Evidence:
    view: View
    slack: float
    """The weight of smoothness against agreement with this view."""
    outlier: float = math.inf
    """A misfit beyond this pulls no harder (Huber's loss)."""


class Fit:
    """The loss's gradient with respect to the voxels is written out by hand; autograd sees only the field."""

    def __init__(self, start: Tensor, evidence: Sequence[Evidence], remainder: Remainder, schedule: Schedule) -> None:
        self.evidence = list(evidence)
        self._start, self._remainder, self._schedule = start, remainder, schedule
        self._smoothness = Smoothness(start)
        self._adam = Adam(remainder)
        self._shields = [
            (item.view, _SHIELD * item.slack**0.5) for item in evidence if isinstance(item.view, ParallelView)
        ]

    @torch.enable_grad()
    def step(self, number: int) -> None:
        rendered = self._remainder.render()
        volume = self._volume(rendered.detach())
        if number % _STEPS_AN_EDGE_UPDATE == 0:
            self._smoothness.follow(volume)
        gradient = torch.zeros_like(volume)
        for item in self.evidence:
            pull = item.view.misfit(volume).clamp_(-item.outlier, item.outlier).mul_(item.view.trust)
            gradient.sub_(item.view.transpose(pull), alpha=item.view.voxels_a_sample / item.slack)
        self._smoothness.add_gradient(volume, gradient)
        rendered.backward(self._shielded(gradient, self._shields[::-1]))
        self._adam.step(min(1.0, (1 - number / self._schedule.steps) / (1 - _FULL_RATE_SHARE)))

    @torch.no_grad()
    def volume(self) -> Tensor:
        return self._volume(self._remainder.render())

    def _volume(self, rendered: Tensor) -> Tensor:
        return torch.add(self._start, self._shielded(rendered, self._shields), alpha=self._schedule.gain)

    @staticmethod
    def _shielded(change: Tensor, shields: Sequence[tuple[ParallelView, float]]) -> Tensor:
        """Shrink the part of a change that the scans can see.

        The loss is hundreds of times stiffer there than in the detail that they miss. Evening that out leaves its
        minimum where it is, and reaches it in tens of steps instead of hundreds.
        """
        for view, kept in shields:
            if kept < 1:
                change = torch.sub(change, view.visible(change), alpha=1 - kept)
        return change
