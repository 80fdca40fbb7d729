"""The built-in network's share of this machine's matrix rate, beside the INR's.

python benchmarks/rate.py
"""

import time
from math import prod

import torch
from common import thick_heads
from mtvnet import peak_rate
from torch.utils.flop_counter import FlopCounterMode

from SuperResolutionLib import pipeline
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.device import fast_dtype

# torch's counter does not know the operators that go straight to oneDNN.
ONEDNN_FLOP = {
    torch.ops.aten.mkldnn_convolution: lambda _, weight, *rest, out_shape: 2 * prod(out_shape) * prod(weight[1:]),
    torch.ops.mkldnn._linear_pointwise: lambda _, weight, *rest, out_shape: 2 * prod(out_shape) * weight[1],
}


def rate():
    cpu, threads = torch.device("cpu"), torch.get_num_threads()
    scan = thick_heads((160, 224, 192), 4)
    for name, request, dtype in (
        ("MTVNet", Request("mtvnet"), fast_dtype(cpu)),
        ("MTVNet --exact", Request("mtvnet", exact=True), torch.float32),
        ("INR", Request(method="inr"), torch.float32),
    ):
        torch.set_num_threads(1)  # the counter sees its own thread only
        with FlopCounterMode(display=False, custom_mapping=ONEDNN_FLOP) as counter:
            pipeline.enlarge([scan], request)
        torch.set_num_threads(threads)
        started = time.perf_counter()
        voxel_count = pipeline.enlarge([scan], request).volume.grid.voxel_count
        seconds, flop, peak = time.perf_counter() - started, counter.get_total_flops(), peak_rate(cpu, dtype)
        print(
            f"{name:15}{voxel_count / seconds / 1e6:5.2f} M voxels/s, {flop / voxel_count / 1e3:4.0f} kFLOP a voxel, "
            f"{flop / seconds / peak:.0%} of {peak / 1e9:.0f} GFLOP/s in {dtype}"
        )


if __name__ == "__main__":
    rate()
