"""A network's estimate as a prior. It builds on the edge prior, so the data step and the bounds hold for it too."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..physics.operator import as_tensor
from ..physics.scan import Scan
from ..runtime.progress import Progress
from ..volume.grid import Box, Grid, relative_box
from .edge_prior import EdgePrior
from .pyramid import FinestPrior, PyramidSolver
from .tiles import Estimate

_HALF_CONFIDENCE_STRENGTH = 10.0
"""The squared slope, over that of quiet tissue, at which a trained network has half the say."""


class EstimateSolver(PyramidSolver):
    preparing_share = 0.7

    def __init__(self, scans: Sequence[Scan], grid: Grid, device: torch.device, estimate: Estimate) -> None:
        super().__init__(scans, (), grid, device)
        self._estimate = estimate

    def prepare(self, around: Box, progress: Progress) -> None:
        self._around, self._estimated = around, self._estimate(around, progress)

    def finest_prior(self, tile: Box) -> FinestPrior:
        estimated = self._estimated[relative_box(tile, self._around)]
        return lambda edges, start: EstimatePrior(edges, as_tensor(estimated, start.device))


class EstimatePrior:
    """A trained network's estimate prevails at clear edges. In quiet tissue it would draw bands and fade lesions."""

    def __init__(self, edges: EdgePrior, estimate: Tensor) -> None:
        self._edges, self.variance, self.step = edges, edges.variance, edges.step
        self._estimate, self._say = estimate, estimate.new_zeros(())

    def update(self, volume: Tensor, step: int) -> bool:
        if changed := self._edges.update(volume, step):
            self.variance = self._edges.variance
            clarity = ((self._edges.edge_strength() - 1) / _HALF_CONFIDENCE_STRENGTH).square_()
            self._say = clarity / (1 + clarity)
        return changed

    def project(self, volume: Tensor) -> Tensor:
        return self._edges.project(volume.lerp_(self._estimate, self._say))
