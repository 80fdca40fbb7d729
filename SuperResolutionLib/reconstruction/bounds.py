"""The values that a result may take, going by the scans' samples around each voxel.

A result may leave the range of its neighbouring samples only at a thin valley or ridge, which blur has made shallower,
and there in proportion to that valley's own depth. Beside a step there is no such valley, so no halo can form beside
metal, bone or air.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..physics.operator import Operator, as_tensor
from ..physics.separable import SeparableOperator
from ..runtime.products import product
from ..volume.intensity import IntensityScale
from ..volume.matrices import along_axes, linear_matrix

_DEEPENING_BEYOND = 0.25
"""How far a valley may go below the darkest value of the whole scan, over its depth."""
_DARKENING = 0.02
"""Of the intensity range, below the darkest sample nearby. A pocket darker than that would read as fat or air."""
_LEAST_RATIO = 1.5
"""An axis that is enlarged less has no voxels midway between its samples."""


def local_bounds(
    first: Operator, others: Sequence[Operator], intensity: IntensityScale, deepening: float, continued: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each voxel. The greatest are the least of the negated scans.

    As far as the scans are `continued`, 0 to 1, what an outermost slice alone shows counts as a step and not as a
    valley. It may be that slice's own brightness, which further scans or a network would squeeze into a thin band.
    """
    bounds = []
    covers = [each.interpolate(each.weights) for each in others] if isinstance(first, SeparableOperator) else []
    for sign, extreme, floor in ((1, intensity.lowest, intensity.floor), (-1, intensity.highest, -np.inf)):
        least = sign * (extreme - intensity.offset) / intensity.span
        samples = sign * first.samples
        values = torch.maximum(_deepened(samples, least, deepening, continued), samples.clamp(max=floor))
        if not isinstance(first, SeparableOperator):  # slices that moved leave gaps, with no samples around them
            bounds.append(values.min())
            continue
        if sign > 0:
            # At the scan's faces, the darker tissue of a partial volume may lie outside it.
            inner = (slice(1, -1),) * 3
            values[inner] = torch.maximum(values[inner], _least(samples)[inner] - _DARKENING)
        bound = _on_tile(first, values)
        for operator, cover in zip(others, covers, strict=True):
            values = _least(_deepened(sign * operator.samples, least, deepening, continued))
            other = (operator.interpolate(values * operator.weights) / cover).clamp_(min=floor)
            bound = torch.where(cover > 0.5, torch.minimum(bound, other), bound)
        bounds.append(bound.contiguous())
    return bounds[0], bounds[1].neg_()


def _on_tile(operator: SeparableOperator, values: Tensor) -> Tensor:
    """For each voxel, the least of the `values` of the samples around it."""
    coarse = [axis for axis in range(3) if operator.ratios[axis] >= _LEAST_RATIO and values.shape[axis] > 1]
    matrices = [*operator.interpolation]
    for axis in coarse:
        count = values.shape[axis]
        positions = np.interp(np.arange(2 * count - 1) / 2, np.arange(count), operator.centres[axis])
        matrices[axis] = as_tensor(linear_matrix(positions, operator.tile.shape[axis]), values.device)
    values = _least(values, {0, 1, 2} - {*coarse})
    for axis in coarse:
        values = _at_and_between(values.movedim(axis, 0)).movedim(0, axis)
    return along_axes(matrices, values.contiguous(), product)


def _at_and_between(values: Tensor) -> Tensor:
    """Along axis 0, the least at each sample and midway between each two.

    Between two samples lies what they show and, if the lower is a partial volume, some of what lies beyond that one.
    What lies beyond the higher does not: the air over a skull must not allow a dark band under it.
    """
    padded, before, after = torch.cat([values[:1], values, values[-1:]]), values[:-1], values[1:]
    lower, beyond = torch.minimum(before, after), torch.where(before < after, padded[:-3], padded[3:])
    between = lower - torch.minimum((lower - beyond).clamp_(min=0), (after - before).abs_())
    nodes = values.new_empty(2 * len(values) - 1, *values.shape[1:])
    nodes[1::2], nodes[0], nodes[-1] = between, between[0], between[-1]
    torch.maximum(between[:-1], between[1:], out=nodes[2:-1:2])
    return nodes


def _deepened(samples: Tensor, least: float, deepening: float, continued: float) -> Tensor:
    """Each sample, less a multiple of its depth below what would fill the valleys.

    `continued` is how far the outermost samples are taken to go on beyond the faces.
    """
    filled = _least(neighbourhood_maximum(samples))
    if continued:
        padded = functional.pad(samples[None], (1,) * 6, "replicate")[0]
        filled.lerp_(_least(neighbourhood_maximum(padded))[1:-1, 1:-1, 1:-1], continued)
    depth = filled.sub_(samples)
    return torch.maximum(samples - deepening * depth, samples.clamp(max=least) - _DEEPENING_BEYOND * depth)


def _least(values: Tensor, axes: Iterable[int] = range(3)) -> Tensor:
    """Of each sample and its neighbours. Shifted slices are several times faster than pooling."""
    for axis in axes:
        least, length = values.clone(), values.shape[axis] - 1
        for here, beside in ((0, 1), (1, 0)):
            part = least.narrow(axis, here, length)
            torch.minimum(part, values.narrow(axis, beside, length), out=part)
        values = least
    return values


def neighbourhood_maximum(values: Tensor, axes: Iterable[int] = range(3)) -> Tensor:
    return -_least(-values, axes)
