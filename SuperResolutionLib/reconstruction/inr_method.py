"""The INR method: fit a two-factor field to one scan, or to several at once."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch

from ..calibration.calibrate import calibrate
from ..calibration.region import Region
from ..job import Job, Outcome
from ..networks.inr.paper import fit_points
from ..networks.inr.remainder import FieldRemainder
from ..physics.stack import Stack
from ..runtime.progress import Progress, part_of
from .fusion import Fusion
from .single import fit_scan

_CALIBRATION_SHARE = 0.1


def enlarge(job: Job, progress: Progress) -> Outcome:
    make_remainder = partial(FieldRemainder, without=job.request.inr_without)
    is_paper = job.request.inr_preset == "paper"
    if len(job.scans) == 1:
        if is_paper:
            return Outcome(_paper_fit(job, [Stack.of(job.scans[0], job.target)], progress))
        return Outcome(fit_scan(job, make_remainder, progress))

    region = Region(job)
    calibration = calibrate(job, region, part_of(progress, 0, _CALIBRATION_SHARE))
    progress = part_of(progress, _CALIBRATION_SHARE, 1)
    if is_paper:
        return Outcome(_paper_fit(job, calibration.stacks, progress), calibration.notes)
    fusion = Fusion(job, calibration, region, make_remainder)
    return Outcome(fusion.fit(progress), calibration.notes, fusion.reports())


def _paper_fit(job: Job, stacks: list[Stack], progress: Progress) -> np.ndarray:
    # Scattered look-ups need `grid_sample`, whose 3D gradient Apple's GPUs lack.
    device = torch.device("cpu") if job.device.type == "mps" else job.device
    return fit_points(stacks, job.target, job.request.inr_without, device, progress)
