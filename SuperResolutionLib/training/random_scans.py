"""The usual source of the unrolled network's examples: augmented anatomy, and scanners drawn at random."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from ..volume.grid import Grid
from .anatomy import Anatomy, random_contrast
from .cache import Entry
from .heads import head_cube, head_scanner
from .problem_examples import Draw
from .scanners import MOST_STACKS, Scanner, one_stack, several_stacks
from .simulation import Simulation, log_uniform

# A scanner's matrices cost the host more than an example costs a card, so each serves many, spread over many steps.
_EXAMPLES_A_SCANNER = 20
_SCANNERS_IN_USE = 600
_STEPS_A_MERGE = 6


class RandomScans:
    def __init__(
        self, entries: Sequence[Entry], simulation: Simulation, edge: int, seed: int, device: torch.device
    ) -> None:
        self._simulation, self._tile, self._seed, self._device = simulation, Grid.axis_aligned([edge] * 3), seed, device
        self._anatomy = Anatomy(entries, simulation.synthetic_share, edge, seed, device)
        self._scanner = lru_cache(3 * _SCANNERS_IN_USE)(self._draw_scanner)
        self._head_scanner = lru_cache(3 * _SCANNERS_IN_USE)(self._draw_head_scanner)

    def __call__(self, step: int, number: int, rng: np.random.Generator) -> Draw:
        merged = self._simulation.scale is None and step % _STEPS_A_MERGE == _STEPS_A_MERGE - 1
        if self._simulation.head_share and not merged and rng.random() < self._simulation.head_share:
            scanner = self._head_scanner(int(number // _EXAMPLES_A_SCANNER + rng.integers(_SCANNERS_IN_USE)))
            noise = log_uniform(rng, 0.0005, 0.005) * (rng.random() < 0.5)
            return Draw(head_cube(rng, self._tile.shape[0], self._device), scanner, noise)
        sparseness = _STEPS_A_MERGE - 1 if merged else 1
        chosen = (number // _EXAMPLES_A_SCANNER + rng.integers(_SCANNERS_IN_USE)) // sparseness
        scanner = self._scanner(int(chosen), merged)
        cube, is_smooth = self._anatomy.cube(number, scanner.largest_ratio, rng)
        grain = log_uniform(rng, 0.001, 0.015) * (rng.random() < (0.6 if is_smooth else 0.1))
        noise = 0.0 if rng.random() < 0.55 else log_uniform(rng, 0.002, 0.03 if rng.random() < 0.93 else 0.15)
        misjudged_by = np.exp(rng.normal(0, 0.3))  # a job measures the noise on the whole scan, not on a tile
        return Draw(cube, scanner, noise, grain=grain, noise_misjudged_by=misjudged_by, contrast=random_contrast(rng))

    def _draw_head_scanner(self, number: int) -> Scanner:
        rng = np.random.default_rng([self._seed, 3, number])
        return Scanner.of(head_scanner(rng, self._tile), self._tile, 1, self._device)

    def _draw_scanner(self, number: int, merged: bool) -> Scanner:
        rng = np.random.default_rng([self._seed, 1, number, merged])
        stacks = (several_stacks if merged else one_stack)(rng, self._simulation, self._tile)
        return Scanner.of(stacks, self._tile, MOST_STACKS if merged else 1, self._device)
