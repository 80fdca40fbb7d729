"""Examples for the any-ratio network: fine anatomy, scanned by a random scanner and prepared as a user's scan is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..networks.mtvnet.config import Config
from ..networks.mtvnet.one_pass.inputs import AnyRatioInputs
from ..networks.mtvnet.one_pass.survey import Survey
from ..physics.acquisition import Acquisition
from ..volume.grid import Grid, as_box, whole_box
from ..volume.matrices import mirrored
from ..volume.resample import resample
from ..volume.volume import Volume
from .any_ratio_anatomy import augmented_block
from .examples import Batch
from .simulation import Simulation, random_noise
from .synthetic import synthetic_anatomy

# Scanning a block costs as much as learning from one example, so each scan gives many, spread over many steps.
_EXAMPLES_A_SCAN = 10
_SCANS_IN_USE = 160
_SCANS_A_PHANTOM = 20
_PHANTOMS_IN_USE = 16

_TEXTURE_JITTER = 0.07
_NEGLIGIBLE_ERROR = 3e-6
"""About 55 dB: the loss does not chase smaller errors."""


@dataclass(frozen=True, eq=False)
class ScannedBlock:
    """Fine anatomy beside what the network would be shown of its scan."""

    truth: Tensor
    inputs: AnyRatioInputs
    estimate: Tensor
    spline_error: Tensor
    """Squared, voxel by voxel."""
    mean_spline_error: Tensor

    @classmethod
    def of(cls, truth: Tensor, fine: Grid, inputs: AnyRatioInputs) -> ScannedBlock:
        error = (resample(inputs.scan.voxels, inputs.scan.grid, fine) - truth).square()
        return cls(truth, inputs, inputs[whole_box(fine.shape)], error, error.mean())

    def example(self, config: Config, rng: np.random.Generator) -> Batch:
        """The more detailed of two random cores, so that few examples are empty air."""
        shape = self.truth.shape
        candidates = rng.integers(0, np.subtract(shape, config.core - 1), (2, 3))
        start = max(candidates, key=lambda start: float(self.spline_error[as_box(start, start + config.core)].mean()))
        core = as_box(start, start + config.core)
        cube = self.estimate
        reach = np.arange(config.context) - (config.context - config.core) // 2
        for axis in range(3):
            cube = cube.index_select(axis, torch.from_numpy(mirrored(start[axis] + reach, shape[axis])).to(cube.device))
        conditions = self.inputs.conditions(start[None], config.core)
        error = self.spline_error[core].mean()[None]
        return Batch(
            cube[None, None],
            {name: value.to(cube.device) for name, value in conditions.items()},
            self.truth[core][None, None],
            error,
            weight=1 / (0.3 * error + 0.7 * self.mean_spline_error + _NEGLIGIBLE_ERROR),
        )


def joined(examples: Sequence[Batch]) -> Batch:
    return Batch(
        torch.cat([example.cubes for example in examples]),
        {name: torch.cat([example.conditions[name] for example in examples]) for name in examples[0].conditions},
        torch.cat([example.truth for example in examples]),
        torch.cat([example.spline_error for example in examples]),
        torch.cat([example.weight for example in examples]),
    )


class AnyRatioExamples:
    """Every example is a function of the seed and its number alone, so a run can be resumed or shared out exactly."""

    def __init__(
        self, volumes: Sequence[Volume], config: Config, simulation: Simulation, seed: int, device: torch.device
    ) -> None:
        self._volumes, self._simulation, self._device = volumes, simulation, device
        self._config, self._seed = config, seed
        self._scan = lru_cache(3 * _SCANS_IN_USE // 2)(self._simulate_scan)
        self._phantom = lru_cache(2 * _PHANTOMS_IN_USE)(self._generate_phantom)

    def batch(self, step: int, indices: range, batch_size: int) -> Batch:
        examples = []
        for index in indices:
            number = step * batch_size + index
            rng = np.random.default_rng([self._seed, 0, number])
            scan = self._scan(number // _EXAMPLES_A_SCAN + int(rng.integers(_SCANS_IN_USE)))
            examples.append(scan.example(self._config, rng))
        return joined(examples)

    def _simulate_scan(self, number: int) -> ScannedBlock:
        rng = np.random.default_rng([self._seed, 1, number])
        if rng.random() < self._simulation.synthetic_share:
            volume = self._phantom(number // _SCANS_A_PHANTOM + int(rng.integers(_PHANTOMS_IN_USE)))
        else:
            # Larger volumes hold more anatomy, but small ones are other subjects and scanners.
            odds = np.sqrt([volume.grid.voxel_count for volume in self._volumes])
            volume = self._volumes[rng.choice(len(odds), p=odds / odds.sum())]

        ratios = self._simulation.ratios(rng)
        coarse = Grid.axis_aligned(
            np.ceil((self._config.core + rng.uniform(20, 28) + 8 * ratios.clip(1, 5)) / ratios), ratios
        )
        fine = coarse.with_spacing(1)
        truth = augmented_block(volume, fine.shape, rng, self._device)
        acquisition = assumed = Acquisition(coarse, self._simulation.profiles(rng, ratios))
        known = bool(rng.random() < 0.45)
        if not known:
            thickness_known = rng.random() < 0.3  # as DICOM does
            assumed = acquisition if thickness_known else Acquisition.named(coarse, "box")
        noise = torch.from_numpy(random_noise(rng) * rng.standard_normal(coarse.shape, np.float32))
        voxels = acquisition.forward(truth, fine) + noise.to(self._device)
        scan = Survey.measure(voxels.cpu().numpy(), assumed, known)
        # An exact texture would identify the training volume, and the network would learn each by heart.
        texture = scan.texture + rng.normal(0, _TEXTURE_JITTER, scan.texture.shape)
        return ScannedBlock.of(truth, fine, AnyRatioInputs(replace(scan, voxels=voxels, texture=texture), fine))

    def _generate_phantom(self, number: int) -> Volume:
        voxels = synthetic_anatomy(np.random.default_rng([self._seed, 2, number]), torch.device("cpu")).numpy()
        return Volume(voxels, Grid.axis_aligned(voxels.shape))
