"""Examples for the unrolled network: fine anatomy through random scanners, all on the training device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from ..physics.operator import as_tensor
from ..physics.profile import FWHM_PER_SIGMA, Profile, profile_matrix
from ..volume.grid import Grid
from .anatomy import Anatomy, random_contrast, with_contrast
from .cache import Entry
from .problems import ProblemBatch, along_each, outer, stacked, white_noise_of
from .scanners import ACTUAL, FORWARD, MOST_STACKS, SPLINE, Scanner, one_stack, several_stacks
from .simulation import Simulation, log_uniform

# A scanner's matrices cost the host more than an example costs a card, so each serves many, spread over many steps.
_EXAMPLES_A_SCANNER = 20
_SCANNERS_IN_USE = 600
_STEPS_A_MERGE = 6
_KEPT_NOISE_SIGMA = 1.0
"""In voxels. Noise that is broader looks like a faint lesion, so the truth keeps it and the network leaves it alone."""
_MISMATCH_PER_ERROR = 0.75
"""Series are compared where they cross, after each is blurred by the other's profile."""


class SimulatedProblems:
    """Every example is a function of the seed and its number alone, so a run can be resumed or shared out exactly."""

    def __init__(
        self, entries: Sequence[Entry], simulation: Simulation, edge: int, seed: int, device: torch.device
    ) -> None:
        self._simulation, self._tile, self._seed, self._device = simulation, Grid.axis_aligned([edge] * 3), seed, device
        self._anatomy = Anatomy(entries, simulation.synthetic_share, edge, seed, device)
        self._scanner = lru_cache(3 * _SCANNERS_IN_USE)(self._draw_scanner)
        self._generator = torch.Generator(device)
        blur = profile_matrix(np.arange(edge), edge, _KEPT_NOISE_SIGMA * FWHM_PER_SIGMA, Profile.named("gaussian"))
        # Adding back the blur of what the blur removed passes a lesion's frequencies in full.
        self._blur = as_tensor(2 * blur - blur @ blur, device).expand(1, 3, edge, edge)

    def batch(self, step: int, indices: range, batch_size: int) -> ProblemBatch:
        merged = self._simulation.scale is None and step % _STEPS_A_MERGE == _STEPS_A_MERGE - 1
        count, sparseness = (MOST_STACKS, _STEPS_A_MERGE - 1) if merged else (1, 1)
        scanners, cubes, settings = [], [], []
        draws = torch.empty(len(indices), count + 1, *self._tile.shape, device=self._device)
        for number, draw in zip(step * batch_size + np.array(indices), draws, strict=True):
            rng = np.random.default_rng([self._seed, 0, number])
            scanner = (number // _EXAMPLES_A_SCANNER + rng.integers(_SCANNERS_IN_USE)) // sparseness
            scanners.append(self._scanner(int(scanner), merged))
            cube, is_smooth = self._anatomy.cube(int(number), scanners[-1].largest_ratio, rng)
            cubes.append(cube)
            grain = log_uniform(rng, 0.001, 0.015) * (rng.random() < (0.6 if is_smooth else 0.1))
            settings.append([grain, _random_noise(rng), np.exp(rng.normal(0, 0.3)), *random_contrast(rng)])
            draw.normal_(generator=self._generator.manual_seed(int(rng.integers(2**62))))

        given, numbers = stacked(scanners), as_tensor(np.array(settings), self._device)
        grains, deviation = numbers[:, :2, None, None, None].unbind(1)
        truth = torch.addcmul(with_contrast(torch.stack(cubes), numbers[:, 3:]), draws[:, 0], grains)
        matrices = given["matrices"]
        present = outer((matrices[:, :, FORWARD] != 0).any(-1).float())
        noise = draws[:, 1:] * deviation[:, None] * present
        samples = noise + torch.stack([along_each(matrices[:, n, ACTUAL], truth) for n in range(count)], 1)
        taken = present.flatten(2).amax(2).sum(1).view(-1, 1, 1, 1)
        kept = torch.stack([along_each(matrices[:, n, SPLINE], noise[:, n]) for n in range(count)]).sum(0) / taken
        if merged:
            errors = (samples[:, 1] - along_each(matrices[:, 1, FORWARD], truth)).abs()
            level = _MISMATCH_PER_ERROR * errors.sum((1, 2, 3)) / present[:, 1].sum((1, 2, 3))
        else:
            level = white_noise_of(samples[:, 0], given["per_axis"][:, 0])
        # The level is jittered because the product measures it on the whole scan, not on a tile.
        return ProblemBatch.of(given, samples, level * numbers[:, 2], truth + along_each(self._blur, kept))

    def _draw_scanner(self, number: int, merged: bool) -> Scanner:
        rng = np.random.default_rng([self._seed, 1, number, merged])
        stacks = (several_stacks if merged else one_stack)(rng, self._simulation, self._tile)
        return Scanner.of(stacks, self._tile, MOST_STACKS if merged else 1, self._device)


def _random_noise(rng: np.random.Generator) -> float:
    return 0.0 if rng.random() < 0.55 else log_uniform(rng, 0.002, 0.03 if rng.random() < 0.93 else 0.15)
