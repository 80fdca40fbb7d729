"""The default INR fit against the paper's recipe, on one scan enlarged twice along every axis.

    python benchmarks/inr.py [--edge 96] [--volume FILE] [--head]

The recipe has its grid sizes, batches of 1000, 50 epochs and torch's fused Adam. --head also times a 1 mm head of
176 x 256 x 256 voxels from 4 mm slices.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from inr_common import HEAD, anatomy, gain, job_for, scan_of, timed
from SuperResolutionLib.networks.inr.remainder import FieldRemainder
from SuperResolutionLib.reconstruction.inr_method import enlarge
from SuperResolutionLib.reconstruction.single import SCHEDULE, fit_scan

from SuperResolutionLib import pipeline
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.progress import silent


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edge", type=int, default=96, help="of the output, in voxels")
    parser.add_argument("--volume", type=Path, default=HEAD)
    parser.add_argument("--head", action="store_true")
    arguments = parser.parse_args()

    fine = anatomy(arguments.volume, arguments.edge)
    scan = scan_of(fine, 2)
    job = job_for(scan, fine.grid)

    def measure(work):
        voxels, seconds = timed(work)
        return gain(job.scans[0].intensity.restore(voxels, "f4"), scan, fine), seconds

    torch.optim.AdamW([torch.zeros(1)])  # its first use imports much of torch, which is no part of the recipe
    enlarge(job, silent)
    ours = measure(lambda: enlarge(job, silent).voxels)
    paper = measure(lambda: enlarge(job_for(scan, fine.grid, inr_preset="paper"), silent).voxels)
    print(f"{fine.name}, {scan.grid.shape} to {fine.grid.shape}, {torch.get_num_threads()} thread(s)")
    for name, (decibels, seconds) in (("paper's recipe", paper), ("default fit", ours)):
        print(f"{name:16}{decibels:+7.2f} dB over B-spline{seconds:9.2f} s")
    print(f"the default fit is {paper[1] / ours[1]:.0f} times as fast")
    for steps in range(SCHEDULE.steps + 1):
        schedule = replace(SCHEDULE, steps=steps)
        decibels, seconds = measure(lambda schedule=schedule: fit_scan(job, FieldRemainder, silent, schedule))
        if decibels >= paper[0]:
            print(f"it passes the recipe's final quality after {steps} steps, {paper[1] / seconds:.0f} times as soon")
            break
    else:
        print("it never passes the recipe's final quality")
    if arguments.head:
        head = scan_of(make_phantom((176, 256, 256)), (4, 1, 1))
        print(
            f"a 1 mm head from 4 mm slices: {timed(pipeline.run, [head], Request(method='inr', device='cpu'))[1]:.1f} s"
        )


if __name__ == "__main__":
    main()
