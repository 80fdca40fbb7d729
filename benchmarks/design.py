"""What each part of the built-in network is worth: variants trained for equal times, and scored on other subjects.

    python benchmarks/design.py CACHE [--seconds 45] [--only NAME,NAME]

CACHE comes from `superres train --prepare-only`. It takes a GPU. Each figure is the mean gain over B-spline, in dB.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from SuperResolutionLib.networks.loading import build_model
from SuperResolutionLib.networks.mtvnet.unrolled.config import UnrolledConfig
from SuperResolutionLib.request import SHIPPED_WEIGHTS
from SuperResolutionLib.training.cache import open_cache
from SuperResolutionLib.training.learner import Learner
from SuperResolutionLib.training.process_group import ProcessGroup
from SuperResolutionLib.training.recipe import Recipe, read_recipe
from SuperResolutionLib.training.sources import make_examples
from SuperResolutionLib.training.update import learning_rate

VARIANTS = {
    "built-in": UnrolledConfig(),
    "convolutions only": UnrolledConfig(width=0),
    "no carriers": UnrolledConfig(carriers=False),
    "no context level": UnrolledConfig(context_level=False),
    "finest cells only": UnrolledConfig(stages=((4,), (4,)), width=0),
    "one stage": UnrolledConfig(stages=((3, 2, 4, 3, 3),)),
}
VALIDATION_BATCHES = 72
UNTIMED_STEPS = (0, 1, 2, 5, 11, 17)
"""Three of each kind of batch, after which both graphs are recorded."""


def trained(config, recipe, examples, seconds, device):
    torch.manual_seed(0)
    learner, size = Learner(build_model(config), recipe, ProcessGroup(device)), recipe.batch_size
    for step in UNTIMED_STEPS:
        learner.learn([examples.batch(step, range(size), size)], 0.0).item()
    step, batch, started = 0, examples.batch(0, range(size), size), time.perf_counter()
    while (done := (time.perf_counter() - started) / seconds) < 1:
        loss = learner.learn([batch], learning_rate(recipe.schedule, recipe.learning_rate, done))
        batch = examples.batch(step := step + 1, range(size), size)
        loss.item()
    return learner, step


@torch.no_grad()
def gains(learner, batches):
    """By kind of scan."""
    errors = torch.cat(
        [(b.through(learner.model, learner.dtype) - b.truth).square().mean((1, 2, 3, 4)) for b in batches]
    )
    gain = 10 * ((torch.cat([b.spline_error for b in batches]) + 1e-6) / (errors + 1e-6)).log10().cpu().numpy()
    described = torch.cat([b.conditions["description"] for b in batches]).cpu().numpy()
    (largest, second), one = np.exp(described[:, :2].T), described[:, -1] == 0
    kinds = one, one & (second < 1.1) & (largest < 6.5), one & (second < 1.1) & (largest >= 6.5), one & (second >= 1.1)
    return [gain[kind].mean() for kind in (*kinds, ~one)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--seconds", type=float, default=45)
    parser.add_argument("--only", default=",".join(VARIANTS))
    parser.add_argument("--held-out", default="uih,rider,feet,ms26,cement", help="parts of the subjects' names")
    parser.add_argument("--device", type=torch.device, default="cuda")
    arguments = parser.parse_args()
    entries, device, config = open_cache(arguments.cache), arguments.device, UnrolledConfig()
    held_out = [entry for entry in entries if any(part in entry.subject for part in arguments.held_out.split(","))]
    recipe = Recipe.complete(read_recipe(SHIPPED_WEIGHTS.with_suffix(".toml")), config)
    examples = make_examples([entry for entry in entries if entry not in held_out], config, recipe, device, 0)
    exam = make_examples(held_out, config, replace(recipe, synthetic_share=0.0), device, 1)
    batches = [exam.batch(step, range(8), 8) for step in range(VALIDATION_BATCHES)]
    print(f"{'':20}{'steps':>7}{'one scan':>10}{'slices':>8}{'far apart':>11}{'all axes':>10}{'merged':>8}")
    for name in arguments.only.split(","):
        learner, steps = trained(VARIANTS[name], recipe, examples, arguments.seconds, device)
        print(
            "{:20}{:7}{:10.3f}{:8.3f}{:11.3f}{:10.3f}{:8.3f}".format(name, steps, *gains(learner, batches)), flush=True
        )


if __name__ == "__main__":
    main()
