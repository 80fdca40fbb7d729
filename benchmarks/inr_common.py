"""What the INR and fusion benchmarks share: anatomy, simulated scans and a clock."""

import time
from pathlib import Path

import numpy as np
import torch

from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume

TRAINING_VOLUMES = Path(__file__).resolve().parents[2] / "shared/volumes/train"
HEAD = TRAINING_VOLUMES / "mr_t1_uih.nii.gz"


def anatomy(path, edge):
    """A cube from a real volume, beside its centre and with its voxels taken as 1 mm; a phantom if it is missing."""
    if not path.exists():
        print(f"{path} is missing, so a generated phantom stands in")
        return make_phantom((edge,) * 3)
    voxels = np.asarray(read_volume(path).voxels, np.float32)
    starts = (np.multiply(voxels.shape, (0.55, 0.45, 0.33)) - edge / 2).clip(0, np.subtract(voxels.shape, edge)).clip(0)
    cube = voxels[as_box(starts, starts + edge)]
    return Volume(cube, Grid.axis_aligned(cube.shape), path.name)


def scan_of(fine, ratios):
    """Through a Gaussian profile as wide as the spacing."""
    grid = fine.grid.with_spacing(fine.grid.spacing * ratios)
    return Volume(Acquisition.named(grid, "gaussian").forward(fine.voxels, fine.grid), grid, fine.name)


def gain(voxels, scan, fine):
    """In dB, over cubic B-spline interpolation of `scan`."""
    spline = resample(scan.voxels, scan.grid, fine.grid)
    return 10 * np.log10(np.mean((spline - fine.voxels) ** 2) / np.mean((voxels - fine.voxels) ** 2))


def timed(work, *arguments):
    """The result and the seconds. On one thread that is processor time, which other programs do not disturb."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    started = clock()
    result = work(*arguments)
    return result, clock() - started
