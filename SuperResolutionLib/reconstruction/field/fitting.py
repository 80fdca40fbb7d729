"""Fitting the field on one tile, one group of its parameters at a time.

The MLP's output starts at zero, so the field is linear in each of its grids while the others stand still, and their
steps are conjugate gradients. The MLP comes last, with gradient steps of the length that is best for the objective.
So there is no learning rate, and nothing waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ...networks.inr.field import LEVEL_REPEATS, Lattice, Layout, Level, TwoFactorField
from ...runtime.products import along_all_axes
from ...volume.grid import Shape, as_shape
from .objective import Objective
from .preconditioner import Modes

NODE_SPACING = 1.2
"""The spacing of the finest basis grid, in voxels. No grid of the field is finer."""
_REPEATING_SPACING = 2.4
_COEFFICIENT_SPACING = 2.0
"""In sample spacings. Coefficients that changed faster would turn what no scan sees into what one contradicts."""
_HIDDEN = 8
_STEPS = 4
"""Steps of conjugate gradients before the edges are measured again."""
_MOST_START = 3.0
"""The largest start value of a coefficient, at the strongest edges."""
_MOST_FREEDOM = 30.0
"""The most that a step is lengthened at an edge, where the penalty hardly resists."""
_FAINT = 0.002
"""As a share of the intensity range. Where one factor is fainter than this, the other's steps grow no further."""
_REPEATING_START = 0.01
_FEATURE_GAIN = 100.0
"""On the MLP's start values: products of a hundredth of the intensity range should reach its kinks."""
_OUTPUT_TRIAL, _HIDDEN_TRIAL, _LONGEST_STEP = 1e-3, 0.05, 10.0
"""The largest change of a weight of the MLP in the step that is tried, and the most trials that a step may be."""
_TINY = 1e-20

Map = Callable[[Tensor], Tensor]


def field_for(
    cells: Shape, anchor: np.ndarray, ratios: ArrayLike, band: ArrayLike, contrasts: int, without: Collection[str]
) -> TwoFactorField:
    """One that is zero everywhere.

    The finest grid's nodes are counted from `anchor`, in cells from the lattice's corner, so that tiles share them.
    Along each axis, the thickest samples are `ratios` cells apart, and the scans hold the share `band` of the cells'
    frequencies.
    """

    def nodes(spacing: ArrayLike) -> Shape:
        return as_shape(np.maximum(np.divide(cells, np.maximum(spacing, np.divide(1, band))), 2))

    pitch = np.maximum(NODE_SPACING, np.divide(1, band))
    first = np.rint(-anchor / pitch)
    counts = np.clip(np.rint((cells - anchor) / pitch) - first, 1, cells)
    ends = (anchor + pitch * np.array([first, first + counts])) / cells
    finest = Level(as_shape(counts), contrasts, 1, True, tuple(map(tuple, ends.T.round(9).tolist())))
    repeating = Level(nodes(_REPEATING_SPACING * LEVEL_REPEATS[0]), 1, LEVEL_REPEATS[0])
    coefficient_nodes = nodes(_COEFFICIENT_SPACING * np.maximum(ratios, 1))
    field = TwoFactorField(Layout((finest, repeating), coefficient_nodes, _HIDDEN, contrasts, skips=True), without)
    with torch.no_grad():
        # Each contrast begins with one map of the finest grid for itself.
        field.fixed_coefficients.copy_(torch.eye(contrasts, field.channels)[..., None])
        if field.coefficients is not None:
            field.coefficients.copy_(field.fixed_coefficients[..., None, None])
        for grid in field.basis[1:]:
            grid.fill_(_REPEATING_START)
        field.grids()[0].zero_()
        field.feature_weight.mul_(_FEATURE_GAIN)
        field.output_weight.zero_()
    return field


def finest_lookups(field: TwoFactorField, cells: Shape) -> list[np.ndarray]:
    """The look-up matrices of the field's finest grid, one an axis."""
    return (field.layout.levels[0] if field.basis else field.layout.coefficient_level).lookups(cells)


class Fit:
    """`volumes`, [contrast, k, j, i], are `under` plus the field. It needs torch's gradients to be off."""

    def __init__(self, field: TwoFactorField, under: Tensor, objective: Objective, modes: Sequence[Modes]) -> None:
        self._field, self._under, self._objective, self._modes = field, under, objective, modes
        self._lattice = Lattice(field, as_shape(under.shape[1:]))
        self.volumes = under.clone()
        # With no basis, each contrast's first coefficient stands for its map.
        self._maps = field.basis[0] if field.basis else field.grids()[0][:, 0]
        self._has_both = bool(field.basis) and field.coefficients is not None
        self._coefficients: Tensor | None = None
        """[contrast, channel, k, j, i]. None while each contrast has its own map, times 1."""

    def begin_at(self, volumes: Tensor, at_edges: bool) -> None:
        """As nearly as the finest grid can. Coefficients that start larger `at_edges` let those settle sooner."""
        change = volumes - self._under
        if at_edges and self._has_both:
            self._objective.measure_edges(volumes)
            grid, back = self._field.grids()[-1], [matrix.T for matrix in self._lattice.coefficient_lookup]
            means = [matrix / matrix.sum(1, keepdim=True) for matrix in back]
            for number, freedom in enumerate(self._objective.freedom()):
                grid[number, number] = along_all_axes(means, freedom).sqrt_().clamp_(1, _MOST_START)
            self._coefficients = _each(self._lattice.coefficient_lookup, grid)
            change /= self._coefficients.diagonal().movedim(-1, 0)
        amounts = torch.stack([modes.of(own) for modes, own in zip(self._modes, change, strict=True)])
        self._add_to_maps(amounts)
        self.volumes += self._pushed(amounts)

    def step_basis(self) -> None:
        self._objective.measure_edges(self.volumes)
        compliance = torch.stack([modes.compliance for modes in self._modes])
        unseen = torch.stack([modes.unseen for modes in self._modes])
        extra = self._objective.freedom()
        if self._coefficients is not None:
            extra /= self._coefficients.diagonal().movedim(-1, 0).square().clamp_(min=1)
        extra.sub_(1).clamp_(0, _MOST_FREEDOM)

        def guess(descent: Tensor) -> Tensor:
            """The modes assume an even penalty, so what no scan sees gets a further step at edges."""
            parts = zip(self._modes, descent * unseen, extra, strict=True)
            at_edges = _stacked([modes.of(modes.voxels(own).mul_(more)) for modes, own, more in parts])
            return torch.addcmul(descent * compliance, at_edges, unseen)

        self._add_to_maps(self._descend(self._pushed, self._pulled, guess))

    def step_coefficients(self) -> None:
        if self._has_both:
            grid, lookup = self._field.grids()[-1], self._lattice.coefficient_lookup
            basis = self._lattice.basis().unflatten(1, self._lattice.cells)
            grid.add_(self._descend_on_grid(lookup, basis[None], shared=False))
            self._coefficients = _each(lookup, grid)

    def step_repeating_basis(self) -> None:
        if self._has_both and self._coefficients is not None:
            grid = self._field.basis[1]
            grid.add_(self._descend_on_grid(self._lattice.basis_lookups[1], self._coefficients[:, -1:], shared=True))

    def step_output_layer(self) -> None:
        """No grid may take a step after this."""
        self._step_layer(self._field.output_layer(), _OUTPUT_TRIAL)

    def step_hidden_layer(self) -> None:
        self._step_layer(self._field.hidden_layer(), _HIDDEN_TRIAL)

    def _step_layer(self, weights: list[Any], trial_size: float) -> None:
        lattice = self._lattice
        factors = lattice.coefficients(), lattice.basis()
        with torch.enable_grad():
            rendered = lattice.render(*factors)
        descent = self._objective.descent(self._under + rendered)
        trials = list(torch.autograd.grad(rendered, weights, descent))
        largest = torch.stack([trial.abs().max() for trial in trials]).max()
        torch._foreach_mul_(trials, trial_size / (largest + _TINY))
        torch._foreach_add_(weights, trials)
        move = lattice.render(*factors).sub_(rendered)
        length = _dot(descent, move) / (_TINY - _dot(move, self._objective.descent_change(move)))
        torch._foreach_mul_(trials, length.clamp_(0, _LONGEST_STEP) - 1)
        torch._foreach_add_(weights, trials)

    def render(self) -> Tensor:
        """[contrast, k, j, i]: the field alone."""
        return self._lattice.render(self._lattice.coefficients(), self._lattice.basis())

    def _descend(self, pushed: Map, pulled: Map, guessed: Map) -> Tensor:
        """Preconditioned conjugate gradients. `pushed` takes parameters to volumes, and `pulled` is its transpose."""
        descent = pulled(self._objective.descent(self.volumes))
        direction, total, before = torch.zeros_like(descent), torch.zeros_like(descent), descent.new_ones(())
        for _ in range(_STEPS):
            guess = guessed(descent)
            energy = _dot(descent, guess)
            direction = guess.addcmul_(direction, energy / (before + _TINY))
            move = pushed(direction)
            change = pulled(self._objective.descent_change(move))
            length, before = energy / _dot(direction, change).abs_().add_(_TINY), energy
            total.addcmul_(direction, length)
            descent.addcmul_(change, length)
            self.volumes.addcmul_(move, length)
        return total

    def _descend_on_grid(self, lookup: Sequence[Tensor], other: Tensor, *, shared: bool) -> Tensor:
        """For a grid whose channels multiply the `other` factor's, [contrast, channel, k, j, i]."""
        back = [matrix.T.contiguous() for matrix in lookup]

        def on_nodes(values: Tensor) -> Tensor:
            return _each(back, values.sum(0) if shared else values)

        return self._descend(
            lambda nodes: _mixed(other, _each(lookup, nodes)),
            lambda forces: on_nodes(other * forces[:, None]),
            on_nodes(other.square().add_(_FAINT**2)).reciprocal_().mul,
        )

    def _add_to_maps(self, amounts: Tensor) -> None:
        self._maps.add_(torch.stack([modes.nodes(own) for modes, own in zip(self._modes, amounts, strict=True)]))

    def _pushed(self, amounts: Tensor) -> Tensor:
        maps = _stacked([modes.voxels(own) for modes, own in zip(self._modes, amounts, strict=True)])
        return maps if self._coefficients is None else _mixed(self._coefficients[:, : len(maps)], maps)

    def _pulled(self, forces: Tensor) -> Tensor:
        if self._coefficients is not None:
            forces = _mixed(self._coefficients[:, : len(forces)].transpose(0, 1), forces)
        return _stacked([modes.of(force) for modes, force in zip(self._modes, forces, strict=True)])


def _mixed(first: Tensor, second: Tensor) -> Tensor:
    """The sum of their products over the fourth axis from the last."""
    (a, b), *others = zip(first.unbind(-4), second.unbind(-4), strict=True)
    total = a * b
    for a, b in others:
        total.addcmul_(a, b)
    return total


def _each(matrices: Sequence[Tensor], values: Tensor) -> Tensor:
    """`along_all_axes`, for each volume in the last three axes."""
    volumes = _stacked([along_all_axes(matrices, volume) for volume in values.flatten(0, -4)])
    return volumes.unflatten(0, values.shape[:-3])


def _stacked(volumes: list[Tensor]) -> Tensor:
    return volumes[0][None] if len(volumes) == 1 else torch.stack(volumes)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return torch.dot(first.reshape(-1), second.reshape(-1))
