"""The two-factor field, its ablations, plain voxels and the paper's recipe, on one scan enlarged twice on every axis.

    python benchmarks/inr.py [--edge 96] [--volume FILE]

The recipe has its grid sizes, batches of 1000, 50 epochs and torch's fused Adam.
"""

import argparse
from pathlib import Path

import torch
from inr_common import HEAD, anatomy, gain, scan_of, timed

from SuperResolutionLib import pipeline
from SuperResolutionLib.request import INR_PARTS, Request

VARIANTS = {
    "plain voxels": {},
    "the field": {"method": "inr"},
    **{f"without {part}": {"inr_without": part} for part in INR_PARTS},
    "paper's recipe": {"inr_preset": "paper"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edge", type=int, default=96, help="of the output, in voxels")
    parser.add_argument("--volume", type=Path, default=HEAD)
    arguments = parser.parse_args()

    fine = anatomy(arguments.volume, arguments.edge)
    scan = scan_of(fine, 2)
    torch.optim.AdamW([torch.zeros(1)])  # its first use imports much of torch, which is no part of the recipe
    pipeline.enlarge([scan], Request(method="inr"))
    print(f"{fine.name}, {scan.grid.shape} to {fine.grid.shape}, {torch.get_num_threads()} thread(s)")
    for name, options in VARIANTS.items():
        result, seconds = timed(pipeline.enlarge, [scan], Request(profile="gaussian", device="cpu", **options))
        print(f"{name:22}{gain(result.volume.voxels, scan, fine):+7.2f} dB over B-spline{seconds:9.2f} s", flush=True)


if __name__ == "__main__":
    main()
