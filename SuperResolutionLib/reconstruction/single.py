"""The default fit of one scan."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import Tensor

from ..job import Job
from ..networks.inr.remainder import Remainder
from ..physics.operator import ParallelView, samples_within
from ..physics.stack import Stack
from ..runtime.progress import Progress
from ..volume.grid import Box
from .ringing import remove_ringing
from .solver import Evidence, Fit, Schedule
from .tiles import fit_in_tiles

SCHEDULE = Schedule(steps=24, gain=1.0)
_CONTEXT_SAMPLES = 2.5
_LEAST_SLACK = 3e-3
_SLACK_A_VARIANCE = 700.0


def slack_for(noise: float) -> float:
    """The weight of smoothness against a scan whose noise has this standard deviation."""
    return _LEAST_SLACK + _SLACK_A_VARIANCE * noise**2


def fit_scan(
    job: Job, make_remainder: Callable[[Tensor], Remainder], progress: Progress, schedule: Schedule = SCHEDULE
) -> np.ndarray:
    stack = Stack.of(job.scans[0], job.target)

    def fit_tile(box: Box, progress: Progress) -> np.ndarray:
        progress(0.0, "Fitting")
        tile = job.target.cropped(box)
        inside = samples_within(stack.grid, tile)
        view = ParallelView(stack, inside, tile, job.device)
        start = view.spread(view.samples)
        if view.voxels_a_sample < 1.001 or not np.ptp(stack.voxels[inside]):
            return start.cpu().numpy()  # nothing is enlarged, or there is nothing to see
        fit = Fit(start, [Evidence(view, slack_for(stack.noise))], make_remainder(start), schedule)
        for number in range(schedule.steps):
            progress(number / schedule.steps, "Fitting")
            fit.step(number)
        return fit.volume().cpu().numpy()

    context = _CONTEXT_SAMPLES * stack.grid.spacing / job.target.spacing
    voxels = fit_in_tiles(job.target.shape, context, fit_tile, progress)
    remove_ringing(voxels, job.target, job.scans[0])
    return voxels
