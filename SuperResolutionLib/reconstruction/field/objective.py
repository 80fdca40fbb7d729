"""What the field minimises: each contrast's misfit to its scans, and a penalty on slopes that spares edges.

The penalty is quadratic while the edges are held fixed, and they are measured again between rounds of the fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..edge_prior import EdgePrior, EdgeSettings
from ..solver import DataTerm

_LENT = 3.0
"""The weight of another contrast's edges against a contrast's own, which its thick slices blur."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """One contrast's part of the problem, on one tile."""

    terms: Sequence[DataTerm]
    edges: EdgeSettings
    covered: Tensor | float = 1.0
    """From 0 to 1, at the points at which edges are measured: whether it was scanned there."""


class _Penalty(EdgePrior):
    structure: Tensor
    """The structure tensor that the next update goes by."""

    def structure_of(self, volume: Tensor) -> Tensor:
        return torch.stack(super()._edges(volume))

    def _edges(self, volume: Tensor) -> list[Tensor]:
        return list(self.structure)


class Objective:
    """Volumes are [contrast, k, j, i]."""

    def __init__(self, contrasts: Sequence[Contrast], like: Tensor) -> None:
        self._contrasts = contrasts
        self._penalties = [_Penalty(like, contrast.edges) for contrast in contrasts]
        self._roots = {term: _weights(term).sqrt() for contrast in contrasts for term in contrast.terms}

    def measure_edges(self, volumes: Tensor) -> None:
        """Each contrast's edges take their place and direction from all the contrasts."""
        own = [penalty.structure_of(volume) for penalty, volume in zip(self._penalties, volumes, strict=True)]
        for number, penalty in enumerate(self._penalties):
            lent = (_LENT * each.covered * own[n] for n, each in enumerate(self._contrasts) if n != number)
            penalty.structure = sum(lent, own[number])
            penalty.update(volumes[number], 0)

    def freedom(self) -> Tensor:
        """For each voxel, how loosely the penalty holds it: 1 in quiet tissue, and more at edges."""
        return torch.stack([penalty.variance for penalty in self._penalties]) / EdgePrior.QUIET_VARIANCE

    def descent(self, volumes: Tensor) -> Tensor:
        """The negated gradient."""
        return self._forces(volumes, with_samples=True)

    def descent_change(self, move: Tensor) -> Tensor:
        """What adding `move` to the volumes adds to `descent`: the negated Hessian times it."""
        return self._forces(move, with_samples=False)

    def _forces(self, volumes: Tensor, with_samples: bool) -> Tensor:
        forces = []
        for contrast, penalty, volume in zip(self._contrasts, self._penalties, volumes, strict=True):
            pulls = []
            for term in contrast.terms:
                operator, root = term.operator, self._roots[term]
                seen = operator.forward(volume)
                residual = term.samples - seen if with_samples else -seen
                pulls.append(operator.adjoint(operator.weigh_bands(residual.mul_(root)).mul_(root)))
            forces.append(penalty.force(volume, sum(pulls[1:], pulls[0]).contiguous()))
        return torch.stack(forces)


def _weights(term: DataTerm) -> Tensor:
    """The weights of each sample against the penalty."""
    operator = term.operator
    return operator.weights * operator.voxels_per_sample / (term.regularisation + operator.model_error)
