"""MTVNet's fast form against the same network run the paper's way, on a tile and on a volume.

    python benchmarks/mtvnet.py [--device cpu|cuda] [--preset L3] [--scale 4] [--volume 88] [--quick]

The paper's way is unfused, one tile at a time, with an overlap of 8, in float32 on a CPU and half precision on a
card. Needs only torch, numpy, scipy and safetensors, and no installation. Exits with 1 if the outputs disagree.
"""

import argparse
import copy
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from SuperResolutionLib.networks.mtvnet.baseline import unfused
from SuperResolutionLib.networks.mtvnet.config import PRESETS, Config, preset
from SuperResolutionLib.networks.mtvnet.engine import Engine, Savings
from SuperResolutionLib.networks.mtvnet.fast.kernels import Convolution
from SuperResolutionLib.networks.mtvnet.network import MTVNet
from SuperResolutionLib.runtime.device import choose_device, fast_dtype
from SuperResolutionLib.runtime.graphs import PLAIN_CALLS
from SuperResolutionLib.runtime.products import linear
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.runtime.transfers import download
from SuperResolutionLib.volume.grid import whole_box
from SuperResolutionLib.volume.lattice import core_starts

TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.05, torch.bfloat16: 0.05}
"""Root mean square error, over the output's standard deviation."""


def seconds(work, device, repeats=1):
    """The median. On one CPU thread it is processor time, which other programs do not disturb."""
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    wait = {"cuda": torch.cuda.synchronize, "mps": torch.mps.synchronize}.get(device.type, lambda: None)
    times = []
    for _ in range(repeats):
        wait()
        start = clock()
        work()
        wait()
        times.append(clock() - start)
    return statistics.median(times)


def peak_rate(device, dtype):
    """FLOP/s of the better of a large product and a large convolution."""
    size, edge = (8192, 96) if device.type == "cuda" else (2048, 20)
    matrix = torch.randn(size, size, device=device).to(dtype)
    convolution = Convolution(torch.randn(256, 128, 3, 3, 3), None, padding=1).to(device, dtype)
    cube = torch.randn(1, edge, edge, edge, 128, device=device).to(dtype).permute(0, 4, 1, 2, 3)
    trials = {2 * size**3: lambda: linear(matrix, matrix), 2 * 256 * 128 * 27 * edge**3: lambda: convolution(cube)}
    return max(flop / seconds(work, device) for flop, work in trials.items() for _ in range(5))


def flop_count(network, cube):
    shapes_only = copy.deepcopy(network).to("meta").requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        shapes_only(cube.to("meta"))
    return counter.get_total_flops()


def time_baseline(model, cube, device, repeats):
    """Seconds a tile, and the float32 output that the fast form is held to."""
    plain = unfused(model).to(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        reference = plain(cube)
    with torch.autocast("cuda", fast_dtype(device), enabled=True) if device.type == "cuda" else torch.no_grad():
        return seconds(lambda: plain(cube), device, repeats), reference


def time_tiles(model, cube, device, half_precision, repeats):
    """Seconds a tile with the head included, an output, and the engine."""
    savings = Savings(half_precision, small_overlap=False, skip_flat=False)
    engine = Engine(model, cube[0, 0], device, savings)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        function = engine.tile_function(tile_count=1000)
        cubes = cube.expand(engine.batch, -1, -1, -1, -1)
        for _ in range(PLAIN_CALLS + 1 if device.type == "cuda" else 1):  # until the graph is recorded
            output = function(cubes)[-1:]
        return seconds(lambda: function(cubes), device, repeats) / engine.batch, output, engine


def time_volume(model, edge, device, savings):
    """Seconds from voxels in host memory to voxels in host memory, and the number of tiles."""
    volume = np.random.default_rng(0).random((edge,) * 3, np.float32)
    engine = Engine(model, volume, device, savings)
    result = np.empty([edge * model.config.scale] * 3, np.float32)

    def work():
        for box, piece in download(engine.pieces(whole_box(result.shape), silent)):
            result[box] = piece

    if device.type == "cuda":  # kernels are loaded and chosen on first use; the baseline was warmed too
        work()
    return seconds(work, device), len(engine.cubes.tiling.over(whole_box(result.shape)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--preset", default="L3", choices=PRESETS)
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--volume", type=int, default=88, help="edge in input voxels; 0 times tiles only")
    parser.add_argument("--float32", action="store_true", help="run the volume in float32")
    parser.add_argument("--quick", action="store_true", help="a small network, to see that the script works")
    arguments = parser.parse_args()

    device, _ = choose_device(arguments.device)
    config, edge = preset(arguments.preset, arguments.scale), arguments.volume
    if arguments.quick:
        config, edge = Config((32, 16), (4, 2), (8, 16), (1, 1), (4, 4), config.scale, 32, 16, 2, 4, 2, (8, 8)), 40
    torch.manual_seed(0)
    model = MTVNet(config).eval()
    cube = functional.interpolate(torch.rand(1, 1, 32, 32, 32), config.context, mode="trilinear").to(device)
    repeats = 20 if device.type == "cuda" else 2
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} thread(s)"
    print(f"{'small' if arguments.quick else arguments.preset} x{config.scale} on {device.type}, {name}")

    agreed = True
    with torch.inference_mode():
        baseline, reference = time_baseline(model, cube, device, repeats)
        print(f"tile, the paper's way: {baseline:.4g} s, {1 / baseline:.4g} tiles/s")
        for half_precision in {False, fast_dtype(device) != torch.float32}:
            tile, output, engine = time_tiles(model, cube, device, half_precision, repeats)
            error = float((output - reference).square().mean().sqrt() / reference.std())
            agreed &= error < TOLERANCES[engine.dtype]
            flop, peak = flop_count(engine.network, cube), peak_rate(device, engine.dtype)
            print(
                f"tile, fast, {engine.dtype}, batch {engine.batch}: {tile:.4g} s, {1 / tile:.4g} tiles/s, "
                f"{baseline / tile:.2f}x; error {error:.1e}; {flop / 1e9:.0f} GFLOP at "
                f"{flop / tile / peak:.0%} of the measured peak, {peak / 1e9:.0f} GFLOP/s"
            )
            del engine
        if edge:
            count = len(core_starts(edge, config.core, 8)) ** 3
            savings = Savings.default(config)
            savings = replace(savings, half_precision=not arguments.float32)
            fast, fast_count = time_volume(model, edge, device, savings)
            print(f"volume of {edge}^3, the paper's way: {count} tiles, so {count * baseline:.4g} s")
            dtype = torch.float32 if arguments.float32 else fast_dtype(device)
            print(f"volume, fast, {dtype}: {fast_count} tiles, {fast:.4g} s, {count * baseline / fast:.2f}x")
    print("outputs agree" if agreed else "OUTPUTS DISAGREE")
    return int(not agreed)


if __name__ == "__main__":
    sys.exit(main())
