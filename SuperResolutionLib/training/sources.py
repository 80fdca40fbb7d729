"""Which generator of examples suits a network, and what it draws on."""

from __future__ import annotations

from dataclasses import replace

import torch

from ..errors import SuperResolutionError
from ..networks.metadata import AnyConfig
from ..networks.mtvnet.unrolled.config import UnrolledConfig
from .cache import Entry
from .cube_examples import CubeExamples
from .examples import Batch
from .problem_examples import ProblemExamples, Source
from .random_scans import RandomScans
from .real_pairs import RealPairs
from .recipe import Recipe
from .simulation import Simulation

_VALIDATION_EXAMPLES = 64
_CPU_VALIDATION_VOXELS = 2**21
"""A CPU takes seconds for each example of the paper's networks, so there it gets only this many fine voxels."""
_VALIDATION_SEED = 2**31  # no recipe's

Examples = CubeExamples | ProblemExamples
"""Their `batch` gives some examples of a step. Each depends on the seed, the step and its index alone."""


def make_examples(entries: list[Entry], config: AnyConfig, recipe: Recipe, device: torch.device, seed: int) -> Examples:
    paired = entries[0].coarse is not None
    if (recipe.synthetic_share or recipe.head_share) and (paired or not config.any_ratio):
        raise SuperResolutionError("generated phantoms serve the compact network only, and not together with pairs")
    if not isinstance(config, UnrolledConfig):
        return CubeExamples(entries, config, recipe.profile, seed, device)
    source: Source
    if paired:
        source = RealPairs(entries, recipe.profile, recipe.patch, device)
    else:
        simulation = Simulation(recipe.scale, recipe.profile, recipe.synthetic_share, recipe.head_share)
        source = RandomScans(entries, simulation, recipe.patch, seed, device)
    return ProblemExamples(source, recipe.patch, seed, device)


def validation_batches(entries: list[Entry], config: AnyConfig, recipe: Recipe, device: torch.device) -> list[Batch]:
    """The same real examples for every seed, in batches no larger than those that training holds at once."""
    examples = make_examples(
        entries, config, replace(recipe, synthetic_share=0.0, head_share=0.0), device, _VALIDATION_SEED
    )
    total = _VALIDATION_EXAMPLES
    if device.type == "cpu":
        edge = recipe.patch if isinstance(config, UnrolledConfig) else config.core * config.scale
        total = min(total, max(_CPU_VALIDATION_VOXELS // edge**3, 4))
    size = max(1, min(recipe.batch_size // recipe.accumulate, 4))
    return [examples.batch(step, range(size), size) for step in range(-(-total // size))]
