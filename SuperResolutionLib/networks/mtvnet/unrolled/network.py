"""The unrolled MTVNet: from any scans of a tile, through their operators, to the tile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ....runtime.device import in_precision
from ...weights import WeightsInfo
from .cells import Cells
from .config import UnrolledConfig
from .data_step import data_step
from .problem import DESCRIPTION_LENGTH, Problem
from .stage import Stage, differences

_CONDITIONING_WIDTH = 64
_LEAST_DEVIATION = 3e-4
"""As a share of the intensity range: what no estimate is surer than."""
_USUAL_MODEL_ERROR = 0.03
_USUAL_NOISE_SHARE = 0.1


class UnrolledMTVNet(nn.Module):
    def __init__(self, config: UnrolledConfig) -> None:
        super().__init__()
        self.config, self.info = config, WeightsInfo()
        stages = [Stage(config, number) for number in range(len(config.stages))]
        self.stages = nn.ModuleList(stages)
        self._shares = [1, 2 * len(stages), *(sum(stage.gain_counts) for stage in stages)]
        last = nn.Linear(_CONDITIONING_WIDTH, sum(self._shares))
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.conditioning = nn.Sequential(
            nn.Linear(DESCRIPTION_LENGTH + 1, _CONDITIONING_WIDTH),
            nn.SiLU(),
            nn.Linear(_CONDITIONING_WIDTH, _CONDITIONING_WIDTH),
            nn.SiLU(),
            last,
        )

    def forward(
        self, problem: Problem, dtype: torch.dtype = torch.float32, tick: Callable[[float], object] = lambda done: None
    ) -> Tensor:
        """Convolutions and attention compute in `dtype`; the estimate and the data steps stay float32.

        `tick` is called before each stage, with the share that is done. Nothing here waits for the device.
        """
        volume, operators = problem.start(), problem.operators
        cells, each = Cells(volume.shape, problem.order, problem.mirrored), (*volume.shape[:-3], 1, 1, 1)
        noise = problem.noise.reshape(-1, 1)
        known = torch.cat([problem.description.reshape(len(noise), -1), (noise + 1e-3).log() / 2 + 2.5], 1)
        taken, scales, *gains = self.conditioning(known).split(self._shares, 1)
        scales = (12 * (scales / 6).tanh()).exp()

        local = cells.of((problem.sampling_density() - 0.5).to(dtype)).movedim(1, 4).contiguous()
        little = volume.new_full((), _USUAL_MODEL_ERROR)
        moved = data_step(volume, operators, torch.ones_like(volume), little, little) - volume
        volume, features = torch.addcmul(volume, moved, taken.sigmoid().view(each)), None

        # What is no longer needed is dropped at once, since such volumes make up most of a job's memory.
        stages: list[Any] = list(self.stages)
        for number, stage in enumerate(stages):
            tick(number / len(stages))
            moved = moved.to(dtype)
            inputs = differences(cells.of(volume), cells.of(moved), noise)
            with in_precision(volume.device, dtype):
                features = stage.entered(inputs, local, features)
                del inputs
                correction, variance, local, features = stage(features, local, (1 + gains[number]).to(dtype))
            if is_last := number + 1 == len(stages):
                features = None
            estimate = volume + cells.volume(correction)
            del correction, volume
            variance = cells.volume(variance).float().add_(_LEAST_DEVIATION**2)
            tolerated = _USUAL_NOISE_SHARE * scales[:, 2 * number] * (noise[:, 0].square() + _LEAST_DEVIATION**2)
            model_error = _USUAL_MODEL_ERROR * scales[:, 2 * number + 1]
            volume = data_step(estimate, operators, variance, tolerated.view(each), model_error.view(each))
            if not is_last:
                moved = volume - estimate
            del estimate, variance
        return volume
