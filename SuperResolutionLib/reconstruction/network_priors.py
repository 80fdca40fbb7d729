"""The networks as priors. Each builds on the edge prior, so the data step and the bounds hold for them too."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

import torch
from torch import Tensor

from ..networks.inr.residual_field import ResidualField
from ..physics.guide import Guide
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


class FieldSolver(PyramidSolver):
    def __init__(
        self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: torch.device, without: Collection[str]
    ) -> None:
        super().__init__(scans, guides, grid, device)
        self._without = without

    def finest_prior(self, tile: Box) -> FinestPrior:
        return partial(FieldPrior, without=self._without)


class _OverEdges:
    def __init__(self, edges: EdgePrior) -> None:
        self._edges, self.variance, self.step = edges, edges.variance, edges.step

    def update(self, volume: Tensor, step: int) -> bool:
        changed = self._edges.update(volume, step)
        self.variance = self._edges.variance
        return changed


class EstimatePrior(_OverEdges):
    """A trained network's estimate prevails at clear edges. In quiet tissue it would draw bands and fade lesions."""

    def __init__(self, edges: EdgePrior, estimate: Tensor) -> None:
        super().__init__(edges)
        self._estimate, self._say = estimate, estimate.new_zeros(())

    def update(self, volume: Tensor, step: int) -> bool:
        if changed := super().update(volume, step):
            clarity = ((self._edges.edge_strength() - 1) / _HALF_CONFIDENCE_STRENGTH).square_()
            self._say = clarity / (1 + clarity)
        return changed

    def project(self, volume: Tensor) -> Tensor:
        return self._edges.project(volume.lerp_(self._estimate, self._say))


class FieldPrior(_OverEdges):
    """The volume is the start plus a two-factor field, which takes a gradient step towards each of the solver's."""

    def __init__(self, edges: EdgePrior, start: Tensor, without: Collection[str]) -> None:
        super().__init__(edges)
        self._start = start.clone()
        self._scale = 1 + 2 * (start.max() - start.min())  # keeps even metal within the field's linear range
        self._field = ResidualField(start, without)

    def project(self, volume: Tensor) -> Tensor:
        wanted = self._edges.project(volume).sub_(self._start).div_(self._scale)
        return self._edges.project(torch.addcmul(self._start, self._field.approach(wanted), self._scale, out=volume))
