"""Each scan less the result scanned again, gathered tile by tile through the solver's own operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..physics.operator import Operator
from ..physics.scan import Scan
from ..volume.grid import Box, Grid, box_shape, intersection, relative_box, widened
from ..volume.volume import Volume
from .bands import own_detail, squarest_partner


class TileResiduals(NamedTuple):
    sums: Tensor
    difference: tuple[Box, Tensor] | None


class Residuals:
    def __init__(self, scans: Sequence[Scan], domain: Grid, box: Box, keep_difference: bool) -> None:
        """For a box of the grid `domain`."""
        self._first, self._domain = scans[0], domain
        # A thin box may hold no slice's centre, so the samples that reach into it count.
        self._reach = (self._first.grid.spacing / domain.spacing * self._first.acquisition.widest_gaps - 1) / 2 - 1e-3
        self._sums: list[Tensor] = []
        self._scans, self._partners = scans, [squarest_partner(scan, scans) for scan in scans]
        self._samples = self._samples_in(box)
        self._difference = np.zeros(box_shape(self._samples), np.float32) if keep_difference else None

    def of_tile(self, volume: Tensor, operators: Mapping[int, Operator], tile: Box, own: Box) -> TileResiduals:
        """`volume` is the box `tile` of the domain, and answers for its part `own`. Any thread may call this."""
        sums, difference = volume.new_zeros(len(self._scans), 4), None
        counted = relative_box(widened(own, self._reach, self._domain.shape), tile)
        for number, operator in operators.items():
            residual, used = operator.residual(volume), operator.within(counted)
            if number or self._first.displacement:
                residual *= operator.weights > 0
                used = used * (operator.weights > 0)
            sums[number, :2] = torch.stack([(residual * used).square().sum(), used.sum()])
            if partner := self._partners[number]:
                sums[number, 2:] = own_detail(self._scans[number], partner, operator, residual, used)
            if not number and self._difference is not None:
                held = self._first.samples_near(self._domain.cropped(tile))
                shared = intersection(intersection(self._samples_in(own), held), self._samples)
                difference = relative_box(shared, self._samples), residual[relative_box(shared, held)]
        return TileResiduals(sums, difference)

    def add(self, tile: TileResiduals) -> None:
        self._sums.append(tile.sums)
        if tile.difference and self._difference is not None:
            place, values = tile.difference
            self._difference[place] = values.cpu()

    def sums(self) -> np.ndarray:
        """[scan, 4]: the sum of squared residuals, the number of samples in it, and the two sums of `own_detail`."""
        return torch.stack(self._sums).cpu().double().sum(0).numpy()

    def difference(self) -> Volume | None:
        """The difference of the first scan, in its units.

        Uneven slices are each shown on the grid's slices nearest to them.
        """
        if self._difference is None:
            return None
        acquisition, voxels = self._first.acquisition.cropped(self._samples), self._difference
        if uneven := acquisition.uneven:
            voxels = voxels.take(
                acquisition.nearest(uneven.axis, np.arange(acquisition.grid.shape[uneven.axis])), uneven.axis
            )
        voxels *= np.float32(self._first.intensity.span)
        return Volume(voxels, acquisition.grid, self._first.name)

    def _samples_in(self, box: Box) -> Box:
        return self._first.acquisition.samples_within(
            self._domain.cropped(widened(box, self._reach, self._domain.shape))
        )
