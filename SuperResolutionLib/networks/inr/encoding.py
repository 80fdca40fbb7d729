"""How a coordinate enters the field: the sawtooth, One-Blob and linear look-ups. Coordinates run from 0 to 1.

Each acts on one axis at a time, so on a lattice a trilinear look-up is three small matrix products.
"""

from __future__ import annotations

import torch
from torch import Tensor

ONE_BLOB_BINS = 16


def sawtooth(coordinates: Tensor, repeats: float) -> Tensor:
    """Runs from 0 to 1 `repeats` times, so that distant places share one basis grid."""
    return torch.frac(coordinates * repeats)


def one_blob(coordinates: Tensor) -> Tensor:
    """[..., bins]: each bin's share of a quartic kernel, one bin in radius, around the coordinate. It does not wrap."""
    edges = torch.arange(ONE_BLOB_BINS + 1, device=coordinates.device)
    distance = (edges - coordinates[..., None] * ONE_BLOB_BINS).clamp(-1, 1)
    return (distance * (15 - 10 * distance**2 + 3 * distance**4) / 16).diff(dim=-1)


def lookup_matrix(coordinates: Tensor, nodes: int) -> Tensor:
    """[coordinates, nodes]: linear interpolation between nodes, of which the first lies at 0 and the last at 1."""
    distance = coordinates[:, None] * (nodes - 1) - torch.arange(nodes, device=coordinates.device)
    return (1 - distance.abs()).clamp(min=0)


def cell_centres(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) / count
