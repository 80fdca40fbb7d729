"""A grid's modes, and the objective's curvature along each.

Scans pin some patterns a hundred times harder than the penalty pins the rest, so plain gradient steps need thousands
of turns. For scans on the tile's axes and an even penalty, products of one eigenvector an axis diagonalise the
Hessian, or nearly. An oblique scan is counted by what its slice profile passes of each mode's frequency.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ...physics.operator import as_tensor
from ...physics.profile import FWHM_PER_SIGMA
from ...physics.scan import Scan
from ...physics.separable import SeparableOperator
from ...runtime.products import along_all_axes
from ...volume.grid import Grid
from ..solver import DataTerm

_DIFFUSIVITY = 0.2
"""A typical weight of the penalty, which is 1 in quiet tissue and far less across edges."""
_RIPPLE = 0.05
_RIDGE = 1e-3
_ALIASING = 0.7
"""On the exponent of what a profile passes. Slices fold higher frequencies onto lower ones, and so pin them too."""


class Modes:
    """Orthonormal on the tile's voxels."""

    def __init__(
        self, lookups: Sequence[np.ndarray], scans: Sequence[Scan], terms: Sequence[DataTerm], tile: Grid
    ) -> None:
        """`lookups` are the grid's, [voxel, node] for each axis."""
        device = terms[0].samples.device
        pairs = list(zip(scans, terms, strict=True))
        parallel = [(1 / term.regularisation, _normal_matrices(scan, term, tile)) for scan, term in pairs]
        parallel = [(weight, matrices) for weight, matrices in parallel if matrices]
        self._to_nodes, self._to_voxels, self._from_voxels = [], [], []
        seen, rough, frequencies = [], [], []
        for axis, lookup in enumerate(map(torch.from_numpy, lookups)):
            inverse_root = torch.linalg.inv(
                torch.linalg.cholesky(lookup.T @ lookup + 1e-9 * torch.eye(lookup.shape[1]))
            ).T
            orthonormal = lookup @ inverse_root
            steps = torch.cat([orthonormal[:1], orthonormal, orthonormal[-1:]]).diff(dim=0)
            slopes, bends = (steps[1:] + steps[:-1]) / 2, steps.diff(dim=0)
            penalty = _DIFFUSIVITY * (slopes.T @ slopes + _RIPPLE * bends.T @ bends)
            normals = [orthonormal.T @ matrices[axis] @ orthonormal for _, matrices in parallel]
            # The steps keep modes of low and high frequency, which central differences confuse, from mixing.
            mixed = sum((weight * normal for (weight, _), normal in zip(parallel, normals, strict=True)), penalty)
            vectors = torch.linalg.eigh(mixed + _DIFFUSIVITY * steps.T @ steps).eigenvectors

            def diagonal(matrix: Tensor, vectors: Tensor = vectors, axis: int = axis) -> Tensor:
                values = (vectors * (matrix @ vectors)).sum(0).float()
                return as_tensor(values, device).view([-1 if each == axis else 1 for each in range(3)])

            seen.append(list(map(diagonal, normals)))
            rough.append(diagonal(penalty))
            frequencies.append(2 * (diagonal(steps.T @ steps).clamp(0, 4).sqrt() / 2).asin())
            self._to_nodes.append(as_tensor((inverse_root @ vectors).float(), device))
            self._to_voxels.append(as_tensor((orthonormal @ vectors).float().contiguous(), device))
            self._from_voxels.append(self._to_voxels[-1].T.contiguous())
        curvature = rough[0] + rough[1] + (rough[2] + _RIDGE)
        by_penalty = curvature.clone()
        for (weight, _), k, j, i in zip(parallel, *seen, strict=True):
            curvature.addcmul_(k, weight * j * i)
        for scan, term in pairs:
            if not isinstance(term.operator, SeparableOperator):
                curvature.add_(_passed(scan, tile, frequencies), alpha=1 / term.regularisation)
        self.compliance = curvature.reciprocal_()
        self.unseen = by_penalty.mul_(self.compliance)
        """The penalty's share of each mode's curvature: near 1 for what no scan sees."""

    def of(self, volume: Tensor) -> Tensor:
        return along_all_axes(self._from_voxels, volume)

    def voxels(self, amounts: Tensor) -> Tensor:
        return along_all_axes(self._to_voxels, amounts)

    def nodes(self, amounts: Tensor) -> Tensor:
        return along_all_axes(self._to_nodes, amounts)


def _normal_matrices(scan: Scan, term: DataTerm, tile: Grid) -> list[Tensor]:
    """The factors of A' W A, one an axis; none if it has no such factors."""
    if not isinstance(operator := term.operator, SeparableOperator):
        return []
    acquisition = scan.acquisition.cropped(scan.acquisition.samples_within(tile))
    normals = []
    for axis, rows in enumerate(acquisition.matrices(tile)):
        forward = torch.eye(tile.shape[axis]).double() if rows is None else torch.tensor(rows).double()
        weights = torch.from_numpy(operator.axis_weights[axis] * operator.ratios[axis]).double()
        normals.append(forward.T @ (weights[:, None] * forward))
    return normals


def _passed(scan: Scan, tile: Grid, frequencies: Sequence[Tensor]) -> Tensor:
    """The power that a Gaussian slice profile passes. A mode is four plane waves, and the best seen counts."""
    k, j, i = (scan.slice_step(tile) * min(scan.slice_profile.relative_thickness, 1) / FWHM_PER_SIGMA).tolist()
    waves = (
        k * frequencies[0] + a * j * frequencies[1] + b * i * frequencies[2] for a, b in product((1, -1), repeat=2)
    )
    return torch.stack([wave.square_() for wave in waves]).amin(0).clamp_(max=30).mul_(-_ALIASING).exp_()
