"""What each of MTVNet's shortcuts costs in PSNR, with a small network of the paper's design trained on the spot.

    python benchmarks/mtvnet_savings.py VOLUMES [--scale 4] [--minutes 3] [--weights FILE]

Every fourth volume in the folder is held out for scoring. `--weights` keeps the trained network, or reuses it.
Minutes are processor time.
"""

import argparse
import math
import time
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch

from SuperResolutionLib.io import find_volumes, read_volume
from SuperResolutionLib.networks.loading import build_model, load_model
from SuperResolutionLib.networks.mtvnet.config import Config
from SuperResolutionLib.networks.mtvnet.engine import Engine, Savings
from SuperResolutionLib.networks.weights import save_weights
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume.grid import Grid, as_box, whole_box
from SuperResolutionLib.volume.intensity import IntensityScale
from SuperResolutionLib.volume.resample import resample

SMALL = Config((32, 16), (4, 2), (8, 16), (1, 1), (4, 4), 4, 32, 16, 2, 4, 2, (8, 8), position_width=64)
SCORED_EDGE = 40
"""At most, in coarse voxels."""


def pair(path, scale, background=0):
    """A coarse volume and the fine one that it was made from, after `background` coarse slices of nothing."""
    volume = read_volume(path)
    fine = IntensityScale.measure(volume).normalise(np.asarray(volume.voxels))
    fine = fine[whole_box(size - size % scale for size in fine.shape)]
    fine = np.pad(fine, [(background * scale, 0), (0, 0), (0, 0)])
    grid = Grid.axis_aligned(fine.shape)
    return Acquisition.named(grid.with_spacing(scale), "gaussian").forward(fine, grid), fine


def train(config, pairs, minutes):
    torch.manual_seed(0)
    random, model, start = np.random.default_rng(0), build_model(config), time.process_time()
    margin, core, scale = (config.context - config.core) // 2, config.core, config.scale
    pairs = [(np.pad(coarse, margin, "symmetric"), fine) for coarse, fine in pairs if min(coarse.shape) >= core]
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv3d):
            layer.to(memory_format=torch.channels_last_3d)
            layer.weight.data *= 7  # the paper's start is too faint for so short a run
    optimiser, steps = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), foreach=True), 0
    while (done := (time.process_time() - start) / (60 * minutes)) < 1:
        optimiser.param_groups[0]["lr"] = 2e-3 * min(20 * done, math.cos(done * math.pi / 2) ** 2)
        cubes, truths = [], []
        for coarse, fine in (pairs[number] for number in random.integers(len(pairs), size=2)):
            corner = random.integers(np.subtract(coarse.shape, config.context - 1))
            cubes.append(coarse[as_box(corner, corner + config.context)])
            truths.append(fine[as_box(scale * corner, scale * (corner + core))])
        loss = (model(torch.tensor(np.array(cubes))[:, None])[:, 0] - torch.tensor(np.array(truths))).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
        steps += 1
    print(f"trained for {steps} steps")
    return model.eval()


def enlarged(model, coarse, savings):
    result = np.empty(np.multiply(coarse.shape, model.config.scale), np.float32)
    with torch.inference_mode():
        for box, piece in Engine(model, coarse, torch.device("cpu"), savings).pieces(whole_box(result.shape), silent):
            result[box] = piece
    return result


def psnr(result, truth):
    return -10 * np.log10(np.mean(np.square(result - truth), dtype=np.float64) + 1e-20)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("volumes", type=Path)
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--weights", type=Path)
    arguments = parser.parse_args()

    paths, scale = find_volumes(arguments.volumes), arguments.scale
    held_out = paths[::4]
    if arguments.weights and arguments.weights.exists():
        model = load_model(arguments.weights)
    else:
        pairs = [pair(path, scale) for path in paths if path not in held_out]
        model = train(replace(SMALL, scale=scale), pairs, arguments.minutes)
        if arguments.weights:
            save_weights(model, arguments.weights)

    trials = {field.name: replace(Savings.none(), **{field.name: True}) for field in fields(Savings)}
    trials |= {"all": Savings(), "defaults": Savings.default(model.config)}
    print(f"{'dB':24}{'B-spline':>10}{'exact':>8}", *(f"{name:>14}" for name in trials))
    changes = []
    for path in held_out:
        background = SMALL.core + 4  # so that there are flat cores to skip, with anatomy in their context
        coarse, fine = pair(path, scale, background)
        coarse = coarse[whole_box([SCORED_EDGE + 12, SCORED_EDGE, SCORED_EDGE])]
        fine = fine[whole_box(np.multiply(coarse.shape, scale))]
        grid = Grid.axis_aligned(fine.shape)
        spline = psnr(resample(coarse, grid.with_spacing(scale), grid), fine)
        exact = psnr(enlarged(model, coarse, Savings.none()), fine)
        changes.append([psnr(enlarged(model, coarse, savings), fine) - exact for savings in trials.values()])
        print(f"{path.name[:23]:24}{spline:10.2f}{exact:8.2f}", *(f"{change:+14.3f}" for change in changes[-1]))
    for name, summary in (("mean", np.mean), ("worst", np.min)):
        print(f"{name:42}", *(f"{change:+14.3f}" for change in summary(changes, axis=0)))


if __name__ == "__main__":
    main()
