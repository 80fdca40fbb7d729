"""What each part of the default INR fit is worth, as a Markdown table of dB over B-spline interpolation.

python benchmarks/inr_ablation.py [--edge 64] [VOLUME ...]
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from inr_common import TRAINING_VOLUMES, anatomy, gain, job_for, scan_of
from SuperResolutionLib.networks.inr.remainder import FieldRemainder
from SuperResolutionLib.reconstruction.single import SCHEDULE, fit_scan

from SuperResolutionLib.request import INR_PARTS
from SuperResolutionLib.runtime.progress import silent

NAMES = ("mr_t1_uih", "mr_t1_child_fnndsc", "ct_chest_lidc0314", "uct_bone_qim")
CASES = {"x2, all axes": (2, 2, 2), "x4, one axis": (4, 1, 1), "x4, all axes": (4, 4, 4)}


class VoxelRemainder:
    """A free value for each voxel, in place of the field."""

    def __init__(self, like):
        self._voxels = torch.nn.Parameter(torch.zeros_like(like))

    def render(self):
        return self._voxels

    def grids(self):
        return [self._voxels]

    def mlp(self):
        return []


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("volumes", nargs="*", type=Path, default=[TRAINING_VOLUMES / f"{n}.nii.gz" for n in NAMES])
    parser.add_argument("--edge", type=int, default=64, help="of the output, in voxels")
    arguments = parser.parse_args()

    variants = {
        "The start alone": (FieldRemainder, replace(SCHEDULE, steps=0)),
        "Complete field": (FieldRemainder, SCHEDULE),
        **{f"Without {part}": (partial(FieldRemainder, without=[part]), SCHEDULE) for part in INR_PARTS},
        "Plain voxel grid, same loss": (VoxelRemainder, SCHEDULE),
    }
    volumes = [anatomy(path, arguments.edge) for path in arguments.volumes]

    def score(fine, ratios, make_remainder, schedule):
        scan = scan_of(fine, ratios)
        job = job_for(scan, fine.grid)
        return gain(job.scans[0].intensity.restore(fit_scan(job, make_remainder, silent, schedule), "f4"), scan, fine)

    print(f"| Variant | {' | '.join(CASES)} |\n|---|{'---|' * len(CASES)}")
    for name, variant in variants.items():
        means = (np.mean([score(fine, ratios, *variant) for fine in volumes]) for ratios in CASES.values())
        print(f"| {name} | {' | '.join(f'{mean:+.2f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()
