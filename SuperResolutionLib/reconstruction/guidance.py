"""The edge prior with guides: sharp pictures of the same anatomy, in any contrast.

The volume's gradient is modelled by two factors, a smooth coefficient times the guide's gradient, and only what that
leaves unexplained is penalised. The coefficient is a local regression of the estimate on the guide, and counts only
where the scan's own samples bear it out, so what the guide alone shows is not copied. What the scan alone shows is left
to the plain edge prior.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..physics.guide import Guide
from ..physics.operator import as_tensor
from ..physics.separable import SeparableOperator
from ..runtime.products import along_all_axes
from ..runtime.transfers import constant
from ..volume.grid import Grid, as_shape, whole_box
from ..volume.matrices import along_axes, box_matrix
from ..volume.resample import narrowed, resampling_matrices
from ..volume.volume import Volume
from ..volume.warp import depth_within
from .bounds import neighbourhood_maximum
from .edge_prior import STRIDE, EdgePrior, EdgeSettings, window_matrices

_WINDOW = 1.8
"""The standard deviation, in voxels, of the neighbourhood of a regression."""
_FAINT_SLOPE = 0.004
"""A faint slope of the guide, in intensity range a voxel. Gentler slopes get no coefficient to speak of."""
_RIDGE = 0.001
"""The variance of the guide's values at its edges, below which those edges share one coefficient."""
_HALF_CONFIDENCE = 0.06
"""The share of the estimate's squared slopes that the guide explains where it has half its say."""
_SHRINKAGE = 0.6
"""The estimate already holds what earlier steps took from the guide, so a full coefficient would feed on itself."""
_LENT = 5.0
"""The weight of the guide's edge directions against the estimate's own, which thick slices blur."""
_ISOTROPY = 0.015
"""Less than the plain prior's, since a guide's directions are surer than the estimate's own."""
_SHOWN = (0.5, 1.2)
"""The slope that the scan shows over that which the guide claims: where the claim starts to count, and counts fully."""
_VETO_BLUR, _VETO_REACH = 0.14, 3
"""A neighbour's share in that ratio, and how many samples around a refuted claim lose theirs too."""


class _Lender:
    """One guide on one tile. The coefficient is linear in the guide's value.

    From T1 to FLAIR, a cortex's two faces need opposite signs.
    """

    def __init__(self, prior: GuidedEdgePrior, guide: Guide, tile: Grid, like: Tensor) -> None:
        assert guide.picture
        self.values = _on_tile(guide.picture, tile, like).view(-1)
        self.steps, self.slopes, self.structure = prior.edges_of(self.values)
        self._local = local = prior.local
        squares = _inner(self.slopes, self.slopes)
        self.energy = local(squares) + _FAINT_SLOPE**2
        self._edge_value = local(squares.mul_(self.values)) / self.energy
        spread = local(squares.mul_(self.values)) - self._edge_value.square() * self.energy
        self._value_energy = spread.clamp_(min=0) + _RIDGE * self.energy
        self.covered = as_tensor(depth_within(edge_points(tile), guide.scan.grid).clip(0, 1), like.device)

    def regression(self, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The coefficient's constant part, its part for each unit of the guide's value, and the energy explained."""
        products = _inner(slopes, self.slopes)
        # The two bases, the guide's slopes and those times its value less `_edge_value`, are orthogonal.
        plain = self._local(products)
        by_value = self._local(products.mul_(self.values)) - self._edge_value * plain
        mean, trend = plain / self.energy, by_value / self._value_energy
        return mean - trend * self._edge_value, trend, mean * plain + trend * by_value


class GuidedEdgePrior(EdgePrior):
    """Several guides share their say at each place by how much of the estimate each explains there."""

    def __init__(
        self,
        like: Tensor,
        settings: EdgeSettings,
        bounds: tuple[Tensor, Tensor] | None,
        guides: Sequence[Guide],
        scan: SeparableOperator,
    ) -> None:
        self._scan = scan
        super().__init__(like, settings, bounds)
        window = [constant(window_matrices(size, _WINDOW)[0], like.device) for size in like.shape]
        # No method, which its lenders would hold in a cycle that keeps a tile's memory from the next.
        self.local = partial(_local, window, like.shape)
        self._lenders = [_Lender(self, guide, scan.tile, like) for guide in guides]
        self._covered = torch.stack([lender.covered for lender in self._lenders])
        isotropy = settings.isotropy + self._covered.amax(0) * (_ISOTROPY - settings.isotropy)
        self._settings = replace(settings, isotropy=isotropy)
        self._sharp_axes = [axis for axis in range(3) if scan.ratios[axis] < 2 * scan.ratios.min()]
        self._blur = [
            as_tensor(box_matrix(np.arange(size), size, 1 + 2 * _VETO_BLUR), like.device)
            if axis in self._sharp_axes
            else None
            for axis, size in enumerate(scan.samples.shape)
        ]
        self._claims: list[tuple[Tensor, list[Tensor]]] = []

    def edges_of(self, flat: Tensor) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        """The steps, the slopes and the structure tensor of a volume."""
        self._differentiate(flat)
        return [steps.clone() for steps in self._steps], self._slopes.clone(), self._structure()

    def _edges(self, volume: Tensor) -> list[Tensor]:
        self._differentiate(volume.view(-1))
        energy = self.local(_inner(self._slopes, self._slopes)) + 1e-10
        fits = [lender.regression(self._slopes) for lender in self._lenders]
        explained = [(fit[2] / energy).square_() for fit in fits]
        total = (torch.stack(explained) * self._covered).sum(0)
        self._claims, lent = [], []
        for lender, fit, own in zip(self._lenders, fits, explained, strict=True):
            confidence = own * lender.covered / (torch.maximum(own, total) + _HALF_CONFIDENCE**2)
            constant, linear = (along_all_axes(self._grow, _SHRINKAGE * confidence * part).view(-1) for part in fit[:2])
            coefficient = constant.addcmul_(linear, lender.values)
            self._claims.append((coefficient.mul_(self._borne_out(coefficient, lender.slopes)), lender.steps))
            lent.append(_LENT * confidence * energy / lender.energy)
        for (coefficient, _), lender in zip(self._claims, self._lenders, strict=True):
            self._slopes.addcmul_(coefficient, lender.slopes, value=-1)
        structure = self._structure()
        for weight, lender in zip(lent, self._lenders, strict=True):
            for entry, its in zip(structure, lender.structure, strict=True):
                entry.addcmul_(weight, its)
        return structure

    def _penalised(self, volume: Tensor) -> None:
        self._differentiate(volume.view(-1), less=self._claims)

    def _borne_out(self, coefficient: Tensor, slopes: Tensor) -> Tensor:
        """For each voxel, from 0 to 1: how far the scan itself shows the edges that the coefficient would draw nearby.

        A regression spans true edges and a lesion of the guide's alike, and would copy the lesion faintly. The estimate
        cannot judge that, since it holds the copy; its samples can, since the data step keeps them the scan's.
        """
        scanned = self._scan.forward
        agreed = claimed = self._scan.samples.new_full((), _FAINT_SLOPE**2 / 4)
        for own, its in zip(self._slopes, slopes, strict=True):
            claim = scanned((coefficient * its).view(self._shape))
            agreed, claimed = agreed.addcmul(claim, scanned(own.view(self._shape))), claimed.addcmul(claim, claim)
        shown = along_axes(self._blur, agreed) / along_axes(self._blur, claimed)
        share = ((shown - _SHOWN[0]) / (_SHOWN[1] - _SHOWN[0])).clamp_(0, 1)
        for _ in range(_VETO_REACH):
            share = -neighbourhood_maximum(-share, self._sharp_axes)
        return self._scan.interpolate(share).reshape(-1)


def edge_points(tile: Grid) -> Grid:
    """Where a tile's edges are measured."""
    shape = as_shape(-(-size // STRIDE) for size in tile.shape)
    return Grid(shape, tile.index_to_lps @ np.diag([STRIDE, STRIDE, STRIDE, 1]))


def _local(window: Sequence[Tensor], shape: torch.Size, product: Tensor) -> Tensor:
    return along_all_axes(window, product.view(shape)) / 4


def _inner(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of two fields of slopes, at each voxel."""
    return (first[0] * second[0]).addcmul_(first[1], second[1]).addcmul_(first[2], second[2])


def _on_tile(picture: Volume, tile: Grid, like: Tensor) -> Tensor:
    order = 3 if (picture.grid.spacing >= 0.999 * tile.spacing).all() else 1
    read, matrices = narrowed(resampling_matrices(picture.grid, tile, order), whole_box(tile.shape))
    return along_axes(matrices, as_tensor(picture.voxels[read], like.device)).contiguous()
