"""Sparse least squares in torch, for thousands of poses or nodes. Nothing here waits for the device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ..physics.operator import as_tensor
from ..runtime.transfers import upload

_ITERATIONS = 12


class SparseMatrix:
    """Its product is a bag of embeddings, which every build of torch has and which sums in a fixed order."""

    def __init__(self, matrix: sparse.spmatrix, device: torch.device) -> None:
        rows = matrix.tocsr()
        self._columns, self._starts = (
            upload(each.astype(np.int32), device) for each in (rows.indices, rows.indptr[:-1])
        )
        self._entries = as_tensor(rows.data, device)

    def __matmul__(self, values: Tensor) -> Tensor:
        return functional.embedding_bag(
            self._columns, values, self._starts, mode="sum", per_sample_weights=self._entries
        )


@dataclass(frozen=True, eq=False)
class Prior:
    """The inverse covariance of unknowns that come in groups, such as a slice's six parts of a pose."""

    sizes: np.ndarray
    """[group, part]: one over each unknown's variance."""
    differences: sparse.spmatrix
    """[difference, group]: between the groups that are likely to be alike."""
    drifts: np.ndarray
    """[part]: one over the variance of those differences."""


class LeastSquares:
    """Each residual depends on a mixture of a few groups of unknowns, through one slope for each of their parts."""

    def __init__(self, mixtures: sparse.spmatrix, prior: Prior, device: torch.device) -> None:
        """`mixtures` is [residual, group]."""
        laplacian = prior.differences.T @ prior.differences
        self._mix, self._spread, self._spread_squares, self._laplacian = (
            SparseMatrix(each, device) for each in (mixtures, mixtures.T, mixtures.power(2).T, laplacian)
        )
        self._sizes, self._drifts = as_tensor(prior.sizes, device), as_tensor(prior.drifts, device)
        self._diagonal = as_tensor(prior.sizes + np.outer(laplacian.diagonal(), prior.drifts), device).diag_embed()

    def step(self, unknowns: Tensor, residuals: Tensor, slopes: Tensor) -> Tensor:
        """The Gauss-Newton change of `unknowns`, by conjugate gradients. `slopes` is [residual, part]."""
        parts = slopes.shape[1]
        blocks = (self._spread_squares @ (slopes[:, :, None] * slopes[:, None]).flatten(1)).view(-1, parts, parts)
        inverse = torch.linalg.inv_ex(blocks + self._diagonal).inverse
        ones = slopes.new_ones(parts, 1)
        left = -(self._spread @ (slopes * residuals[:, None])) - self._penalty(unknowns)
        change, direction, before = torch.zeros_like(left), torch.zeros_like(left), left.new_ones(())
        for _ in range(_ITERATIONS):
            preconditioned = (inverse * left[:, None]).sum(-1)
            size = (preconditioned * left).sum() + 1e-30
            direction, before = torch.addcmul(preconditioned, direction, size / before), size
            seen = (self._mix @ direction).mul_(slopes) @ ones
            response = self._spread @ (slopes * seen) + self._penalty(direction)
            length = size / ((direction * response).sum() + 1e-30)
            change.addcmul_(direction, length)
            left.addcmul_(response, length, value=-1)
        return change

    def _penalty(self, unknowns: Tensor) -> Tensor:
        return torch.addcmul(self._sizes * unknowns, self._drifts, self._laplacian @ unknowns)
