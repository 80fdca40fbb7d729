"""The two-factor field: MLP(coefficients(x) * basis(sawtooth(x)), one_blob(x)).

After Wei, Chen and Su, "Learning Two-factor Representation for Magnetic Resonance Image Super-resolution". Several
contrasts share the basis, and each has its own coefficients and its own MLP.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from ...runtime.transfers import constant
from ...volume.grid import Shape
from ...volume.matrices import along_axes
from .encoding import ONE_BLOB_BINS, cell_centres, look_up, lookup_matrix, one_blob, sawtooth

LEVEL_REPEATS = tuple(2 + 1.2 * level for level in range(6))

_BLOCK_CELLS = 32768
"""Cells whose MLP activations are computed at once on a CPU: few enough to stay in its cache."""


@dataclass(frozen=True)
class Level:
    """One basis grid."""

    nodes: Shape
    channels: int
    repeats: float
    """How often the sawtooth lays the grid along each axis."""
    cubic: bool = False
    ends: tuple[tuple[float, float], ...] = ((0, 1),) * 3
    """The coordinates between which it lies, along each axis."""

    def lookups(self, cells: Shape) -> list[np.ndarray]:
        """[cell, node] for each axis."""
        axes = zip(cells, self.nodes, self.ends, strict=True)
        return [lookup_matrix(count, nodes, self.repeats, self.cubic, ends) for count, nodes, ends in axes]

    def at(self, grid: Tensor, points: Tensor) -> Tensor:
        first, last = points.new_tensor(self.ends).T
        return look_up(grid, sawtooth((points - first) / (last - first), self.repeats), self.cubic)


@dataclass(frozen=True)
class Layout:
    levels: tuple[Level, ...]
    coefficient_nodes: Shape
    hidden: int
    contrasts: int = 1
    skips: bool = False
    """Whether the sum of the products is added to the MLP's output."""

    @property
    def coefficient_level(self) -> Level:
        return Level(self.coefficient_nodes, sum(level.channels for level in self.levels), 1)


class TwoFactorField(nn.Module):
    """`without` names parts to leave out, from `request.INR_PARTS`. Equal arguments give equal start values."""

    fixed_coefficients: Tensor
    """What stands for the coefficients where those are left out."""

    def __init__(self, layout: Layout, without: Collection[str] = ()) -> None:
        super().__init__()
        if "sawtooth" in without:
            layout = replace(layout, levels=tuple(replace(level, repeats=1) for level in layout.levels))
        self.layout = layout
        self.channels = channels = layout.coefficient_level.channels
        generator = torch.Generator().manual_seed(0)

        def uniform(inputs: int, *shape: int) -> nn.Parameter:
            values = 2 * torch.rand((layout.contrasts, *shape), generator=generator) - 1
            return nn.Parameter(values / math.sqrt(inputs))

        self.basis = nn.ParameterList([] if "basis" in without else map(_cosine_patterns, layout.levels))
        coefficients = torch.ones(layout.contrasts, channels, *layout.coefficient_nodes)
        self.coefficients = None if "coefficients" in without else nn.Parameter(coefficients)
        self.register_buffer("fixed_coefficients", torch.ones(layout.contrasts, channels, 1))
        inputs = channels + 3 * ONE_BLOB_BINS
        self.feature_weight = uniform(inputs, layout.hidden, channels)
        self.hidden_bias = uniform(inputs, layout.hidden, 1)
        self.output_weight = uniform(layout.hidden, 1, layout.hidden)
        self.output_bias = nn.Parameter(torch.zeros(layout.contrasts, 1, 1))
        self.blob_weight = None if "one-blob" in without else uniform(inputs, layout.hidden, 3, ONE_BLOB_BINS)

    def grids(self) -> list[nn.Parameter]:
        return [grid for grid in (*self.basis, self.coefficients) if grid is not None]

    def hidden_layer(self) -> list[nn.Parameter]:
        return [weight for weight in (self.feature_weight, self.hidden_bias, self.blob_weight) if weight is not None]

    def output_layer(self) -> list[nn.Parameter]:
        return [self.output_weight, self.output_bias]

    def at(self, points: Tensor) -> Tensor:
        """[contrast, n]: the field at scattered coordinates, [n, 3] in array order."""
        pairs = zip(self.basis, self.layout.levels, strict=False)
        basis = [level.at(grid, points) for grid, level in pairs]
        features = self.fixed_coefficients
        if self.coefficients is not None:
            features = look_up(self.coefficients.flatten(0, 1), points).view(-1, self.channels, len(points))
        features = features * torch.cat(basis) if basis else features
        bias: Tensor = self.hidden_bias
        if self.blob_weight is not None:
            bias = bias + self.blob_weight.flatten(2) @ one_blob(points).flatten(1).T
        return self.output(features, torch.baddbmm(bias, self.feature_weight, features).relu_())

    def output(self, features: Tensor, hidden: Tensor) -> Tensor:
        """From the products and the hidden layer's activations, both [contrast, unit, n]."""
        start = self.output_bias + features.sum(1, keepdim=True) if self.layout.skips else self.output_bias
        return torch.baddbmm(start, self.output_weight, hidden)[:, 0]


class Lattice:
    """A field on a regular lattice, where it needs only matrix products: no gather, scatter or `grid_sample`."""

    def __init__(self, field: TwoFactorField, cells: Shape) -> None:
        self.field, self.cells = field, cells
        device = field.output_weight.device

        def matrices(level: Level) -> list[Tensor]:
            return [constant(matrix, device) for matrix in level.lookups(cells)]

        self._blobs = [constant(one_blob(cell_centres(count)).T.numpy(), device) for count in cells]
        self.coefficient_lookup = matrices(field.layout.coefficient_level)
        self.basis_lookups = list(map(matrices, field.layout.levels))
        self._planes = max(1, _BLOCK_CELLS // (cells[1] * cells[2])) if device.type == "cpu" else cells[0]

    def coefficients(self) -> Tensor:
        """[contrast, channel, cell]."""
        if self.field.coefficients is None:
            return self.field.fixed_coefficients.expand(-1, -1, math.prod(self.cells))
        return along_axes(self.coefficient_lookup, self.field.coefficients).flatten(2)

    def basis(self) -> Tensor:
        """[channel, cell]."""
        if not self.field.basis:
            return self.field.output_bias.new_ones(1, 1).expand(self.field.channels, math.prod(self.cells))
        return torch.cat(
            [along_axes(*pair) for pair in zip(self.basis_lookups, self.field.basis, strict=True)]
        ).flatten(1)

    def render(self, coefficients: Tensor, basis: Tensor) -> Tensor:
        """[contrast, k, j, i], from the two factors."""
        blocks = [self.field.output(*block) for block in self._blocks(coefficients, basis)]
        return torch.cat(blocks, dim=1).view(-1, *self.cells)

    def _blocks(self, coefficients: Tensor, basis: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The products and the hidden layer's activations, for each run of planes."""
        field, plane = self.field, self.cells[1] * self.cells[2]
        # One-Blob's share of the first layer is a sum of one table an axis.
        by_plane, in_plane = field.hidden_bias.expand(-1, -1, self.cells[0]), field.hidden_bias.new_zeros(1, 1, 1, 1)
        if field.blob_weight is not None:
            k, j, i = (field.blob_weight[:, :, axis] @ blob for axis, blob in enumerate(self._blobs))
            by_plane, in_plane = by_plane + k, (j[..., None] + i[:, :, None]).flatten(2)[:, :, None]
        parts = coefficients.split(self._planes * plane, 2), basis.split(self._planes * plane, 1)
        for own, shared, bias in zip(*parts, by_plane.split(self._planes, 2), strict=True):
            features, start = own * shared, (bias[..., None] + in_plane).expand(-1, -1, -1, plane).flatten(2)
            yield features, torch.baddbmm(start, field.feature_weight, features).relu_()


def _cosine_patterns(level: Level) -> nn.Parameter:
    """A basis grid's start: the lowest-order cosines, one a channel."""
    orders: Sequence[tuple[int, ...]] = sorted(product(range(3), repeat=3), key=sum)[: level.channels]
    waves = [
        [torch.cos(math.pi * n * cell_centres(size)) for n, size in zip(o, level.nodes, strict=True)] for o in orders
    ]
    return nn.Parameter(torch.stack([k[:, None, None] * j[:, None] * i for k, j, i in waves]))
