"""The INR method: fit a two-factor field to the scans."""

from __future__ import annotations

import torch

from ..acquisition import along_axes
from ..job import Job, Outcome
from ..progress import Progress
from ..resample import restoration_matrices
from .field import GRID_RATE, MLP_RATE, remainder_field


def enlarge(job: Job, progress: Progress) -> Outcome:
    scan, steps = job.scans[0], 12
    start = torch.tensor(along_axes(restoration_matrices(scan.acquisition, job.target, scan.damping), scan.voxels))
    matrices, data = scan.acquisition.matrices(job.target), torch.tensor(scan.voxels)
    lattice = remainder_field(job.target.shape, job.request.inr_without)
    depth, height, width = start.shape
    for step in range(steps):
        progress(step / steps, "Fitting")
        volume = start + 0.1 * lattice.render()[:depth, :height, :width]
        slopes = sum((volume.diff(dim=axis) ** 2 + 1e-3).sqrt().sum() for axis in range(3))
        lattice.field.zero_grad()
        ((along_axes(matrices, volume) - data).square().sum() + 1e-3 * slopes).backward()
        with torch.no_grad():
            for rate, group in ((GRID_RATE, lattice.field.grids()), (MLP_RATE, lattice.field.mlp())):
                for parameter in group:
                    parameter -= rate * (1 - step / steps) * parameter.grad / (parameter.grad.abs() + 1e-4)
    return Outcome(volume.detach().numpy())
