"""What each part of the built-in network is worth, and each method's share of this machine's matrix rate.

    python benchmarks/compact.py ablate FOLDER_OF_FINE_VOLUMES
    python benchmarks/compact.py overlap FOLDER_OF_FINE_VOLUMES  # in volumes of 120 voxels or less, both tile alike
    python benchmarks/compact.py rate

A part is switched off in the trained network, which is not trained again: that shows the part to be in use, and
overstates what a network trained without it would lose.
"""

import argparse
import time
from contextlib import nullcontext
from math import prod
from unittest.mock import patch

import numpy as np
import torch
from common import thick_heads
from mtvnet import peak_rate
from torch.utils.flop_counter import FlopCounterMode

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.evaluation.degradation import Degradation
from SuperResolutionLib.networks.mtvnet import any_ratio, svhat
from SuperResolutionLib.networks.mtvnet.engine import Savings
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.device import fast_dtype
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume

SCANNERS = (Degradation(scale=(1, 1, 4)), Degradation(scale=(2,), profile="box"))


# torch's counter does not know the operators that go straight to oneDNN.
ONEDNN_FLOP = {
    torch.ops.aten.mkldnn_convolution: lambda _, weight, *rest, out_shape: 2 * prod(out_shape) * prod(weight[1:]),
    torch.ops.mkldnn._linear_pointwise: lambda _, weight, *rest, out_shape: 2 * prod(out_shape) * weight[1],
}


def silenced(module):
    forward = module.forward
    return patch.object(module, "forward", lambda *arguments: 0 * forward(*arguments))


ABLATIONS = {
    "everything": nullcontext,
    "no context level": lambda: silenced(any_ratio.ContextEmbedding),
    "no carrier tokens": lambda: silenced(svhat.CarrierBranch),
    "no transformer": lambda: silenced(any_ratio.TokenLevels),
    "no pull to the scan": lambda: patch.object(any_ratio, "pulled_to_scan", lambda detail, *rest: detail),
    "no network": lambda: patch.object(any_ratio, "pulled_to_scan", lambda detail, *rest: 0 * detail),
}
OVERLAPS = {
    "overlap of 8": lambda: patch.object(Savings, "default", lambda config: Savings(small_overlap=False)),
    "overlap of 4": nullcontext,
}


def compare(variants, folder):
    """Each variant against the first."""
    gains = {name: [] for name in variants}
    for path in io.find_volumes(folder):
        for scanner in SCANNERS:
            fine = scanner.restorable_part(io.read_volume(path))
            fine = Volume(fine.voxels.astype(np.float32), fine.grid)
            scan = scanner.scan(fine)
            spline_error = np.mean((resample(scan.voxels, scan.grid, fine.grid) - fine.voxels) ** 2)
            for name, ablation in variants.items():
                with ablation():
                    result = pipeline.enlarge([scan], Request("mtvnet", spacing=fine.grid.spacing_ijk)).volume.voxels
                gains[name].append(10 * np.log10(spline_error / np.mean((result - fine.voxels) ** 2)))
    for name, row in gains.items():
        lost = np.subtract(next(iter(gains.values())), row)
        print(
            f"{name:22}{np.mean(row):+7.3f} dB over B-spline; "
            f"lower on {sum(lost > 0)} of {len(row)} scans, by at most {lost.max():.3f}"
        )


def rate():
    cpu = torch.device("cpu")
    scan = thick_heads((160, 224, 192), 4)
    for name, request, dtype in (
        ("MTVNet", Request("mtvnet"), fast_dtype(cpu)),
        ("MTVNet --exact", Request("mtvnet", exact=True), torch.float32),
        ("INR", Request(method="inr"), torch.float32),
    ):
        with FlopCounterMode(display=False, custom_mapping=ONEDNN_FLOP) as counter:
            pipeline.enlarge([scan], request)
        started = time.perf_counter()
        voxel_count = pipeline.enlarge([scan], request).volume.grid.voxel_count
        seconds, flop, peak = time.perf_counter() - started, counter.get_total_flops(), peak_rate(cpu, dtype)
        print(
            f"{name:15}{voxel_count / seconds / 1e6:5.2f} M voxels/s, {flop / voxel_count / 1e3:4.0f} kFLOP a voxel, "
            f"{flop / seconds / peak:.0%} of {peak / 1e9:.0f} GFLOP/s in {dtype}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=("ablate", "overlap", "rate"))
    parser.add_argument("folder", nargs="?", default="../shared/volumes/test")
    arguments = parser.parse_args()
    if arguments.task == "rate":
        rate()
    else:
        compare(ABLATIONS if arguments.task == "ablate" else OVERLAPS, arguments.folder)
