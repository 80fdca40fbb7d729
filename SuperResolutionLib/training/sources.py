"""Which source of examples suits a network and a data set."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

import torch

from ..errors import SuperResolutionError
from ..networks.mtvnet.unrolled.config import UnrolledConfig
from ..networks.weights import AnyConfig
from .cache import Entry
from .examples import Batch
from .recipe import Recipe
from .simulation import Simulation

_VALIDATION_EXAMPLES = 64
_CPU_VALIDATION_VOXELS = 2**21
"""A CPU takes seconds for each example of the paper's networks, so there it gets only this many fine voxels."""
_VALIDATION_SEED = 2**31  # no recipe's


class Examples(Protocol):
    def batch(self, step: int, indices: range, batch_size: int) -> Batch:
        """Some examples of a step's batch. Each depends on the seed, the step and its index alone."""


def make_examples(entries: list[Entry], config: AnyConfig, recipe: Recipe, device: torch.device, seed: int) -> Examples:
    paired = entries[0].coarse is not None
    if recipe.synthetic_share and (paired or not config.any_ratio):
        raise SuperResolutionError("generated phantoms serve the compact network only, and not together with pairs")
    simulation = Simulation(recipe.scale, recipe.profile, recipe.synthetic_share)
    if isinstance(config, UnrolledConfig):
        if paired:
            from .paired_problems import PairedProblems

            return PairedProblems(entries, recipe.profile, recipe.patch, seed, device)
        from .simulated_problems import SimulatedProblems

        return SimulatedProblems(entries, simulation, recipe.patch, seed, device)
    if paired:
        from .paired_examples import PairedExamples

        return PairedExamples(entries, config, recipe.profile, seed, device)
    if config.any_ratio:
        from .any_ratio_examples import AnyRatioExamples

        return AnyRatioExamples([entry.fine for entry in entries], config, simulation, seed, device)
    from .fixed_scale_examples import FixedScaleExamples

    return FixedScaleExamples(entries, config, recipe.profile, seed, device)


def validation_batches(entries: list[Entry], config: AnyConfig, recipe: Recipe, device: torch.device) -> list[Batch]:
    """The same real examples for every seed, in batches no larger than those that training holds at once."""
    examples = make_examples(entries, config, replace(recipe, synthetic_share=0.0), device, _VALIDATION_SEED)
    total = _VALIDATION_EXAMPLES
    if device.type == "cpu":
        edge = recipe.patch if isinstance(config, UnrolledConfig) else config.core * config.scale
        total = min(total, max(_CPU_VALIDATION_VOXELS // edge**3, 4))
    size = max(1, min(recipe.batch_size // recipe.accumulate, 4))
    return [examples.batch(step, range(size), size) for step in range(-(-total // size))]
