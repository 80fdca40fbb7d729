"""The fit of one field to several calibrated stacks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..calibration.calibrate import Calibration
from ..calibration.region import Region
from ..job import Job, StackReport
from ..networks.inr.remainder import Remainder
from ..physics.oblique import ObliqueView
from ..physics.operator import ParallelView, View, as_tensor, samples_within, share_inside
from ..physics.stack import Stack
from ..runtime.progress import Progress
from ..volume.grid import Box, Grid
from .single import slack_for
from .solver import Evidence, Fit, Schedule
from .tiles import fit_in_tiles

SCHEDULE = Schedule(steps=24, gain=0.9)
_OBLIQUE_SLACK = 0.3
"""An oblique stack is resampled, and a fit cannot shield it cheaply; both call for a looser hold."""
_SLACK_A_DISAGREEMENT = 1500.0
_MOST_DISAGREEMENT_SLACK = 0.5
"""Stacks that disagree average each other out, so beyond this more smoothing only loses detail."""
_CONTEXT_SLICES = 1.5
_FADE_VOXELS = 6
_CONFLICT_TIMES = 4.0
_CONFLICT_LEAST = 0.08
"""A stack conflicts with the first where it differs this many times more than usual, and by at least this."""
_SWEEPS = 2
_WORTHWHILE_MOVE = 0.03
"""Of an output voxel."""


class Fusion:
    def __init__(
        self, job: Job, calibration: Calibration, region: Region, make_remainder: Callable[[Tensor], Remainder]
    ) -> None:
        self._job, self._region, self._make_remainder = job, region, make_remainder
        self._stacks = [calibration.stacks[0], *(_faded(stack, job.target) for stack in calibration.stacks[1:])]
        self._disagreement = calibration.disagreement
        self._pose_information = np.zeros((len(self._stacks), 6, 6))
        self._squared_misfits = np.zeros(len(self._stacks))
        self._sample_counts = np.zeros(len(self._stacks))

    def fit(self, progress: Progress) -> np.ndarray:
        target = self._job.target
        steps = np.hstack([stack.grid.index_map_to(target)[:3, :3] for stack in self._stacks])
        return fit_in_tiles(target.shape, _CONTEXT_SLICES * np.abs(steps).max(axis=1), self._fit_tile, progress)

    def reports(self) -> list[StackReport]:
        misfits = np.sqrt(self._squared_misfits / self._sample_counts.clip(1))
        return [
            StackReport(stack.name, float(misfit) / stack.gain, *self._region.size_of(stack.motion))
            for stack, misfit in zip(self._stacks, misfits, strict=True)
        ]

    def _fit_tile(self, box: Box, progress: Progress) -> np.ndarray:
        tile = self._job.target.cropped(box)
        views: dict[int, View] = {}
        for index, stack in enumerate(self._stacks):
            progress(0.15 * index / len(self._stacks), "Merging")
            if stack.grid.box_around(tile.corners_lps()) is not None:
                views[index] = self._view(index, tile, views.get(0))
        start = _first_estimate(list(views.values()))
        fit = Fit(start, [self._evidence(*item) for item in views.items()], self._make_remainder(start), SCHEDULE)
        for number in range(SCHEDULE.steps):
            progress(0.15 + 0.85 * number / SCHEDULE.steps, "Merging")
            if number == SCHEDULE.steps // 2 and any(isinstance(view, ObliqueView) for view in views.values()):
                self._refine_motions(views, fit.volume(), tile)
                fit.evidence = [self._evidence(*item) for item in views.items()]
            fit.step(number)
        volume = fit.volume()
        for index, view in views.items():
            used = view.trust > 0
            self._squared_misfits[index] += float((view.misfit(volume) * used).square().sum())
            self._sample_counts[index] += int(used.sum())
        return volume.cpu().numpy()

    def _view(self, index: int, tile: Grid, first: View | None) -> View:
        stack, device = self._stacks[index], self._job.device
        view: View
        if stack.grid.is_parallel_to(tile):
            view = ParallelView(stack, samples_within(stack.grid, tile), tile, device)
            if first is not None:
                view.trust *= as_tensor(share_inside(view.positions(), stack, tile), device)
        else:
            view = ObliqueView(stack, tile, device)
        if first is not None:
            view.trust *= _concord(view, first, self._outlier(index))
        return view

    def _outlier(self, index: int) -> float:
        return max(_CONFLICT_TIMES * self._disagreement[index], _CONFLICT_LEAST)

    def _evidence(self, index: int, view: View) -> Evidence:
        slack = slack_for(self._stacks[index].noise) + _OBLIQUE_SLACK * isinstance(view, ObliqueView)
        slack += min(_SLACK_A_DISAGREEMENT * self._disagreement[index] ** 2, _MOST_DISAGREEMENT_SLACK)
        return Evidence(view, slack, self._outlier(index))

    def _refine_motions(self, views: dict[int, View], volume: Tensor, tile: Grid) -> None:
        """A Gauss-Newton step on each moved stack's misfit. What earlier tiles found out damps it."""
        if min(tile.shape) < 2:
            return
        slopes = torch.gradient(volume)
        for index, view in views.items():
            if not isinstance(view, ObliqueView):
                continue
            columns = [*map(view.observe, slopes), view.misfit(volume), view.trust]
            table = torch.stack(columns, dim=-1)[::2, ::2].reshape(-1, len(columns)).cpu().numpy()
            points = tile.to_lps(view.positions()[::2, ::2].reshape(-1, 3))
            moving = self._region.motion_slopes(points, table[:, :3] @ np.linalg.inv(tile.index_to_lps[:3, :3]))
            weighted = moving.T * (table[:, 4] * self._region.contains(points))
            information = self._pose_information[index]
            information += weighted @ moving
            # The constant keeps a tile of empty air, which says nothing, from moving anything.
            damping = 0.01 * np.trace(information) + 0.1 / tile.spacing.min() ** 2
            step = np.linalg.solve(information + damping * np.eye(6), weighted @ table[:, 3])
            if np.linalg.norm(step) > _WORTHWHILE_MOVE * tile.spacing.min():
                stack = self._stacks[index]
                self._stacks[index] = replace(stack, motion=self._region.motion(step) @ stack.motion)
                views[index] = self._view(index, tile, views[0])


def _first_estimate(views: list[View]) -> Tensor:
    """Each stack in turn puts in what it sees, and the first has the last word."""
    volume = views[0].spread(views[0].samples)
    for view in views[::-1] * _SWEEPS:
        volume = volume + view.spread(view.misfit(volume) * view.trust)
    return volume.contiguous()


def _concord(view: View, first: View, limit: float) -> Tensor:
    """Weights that fall to 0 where no volume agrees with both views, as where a jaw moved; the first then prevails."""
    volume = first.spread(first.samples)
    volume = volume + view.spread(view.misfit(volume) * (view.trust > 0))
    volume = volume + first.spread(first.misfit(volume) * first.trust)
    conflict = (view.misfit(volume) * view.trust / limit).square()
    for _ in range(3):
        conflict = functional.max_pool1d(conflict, 3, 1, 1).permute(2, 0, 1)
    return 1 / (1 + conflict.clamp(max=30) ** 4)


def _faded(stack: Stack, target: Grid) -> Stack:
    """Trust falls off towards each face of the stack that lies within the output, so that no seam shows there."""
    ends = stack.grid.to_index(target.corners_lps())
    for axis, size in enumerate(stack.grid.shape):
        fade = _FADE_VOXELS * target.spacing.min() / stack.grid.spacing[axis]
        depth = np.arange(size) + 0.5
        for beyond, ramp in ((-0.5 - ends[:, axis].min(), depth), (ends[:, axis].max() - size + 0.5, depth[::-1])):
            if beyond > fade:
                stack = stack.with_trust(axis, np.minimum(ramp / fade, 1) ** 2)
    return stack
