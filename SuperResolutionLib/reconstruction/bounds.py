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

from ..physics.operator import Operator
from ..physics.separable import SeparableOperator
from ..runtime.products import product
from ..runtime.transfers import constant
from ..volume.intensity import IntensityScale
from ..volume.matrices import along_axes, linear_matrix
from ..volume.orientation import anatomical_order

UNDERSHOOT = 1.4
"""How far a valley may deepen, over its depth in the scan."""
_UNDERSHOOT_BEYOND = 0.25
"""How far a valley may go below the darkest value of the whole scan, over its depth."""
_FAINT_DEPTH = 0.1
"""As a share of the contrast around a valley.

A shallower one is noise beside an edge, and deepening it would line the edge.
"""
_DRAINING = 2
"""Pixels over which a valley drains into a plain of its own level, as where a slice just touches the skull's inside."""
_LEAST_RATIO = 1.5
"""An axis that is enlarged less has no voxels midway between its samples."""


def local_bounds(
    first: Operator, others: Sequence[Operator], intensity: IntensityScale, undershoot: float = UNDERSHOOT
) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each voxel. The greatest are the least of the negated scans."""
    own = _least_and_negated_greatest(first, intensity, undershoot)
    if not isinstance(first, SeparableOperator):  # slices that moved leave gaps, with no samples around them
        return own[0].min(), -own[1].min()
    bounds = [_on_tile(first, values, sign, not others).contiguous() for values, sign in zip(own, (1, -1), strict=True)]
    for operator in others:
        cover = operator.interpolate(operator.weights)
        for side, values in enumerate(_least_and_negated_greatest(operator, intensity, undershoot)):
            other = operator.interpolate(_least(values) * operator.weights) / cover
            bounds[side] = torch.where(cover > 0.5, torch.minimum(bounds[side], other), bounds[side])
    return bounds[0], bounds[1].neg_()


def _least_and_negated_greatest(operator: Operator, intensity: IntensityScale, undershoot: float) -> list[Tensor]:
    """Each sample, less a multiple of its depth below what would fill the valleys; and the same of the negated scan."""
    samples = operator.samples.detach()
    ratios = operator.ratios if isinstance(operator, SeparableOperator) else ()
    signed, sharp = (samples, -samples), [axis for axis, ratio in enumerate(ratios) if ratio < _LEAST_RATIO]
    eroded = [_least(values) for values in signed]
    faint = torch.add(*map(_least, eroded)).mul_(_FAINT_DEPTH).square_().add_(1e-20)
    extremes = np.array([(intensity.lowest, intensity.highest), intensity.limits]) - intensity.offset
    deepened = []
    for values, other, (least, limit) in zip(
        signed, eroded[::-1], (extremes / intensity.span * (1, -1)).T.tolist(), strict=True
    ):
        filled = _least(-other)
        for _ in range(_DRAINING if sharp else 0):
            filled = torch.maximum(_least(filled, sharp), values)
        depth = filled.sub_(values)
        squared = depth.square()
        depth = depth.mul_(squared).div_(squared.add_(faint))
        beyond = torch.add(values.clamp(max=least), depth, alpha=-_UNDERSHOOT_BEYOND)
        beyond = torch.maximum(beyond, values.clamp(max=limit))
        deepened.append(torch.maximum(torch.add(values, depth, alpha=-undershoot), beyond))
    return deepened


def _on_tile(operator: SeparableOperator, values: Tensor, sign: int, is_alone: bool) -> Tensor:
    """For each voxel, the least of the `values` of the samples around it. They come from the samples times `sign`."""
    axes = anatomical_order(operator.tile)  # their order matters, and must not be that of the storage
    coarse = [axis for axis in axes if operator.ratios[axis] >= _LEAST_RATIO and values.shape[axis] > 1]
    sharp, matrices = {0, 1, 2} - {*coarse}, [*operator.interpolation]
    values = _least(values, sharp)
    for axis in coarse:
        values, centres = values.movedim(axis, 0), operator.centres[axis]
        positions = np.interp(np.arange(2 * len(values) - 1) / 2, np.arange(len(values)), centres)
        if is_alone and sign > 0 and len(coarse) == 1:
            # What darkens an outermost slice, such as the air over a head, lies beyond its centre. Nearer, it would
            # read as a pocket under the skull. Other series would show where it lies.
            outer, ends = (
                values[:: len(values) - 1].clone(),
                operator.samples.detach().movedim(axis, 0)[:: len(values) - 1],
            )
            values[:: len(values) - 1] = _least(sign * ends, (1, 2))
            values = torch.cat([outer[:1], _at_and_between(values), outer[1:]])
            positions = np.array([centres[0] - 1, *positions, centres[-1] + 1])
        else:
            values = _at_and_between(values)
        values, matrices[axis] = (
            values.movedim(0, axis),
            constant(linear_matrix(positions, operator.tile.shape[axis]), values.device),
        )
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


def _least(values: Tensor, axes: Iterable[int] = range(3)) -> Tensor:
    """The least of each sample and its neighbours. Shifted slices are several times faster than pooling."""
    for axis in axes:
        least, length = values.clone(), values.shape[axis] - 1
        for here, beside in ((0, 1), (1, 0)):
            part = least.narrow(axis, here, length)
            torch.minimum(part, values.narrow(axis, beside, length), out=part)
        values = least
    return values


def neighbourhood_maximum(values: Tensor, axes: Iterable[int] = range(3)) -> Tensor:
    return -_least(-values, axes)
