"""How much of a training step goes into preparing its examples.

    python benchmarks/training.py [DATA] [--quick] [--device cuda]

Without DATA it trains on generated phantoms. Preparation is timed alone, so on a GPU, where it overlaps the step, the
share is an upper bound.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import torch

from SuperResolutionLib import io
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.networks.weights import any_config_of
from SuperResolutionLib.reconstruction.device_choice import choose_device
from SuperResolutionLib.training.cache import Entry
from SuperResolutionLib.training.learner import Learner
from SuperResolutionLib.training.preparation import Sources, prepare_cache
from SuperResolutionLib.training.process_group import ProcessGroup
from SuperResolutionLib.training.recipe import Recipe
from SuperResolutionLib.training.sources import make_examples
from SuperResolutionLib.training.train import first_model

# The compact network's source makes each scanner once and uses it over many steps, so it needs this many steps to
# reach its steady state, and as many again to average over.
_SETTLING_STEPS = 128


def measure(entries: list[Entry], fields: dict, device: torch.device, quick: bool) -> tuple[float, float]:
    """Seconds a step: preparing the examples, and learning from them."""
    model = first_model(Recipe(**fields))
    config = any_config_of(model)
    recipe = Recipe.complete(fields, config)
    learner = Learner(model, recipe, ProcessGroup(device))
    examples = make_examples(entries, config, recipe, device, recipe.seed)

    def prepare(step: int) -> list:
        return [examples.batch(step, range(recipe.batch_size), recipe.batch_size)]

    def seconds_each(work, warm_up: int, count: int) -> float:
        for step in range(warm_up + count):
            if step == warm_up:
                began = now()
            work(step)
        return (now() - began) / count

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    steps = _SETTLING_STEPS if config.any_ratio else 4
    preparing = seconds_each(prepare, steps, steps // 2 if quick else steps)
    parts = prepare(0)
    repeats = 10 if config.any_ratio or device.type != "cpu" else 1
    return preparing, seconds_each(lambda _: learner.learn(parts, 1e-5), max(1, repeats // 3), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--quick", action="store_true", help="the compact network only")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device, _ = choose_device(arguments.device)
    cases: dict[str, dict] = {"compact, x2": {"scale": 2}, "compact, any ratio": {}}
    if not arguments.quick:
        # One example a step keeps the paper's networks within minutes on a CPU; both times grow with the batch.
        presets, batch_size = (["L1"], 1) if device.type == "cpu" else (["L1", "L2", "L3"], 4)
        cases |= {f"{name}, x2": {"preset": name, "scale": 2, "batch_size": batch_size} for name in presets}

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.data is None:
            for seed in range(2):
                io.write_volume(make_phantom((160, 192, 160), seed=seed), folder / "data" / f"{seed}.nii")
        entries = prepare_cache(Sources(arguments.data or folder / "data"), folder / "cache")
        print(f"{len(entries)} volumes, {device}, {torch.get_num_threads()} thread(s)")
        print(f"{'':20}{'examples, ms':>14}{'learning, ms':>14}{'share of a step':>17}")
        for name, fields in cases.items():
            preparing, learning = measure(entries, fields, device, arguments.quick)
            print(f"{name:20}{1e3 * preparing:14.1f}{1e3 * learning:14.1f}{preparing / (preparing + learning):17.1%}")


if __name__ == "__main__":
    main()
