"""Examples for the unrolled network: cubes of anatomy through scanners, all on the training device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..physics.operator import as_tensor
from ..physics.profile import FWHM_PER_SIGMA, Profile, profile_matrix
from .anatomy import SAME_CONTRAST, with_contrast
from .problems import ProblemBatch, along_each, outer, stacked, white_noise_of
from .scanners import ACTUAL, FORWARD, SPLINE, Scanner

_KEPT_NOISE_SIGMA = 1.0
"""In voxels. Noise that is broader looks like a faint lesion, so the truth keeps it and the network leaves it alone."""
_MISMATCH_PER_ERROR = 0.75
"""Series are compared where they cross, after each is blurred by the other's profile."""


@dataclass(frozen=True, eq=False)
class Draw:
    """The makings of one example. The scanner's axes run along the cube's, the coarsest first."""

    anatomy: Tensor
    """[edge, edge, edge]."""
    scanner: Scanner
    noise: float
    """The standard deviation of the noise in the samples."""
    samples: Tensor | None = None
    """Those of a real scan, [stack, edge, edge, edge]. Without them, the scan is simulated as the rest describes."""
    grain: float = 0.0
    """The standard deviation of the noise that is added to the anatomy itself."""
    noise_misjudged_by: float = 1.0
    """The factor between the noise that is measured in the samples and that which the network is given."""
    contrast: Sequence[float] = SAME_CONTRAST


Source = Callable[[int, int, np.random.Generator], Draw]
"""From a step, the example's number in the run and its random numbers. A step's draws have equally many stacks."""


class ProblemExamples:
    """Every example is a function of the seed and its number alone, so a run can be resumed or shared out exactly."""

    def __init__(self, source: Source, edge: int, seed: int, device: torch.device) -> None:
        self._source, self._seed, self._device = source, seed, device
        self._generator = torch.Generator(device)
        blur = profile_matrix(np.arange(edge), edge, _KEPT_NOISE_SIGMA * FWHM_PER_SIGMA, Profile.named("gaussian"))
        # Adding back the blur of what the blur removed passes a lesion's frequencies in full.
        self._blur = as_tensor(2 * blur - blur @ blur, device).expand(1, 3, edge, edge)

    def batch(self, step: int, indices: range, batch_size: int) -> ProblemBatch:
        draws, noise_seeds = [], []
        for number in (step * batch_size + index for index in indices):
            rng = np.random.default_rng([self._seed, 0, number])
            draws.append(self._source(step, number, rng))
            noise_seeds.append(int(rng.integers(2**62)))
        scanners, anatomy = stacked([draw.scanner for draw in draws]), torch.stack([draw.anatomy for draw in draws])
        if measured := [draw.samples for draw in draws if draw.samples is not None]:
            noise = as_tensor(np.array([draw.noise for draw in draws]), self._device)
            return ProblemBatch.of(scanners, torch.stack(measured), noise, anatomy)
        return self._simulated(draws, scanners, anatomy, noise_seeds)

    def _simulated(
        self, draws: list[Draw], scanners: dict[str, Tensor], anatomy: Tensor, noise_seeds: list[int]
    ) -> ProblemBatch:
        matrices = scanners["matrices"]
        count = matrices.shape[1]
        normals = anatomy.new_empty(len(draws), count + 1, *anatomy.shape[1:])
        for normal, seed in zip(normals, noise_seeds, strict=True):
            normal.normal_(generator=self._generator.manual_seed(seed))
        settings = [[draw.grain, draw.noise, draw.noise_misjudged_by, *draw.contrast] for draw in draws]
        numbers = as_tensor(np.array(settings), self._device)
        grain, deviation = numbers[:, :2, None, None, None].unbind(1)

        truth = torch.addcmul(with_contrast(anatomy, numbers[:, 3:]), normals[:, 0], grain)
        present = outer((matrices[:, :, FORWARD] != 0).any(-1).float())
        noise = normals[:, 1:] * deviation[:, None] * present
        samples = noise + torch.stack([along_each(matrices[:, n, ACTUAL], truth) for n in range(count)], 1)
        taken = present.flatten(2).amax(2).sum(1).view(-1, 1, 1, 1)
        kept = torch.stack([along_each(matrices[:, n, SPLINE], noise[:, n]) for n in range(count)]).sum(0) / taken
        if count > 1:
            errors = (samples[:, 1] - along_each(matrices[:, 1, FORWARD], truth)).abs()
            level = _MISMATCH_PER_ERROR * errors.sum((1, 2, 3)) / present[:, 1].sum((1, 2, 3))
        else:
            level = white_noise_of(samples[:, 0], scanners["per_axis"][:, 0])
        return ProblemBatch.of(scanners, samples, level * numbers[:, 2], truth + along_each(self._blur, kept))
