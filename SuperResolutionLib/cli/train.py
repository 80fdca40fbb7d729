"""Train MTVNet on your own volumes.

Writes RUN/model.safetensors, which `superres run --weights` and the Slicer panel use.
"""

from __future__ import annotations

import argparse
import os
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..request import SHIPPED
from ..training.recipe import CHOICES, Recipe, overridden, read_recipe
from ..training.run_folder import RunFolder
from .console import progress_bar, say
from .options import add_device, spacing

_RECIPE_OPTIONS: dict[str, tuple[type, str]] = {
    "preset": (str, "the network: compact (the default) learns in minutes; L1, L2 and L3 are the paper's"),
    "weights": (str, f"fine-tune this weights file, or '{SHIPPED}', in place of a preset"),
    "scale": (float, "how many times to enlarge (default: any ratio for compact, 4 for the others)"),
    "profile": (str, "the blur of the simulated scans (default: drawn at random)"),
    "steps": (int, "how long to train"),
    "minutes": (float, "how long to train; the schedule is fitted into this time"),
    "batch_size": (int, "examples a step, over all processes"),
    "patch": (int, "the edge of compact's examples in voxels, four times the largest ratio to learn (default 32)"),
    "accumulate": (int, "work through each batch in this many parts, to save memory"),
    "learning_rate": (float, "the peak rate"),
    "schedule": (str, "how the rate falls"),
    "loss": (str, "absolute error; squared error relative to each example's difficulty; or to each neighbourhood's"),
    "optimiser": (str, "what updates the weights"),
    "clip": (float, "the largest gradient norm"),
    "precision": (str, "of the network's arithmetic (default: the fastest that the device has)"),
    "synthetic_share": (float, "the share of examples cut from generated phantoms, for compact"),
    "head_share": (float, "the share of single scans that are generated head CT in thick slices, for compact"),
    "held_out": (float, "the share of subjects kept for validation (default 0.1)"),
    "checkpoint_steps": (int, "validate and save this often (default: as often as is cheap)"),
    "seed": (int, "of the initial weights, the examples and the split"),
    "description": (str, "a sentence stored in the weights"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of fine volumes, or a cache")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help="the folder for this run")
    parser.add_argument("--resume", action="store_true", help="continue the run in RUN, or start it if there is none")
    add_device(parser.add_argument)

    data = parser.add_argument_group("data")
    data.add_argument("--coarse", type=Path, metavar="FOLDER", help="real coarse scans, named as their fine ones are")
    data.add_argument("--input-spacing", type=spacing, metavar="MM|I,J,K", help="for files that state none")
    data.add_argument("--cache", type=Path, metavar="FOLDER", help="where prepared volumes go (default: RUN/cache)")
    data.add_argument("--cache-gb", type=float, metavar="GB", help="crop the volumes so that the cache fits this size")
    data.add_argument("--prepare-only", action="store_true", help="make the cache and stop")

    recipe = parser.add_argument_group("recipe")
    recipe.add_argument(
        "--recipe", type=Path, metavar="FILE", help="a TOML file of the options below, which override it"
    )
    for name, (kind, summary) in _RECIPE_OPTIONS.items():
        metavar = None if name in CHOICES else "N" if kind is not str else "FILE" if name == "weights" else "TEXT"
        option = "--" + name.replace("_", "-")
        recipe.add_argument(option, type=kind, choices=CHOICES.get(name), metavar=metavar, help=summary)
    recipe.add_argument(
        "--gradient-checkpointing", action="store_true", default=None, help="recompute activations, to save memory"
    )


def run(arguments: argparse.Namespace) -> int:
    given = _recipe_fields(arguments)
    folder = RunFolder(arguments.output)
    recipe = Recipe(**given)
    if arguments.cache_gb is not None and not 0 < arguments.cache_gb < 1e9:
        raise SuperResolutionError(f"--cache-gb must be a positive number, not {arguments.cache_gb:g}")

    from ..training.preparation import Sources, prepare_cache
    from ..training.same_data import check_same_data

    max_bytes = arguments.cache_gb and max(1, int(arguments.cache_gb * 1e9))
    sources = Sources(arguments.data, arguments.coarse, max_bytes, arguments.input_spacing)
    with progress_bar(shown=os.environ.get("RANK", "0") == "0") as bar:
        if arguments.prepare_only:
            cache = arguments.cache or folder.cache
            check = partial(check_same_data, folder, cache) if cache == folder.cache else lambda entries: None
            say(f"Prepared {len(prepare_cache(sources, cache, recipe.scale, bar, check))} volume(s) in {cache}")
            return 0

        from ..training.train import train

        where = {"resume": arguments.resume, "cache": arguments.cache, "device": arguments.device}
        train(sources, folder.path, given, **where, preparing=bar, progress=bar, say=say)
    return 0


def _recipe_fields(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {field.name: value for field in fields(Recipe) if (value := getattr(arguments, field.name)) is not None}
    if options.get("weights", SHIPPED) != SHIPPED:
        options["weights"] = str(Path(options["weights"]).resolve())
    return overridden(read_recipe(arguments.recipe) if arguments.recipe else {}, options)
