"""The mean of networks that each see the tile in another mirror, so that their errors partly cancel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from .network import UnrolledMTVNet
from .problem import Problem

# Neighbours are opposites, so that any even number of views sees each axis both ways.
_MIRRORED_AXES = ((), (0, 1, 2), (0,), (1, 2), (1,), (0, 2), (2,), (0, 1))
MAX_VIEWS = len(_MIRRORED_AXES)


class Ensemble(nn.Module):
    """Stands in for one `UnrolledMTVNet`, and costs `views` times as much. The two members take the views in turn."""

    def __init__(self, first: UnrolledMTVNet, second: UnrolledMTVNet, views: int) -> None:
        super().__init__()
        self.first, self.second, self.views = first, second, views
        self.config, self.info = first.config, first.info

    def forward(
        self, problem: Problem, dtype: torch.dtype = torch.float32, tick: Callable[[float], object] = lambda done: None
    ) -> Tensor:
        total = problem.noise.new_zeros(())
        for view, mirrored in enumerate(_MIRRORED_AXES[: self.views]):
            network = self.second if view % 2 else self.first
            seen = replace(problem, mirrored=tuple({*mirrored} ^ {*problem.mirrored}))
            total = total + network(seen, dtype, lambda done, view=view: tick((view + done) / self.views))
        return total / self.views
