"""The INR method: fit a two-factor field to one scan, or to several at once."""

from __future__ import annotations

from functools import partial

import torch

from ..job import Job, Outcome
from ..progress import Progress
from .paper import fit_points
from .remainder import FieldRemainder
from .single import fit_scan
from .stack import Stack


def enlarge(job: Job, progress: Progress) -> Outcome:
    without = job.request.inr_without
    if job.request.inr_preset == "paper":
        # Scattered look-ups need `grid_sample`, whose 3D gradient Apple's GPUs lack.
        device = torch.device("cpu") if job.device.type == "mps" else job.device
        stacks = [Stack.of(scan, job.target) for scan in job.scans]
        return Outcome(fit_points(stacks, job.target, without, device, progress))
    return Outcome(fit_scan(job, partial(FieldRemainder, without=without), progress))
