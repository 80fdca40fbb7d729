"""The two-factor field: MLP(coefficients(x) * basis(sawtooth(x)), one_blob(x)).

After Wei, Chen and Su, "Learning Two-factor Representation for Magnetic Resonance Image Super-resolution".
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...volume.grid import Shape
from ...volume.matrices import along_axes
from .encoding import ONE_BLOB_BINS, cell_centres, lookup_matrix, one_blob, sawtooth

LEVEL_REPEATS = tuple(2 + 1.2 * level for level in range(6))

_BLOCK_CELLS = 8192
"""Cells whose MLP activations are computed at once on a CPU: few enough to stay in its cache."""


@dataclass(frozen=True)
class Level:
    """One basis grid."""

    nodes: Shape
    channels: int
    repeats: float
    """How often the sawtooth lays the grid along each axis."""


@dataclass(frozen=True)
class Layout:
    levels: tuple[Level, ...]
    coefficient_nodes: Shape
    hidden: int
    cell: int = 1
    """One MLP evaluation gives the values of a cube of this many voxels a side."""


class TwoFactorField(nn.Module):
    """`without` names parts to leave out, from `request.INR_PARTS`. Equal arguments give equal start values."""

    def __init__(self, layout: Layout, without: Collection[str] = ()) -> None:
        super().__init__()
        if "sawtooth" in without:
            layout = replace(layout, levels=tuple(replace(level, repeats=1) for level in layout.levels))
        self.layout = layout
        channels = sum(level.channels for level in layout.levels)
        generator = torch.Generator().manual_seed(0)

        def uniform(inputs: int, *shape: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(inputs))

        self.basis = nn.ParameterList([] if "basis" in without else map(_cosine_patterns, layout.levels))
        self.coefficients = (
            None if "coefficients" in without else nn.Parameter(torch.ones(channels, *layout.coefficient_nodes))
        )
        inputs = channels + 3 * ONE_BLOB_BINS
        self.feature_weight = uniform(inputs, layout.hidden, channels)
        self.hidden_bias = uniform(inputs, layout.hidden)
        self.output_weight = uniform(layout.hidden, layout.cell**3, layout.hidden)
        self.output_bias = nn.Parameter(torch.zeros(layout.cell**3))
        self.blob_weight = None if "one-blob" in without else uniform(inputs, 3, ONE_BLOB_BINS, layout.hidden)

    def grids(self) -> list[nn.Parameter]:
        return [grid for grid in (*self.basis, self.coefficients) if grid is not None]

    def mlp(self) -> list[nn.Parameter]:
        weights = (self.feature_weight, self.hidden_bias, self.output_weight, self.output_bias, self.blob_weight)
        return [weight for weight in weights if weight is not None]

    def at(self, points: Tensor) -> Tensor:
        """[n, cell ** 3]: the field at scattered coordinates, [n, 3] in array order."""

        def look_up(grid: Tensor, where: Tensor) -> Tensor:
            where = (2 * where - 1).flip(-1)[None, None, None]
            return functional.grid_sample(grid[None], where, align_corners=True)[0, :, 0, 0]

        pairs = zip(self.basis, self.layout.levels, strict=False)
        basis = [look_up(grid, sawtooth(points, level.repeats)) for grid, level in pairs]
        features = _product(basis, None if self.coefficients is None else look_up(self.coefficients, points))
        hidden = functional.linear(features.T, self.feature_weight, self.hidden_bias)
        if self.blob_weight is not None:
            hidden = hidden + one_blob(points).flatten(1) @ self.blob_weight.flatten(0, 1)
        return functional.linear(hidden.relu(), self.output_weight, self.output_bias)


class Lattice:
    """A field on a regular lattice, where it needs only matrix products: no gather, scatter or `grid_sample`."""

    def __init__(self, field: TwoFactorField, cells: Shape) -> None:
        self.field, self.cells = field, cells
        device = field.output_weight.device
        centres = [cell_centres(count).to(device) for count in cells]
        self._blobs = [one_blob(axis) for axis in centres]
        self._coefficient_lookup = list(map(lookup_matrix, centres, field.layout.coefficient_nodes))
        self._basis_lookups = [
            [None] * 3  # a level with a node for each cell is read as it is
            if level.nodes == cells and level.repeats == 1
            else [lookup_matrix(sawtooth(axis, level.repeats), n) for axis, n in zip(centres, level.nodes, strict=True)]
            for level in field.layout.levels
        ]
        self._planes = max(1, _BLOCK_CELLS // (cells[1] * cells[2])) if device.type == "cpu" else cells[0]

    def render(self, gain: float = 1.0) -> Tensor:
        """`gain` times the field, with `layout.cell` voxels for each cell along each axis."""
        side = self.field.layout.cell
        blocks = [
            block.view(side, side, side, -1, *self.cells[1:]).permute(3, 0, 4, 1, 5, 2) for block in self._blocks(gain)
        ]
        return torch.cat(blocks).reshape([side * count for count in self.cells])

    def _blocks(self, gain: float) -> Iterator[Tensor]:
        """[cell ** 3, cells] for each run of planes."""
        field = self.field
        basis = [along_axes(lookup, grid) for lookup, grid in zip(self._basis_lookups, field.basis, strict=False)]
        coefficients = None if field.coefficients is None else along_axes(self._coefficient_lookup, field.coefficients)
        features = _product(basis, coefficients)
        # One-Blob's share of the first layer is a sum of one table an axis.
        by_plane = field.hidden_bias[:, None].expand(-1, self.cells[0])
        in_plane = by_plane.new_zeros(field.layout.hidden, 1, 1)
        if field.blob_weight is not None:
            k, j, i = ((blob @ weight).T for blob, weight in zip(self._blobs, field.blob_weight, strict=True))
            by_plane, in_plane = by_plane + k, (j[:, :, None] + i[:, None]).flatten(1)[:, None]
        output_weight, output_bias = gain * field.output_weight, gain * field.output_bias[:, None]
        for block, bias in zip(features.split(self._planes, 1), by_plane.split(self._planes, 1), strict=True):
            hidden = (field.feature_weight @ block.flatten(1)).view(*bias.shape, -1) + in_plane
            yield torch.addmm(output_bias, output_weight, hidden.add_(bias[..., None]).relu_().flatten(1))


def _product(basis: Sequence[Tensor], coefficients: Tensor | None) -> Tensor:
    if coefficients is None:
        return torch.cat(list(basis))
    return torch.cat(list(basis)) * coefficients if basis else coefficients


def _cosine_patterns(level: Level) -> nn.Parameter:
    """A basis grid's start: the lowest-order cosines, one a channel."""
    orders = sorted(product(range(3), repeat=3), key=sum)[: level.channels]
    waves = [
        [torch.cos(math.pi * n * cell_centres(size)) for n, size in zip(o, level.nodes, strict=True)] for o in orders
    ]
    return nn.Parameter(torch.stack([k[:, None, None] * j[:, None] * i for k, j, i in waves]))
