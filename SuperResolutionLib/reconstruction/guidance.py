"""The edge prior with a guide: a sharper scan of the same anatomy, in any contrast.

The volume's gradient is modelled by two factors, a smooth coefficient times the guide's gradient, and only what that
leaves unexplained is penalised. The coefficient is a local regression of the estimate on the guide, and counts only
where the scan's own samples bear it out, so what the guide alone shows is not copied. What the scan alone shows is left
to the plain edge prior.
"""

from __future__ import annotations

import numpy as np
from torch import Tensor

from ..physics.guide import Guide
from ..physics.operator import as_tensor
from ..physics.separable import SeparableOperator
from ..runtime.products import along_all_axes
from ..volume.grid import Grid, as_shape, whole_box
from ..volume.matrices import along_axes, box_matrix
from ..volume.resample import narrowed, resampling_matrices
from ..volume.warp import depth_within
from .bounds import neighbourhood_maximum
from .edge_prior import STRIDE, EdgePrior, EdgeSettings, window_matrices

_WINDOW = 1.8
"""The standard deviation, in voxels, of the neighbourhood of a regression."""
_FAINT_SLOPE = 0.004
"""Of the guide, in intensity range a voxel. Gentler slopes get no coefficient to speak of."""
_RIDGE = 0.001
"""The variance of the guide's values at its edges, below which those edges share one coefficient."""
_HALF_CONFIDENCE = 0.06
"""The share of the estimate's squared slopes that the guide explains where it has half its say."""
_SHRINKAGE = 0.6
"""The estimate already holds what earlier steps took from the guide, so a full coefficient would feed on itself."""
_LENT = 5.0
"""The weight of the guide's edge directions against the estimate's own, which thick slices blur."""
_SHOWN = (0.5, 1.2)
"""The slope that the scan shows over that which the guide claims: where the claim starts to count, and counts fully."""
_VETO_BLUR, _VETO_REACH = 0.14, 3
"""A neighbour's share in that ratio, and how many samples around a refuted claim lose theirs too."""


class GuidedEdgePrior(EdgePrior):
    """The coefficient is linear in the guide's value: from T1 to FLAIR, a cortex's two faces need opposite signs."""

    def __init__(
        self,
        like: Tensor,
        settings: EdgeSettings,
        bounds: tuple[Tensor, Tensor] | None,
        guide: Guide,
        scan: SeparableOperator,
    ) -> None:
        self._scan, tile = scan, scan.tile
        super().__init__(like, settings, bounds)
        self._window = [as_tensor(window_matrices(size, _WINDOW)[0], like.device) for size in like.shape]
        self._guide = _on_tile(guide, tile, like).view(-1)
        self._differentiate(self._guide)
        self._guide_steps, self._guide_slopes = [steps.clone() for steps in self._steps], self._slopes.clone()
        self._guide_structure = self._structure()

        squares = self._slopes_times(self._slopes)
        self._guide_energy = self._local(squares) + _FAINT_SLOPE**2
        self._edge_value = self._local(squares.mul_(self._guide)) / self._guide_energy
        spread = self._local(squares.mul_(self._guide)) - self._edge_value.square() * self._guide_energy
        self._value_energy = spread.clamp_(min=0) + _RIDGE * self._guide_energy
        points = Grid(as_shape(spread.shape), tile.index_to_lps @ np.diag([STRIDE, STRIDE, STRIDE, 1]))
        self._covered = as_tensor(depth_within(points, guide.field_of_view).clip(0, 1), like.device)
        self._sharp_axes = [axis for axis in range(3) if scan.ratios[axis] < 2 * scan.ratios.min()]
        self._blur = [
            as_tensor(box_matrix(np.arange(size), size, 1 + 2 * _VETO_BLUR), like.device)
            if axis in self._sharp_axes
            else None
            for axis, size in enumerate(scan.samples.shape)
        ]
        self._coefficient = self._guide.new_zeros(())

    def _edges(self, volume: Tensor) -> list[Tensor]:
        self._differentiate(volume.view(-1))
        energy = self._local(self._slopes_times(self._slopes)) + 1e-10
        products = self._slopes_times(self._guide_slopes)
        # The two bases, the guide's slopes and those times its value less `_edge_value`, are orthogonal.
        plain = self._local(products)
        by_value = self._local(products.mul_(self._guide)) - self._edge_value * plain
        mean, trend = plain / self._guide_energy, by_value / self._value_energy
        explained = ((mean * plain + trend * by_value) / energy).square_()
        confidence = explained / (explained + _HALF_CONFIDENCE**2) * self._covered

        constant, linear = (
            along_all_axes(self._grow, _SHRINKAGE * confidence * part).view(-1)
            for part in (mean - trend * self._edge_value, trend)
        )
        self._coefficient = constant.addcmul_(linear, self._guide)
        self._coefficient *= self._borne_out().view(-1)
        self._slopes.addcmul_(self._coefficient, self._guide_slopes, value=-1)
        lent = _LENT * confidence * energy / self._guide_energy
        return [own.addcmul_(lent, its) for own, its in zip(self._structure(), self._guide_structure, strict=True)]

    def _penalised(self, volume: Tensor) -> None:
        self._differentiate(volume.view(-1), less=(self._coefficient, self._guide_steps))

    def _borne_out(self) -> Tensor:
        """For each voxel, from 0 to 1: how far the scan itself shows the edges that the coefficient would draw nearby.

        A regression spans true edges and a lesion of the guide's alike, and would copy the lesion faintly. The estimate
        cannot judge that, since it holds the copy; its samples can, since the data step keeps them the scan's.
        """
        scanned = self._scan.forward
        agreed = claimed = self._scan.samples.new_full((), _FAINT_SLOPE**2 / 4)
        for own, its in zip(self._slopes, self._guide_slopes, strict=True):
            claim = scanned((self._coefficient * its).view(self._shape))
            agreed, claimed = agreed.addcmul(claim, scanned(own.view(self._shape))), claimed.addcmul(claim, claim)
        shown = along_axes(self._blur, agreed) / along_axes(self._blur, claimed)
        share = ((shown - _SHOWN[0]) / (_SHOWN[1] - _SHOWN[0])).clamp_(0, 1)
        for _ in range(_VETO_REACH):
            share = -neighbourhood_maximum(-share, self._sharp_axes)
        return self._scan.interpolate(share).contiguous()

    def _slopes_times(self, slopes: Tensor) -> Tensor:
        """The inner product at each voxel, in scratch space."""
        product = self._flux.copy_(self._slopes[0]).mul_(slopes[0])
        return product.addcmul_(self._slopes[1], slopes[1]).addcmul_(self._slopes[2], slopes[2])

    def _local(self, product: Tensor) -> Tensor:
        return along_all_axes(self._window, product.view(self._shape)) / 4


def _on_tile(guide: Guide, tile: Grid, like: Tensor) -> Tensor:
    order = 3 if (guide.grid.spacing >= 0.999 * tile.spacing).all() else 1
    read, matrices = narrowed(resampling_matrices(guide.grid, tile, order), whole_box(tile.shape))
    return along_axes(matrices, as_tensor(guide.voxels[read], like.device)).contiguous()
