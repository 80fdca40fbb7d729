"""The regulariser: smooth along edges, hardly at all across them.

The penalty is the sum over voxels of g' D g / 2, with g the volume's gradient. D comes from the local structure tensor
of the current estimate and is held fixed between updates, so the penalty's own gradient is one diffusion step.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..volume.matrices import along_axes, mirrored, spline_matrix

_WINDOW_SIGMA = 1.0
"""Voxels over which an edge's direction is measured."""
_FLAT_SLOPE = 0.025
"""Slopes well below this, in intensity range a voxel, have no direction and are smoothed evenly."""
_ISOTROPY = 0.02
"""Bounds the ratio of the smoothing along an edge to that across it."""
_EDGE_EXPONENT = 0.4
"""How fast smoothing falls with edge strength; total variation has 0.5."""
_RIPPLE = 0.04
"""The weight of second differences, which see the alternating patterns that central differences miss."""
_STEP = 2
"""Voxels between the points at which D is worked out."""
_PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))


class Smoothness:
    def __init__(self, like: Tensor) -> None:
        shape = like.shape
        self._shrink, self._grow = zip(*(map(like.new_tensor, _window_matrices(size)) for size in shape), strict=True)
        # Differences between neighbours, with a zero at either end: the volume is mirrored at its faces.
        self._steps = [like.new_zeros([size + (a == axis) for a, size in enumerate(shape)]) for axis in range(3)]
        self._slopes = like.new_empty(3, *shape)
        self._flux = like.new_empty(shape)
        self._diffusion: dict[tuple[int, int], Tensor] = {}
        self._ripple: list[Tensor] = []

    def follow(self, volume: Tensor) -> None:
        """Take the edges' directions and strengths from `volume`."""
        self._differentiate(volume)
        products = (torch.mul(self._slopes[a], self._slopes[b], out=self._flux) for a, b in _PAIRS)
        structure = [along_axes(self._shrink, product) / 4 for product in products]
        self._ripple.clear()
        for (a, b), coarse in zip(_PAIRS, _diffusion(*structure), strict=True):
            entry = along_axes(self._grow, coarse / 4)
            if a == b:
                # A second difference squared is twice the two steps squared less the central difference squared.
                self._ripple.append((_lower(entry, a) + _upper(entry, a)).mul_(8 * _RIPPLE))
                entry *= 1 - 4 * _RIPPLE
            self._diffusion[a, b] = self._diffusion[b, a] = entry

    def add_gradient(self, volume: Tensor, gradient: Tensor) -> None:
        self._differentiate(volume)
        for axis in range(3):
            flux = torch.mul(self._diffusion[axis, 0], self._slopes[0], out=self._flux)
            flux.addcmul_(self._diffusion[axis, 1], self._slopes[1]).addcmul_(self._diffusion[axis, 2], self._slopes[2])
            self._inner_steps(axis).mul_(self._ripple[axis]).add_(_lower(flux, axis)).add_(_upper(flux, axis))
            gradient.add_(_lower(self._steps[axis], axis)).sub_(_upper(self._steps[axis], axis))

    def _differentiate(self, volume: Tensor) -> None:
        """Fill the steps, and the slopes with twice the central differences."""
        for axis, steps in enumerate(self._steps):
            torch.sub(_upper(volume, axis), _lower(volume, axis), out=self._inner_steps(axis))
            torch.add(_lower(steps, axis), _upper(steps, axis), out=self._slopes[axis])

    def _inner_steps(self, axis: int) -> Tensor:
        return _upper(_lower(self._steps[axis], axis), axis)


def _lower(values: Tensor, axis: int) -> Tensor:
    return values.narrow(axis, 0, values.shape[axis] - 1)


def _upper(values: Tensor, axis: int) -> Tensor:
    return values.narrow(axis, 1, values.shape[axis] - 1)


def _window_matrices(size: int) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian window at every `_STEP` voxels, since the structure tensor is smooth, and the way back."""
    count = -(-size // _STEP)
    first = (size - 1 - _STEP * (count - 1)) / 2
    taps = np.arange(-4, size + 4)
    distance = np.abs(taps - (first + _STEP * np.arange(count))[:, None]) / _WINDOW_SIGMA
    shrink = (np.exp(-0.5 * distance**2) * (distance < 3.5)) @ np.eye(size)[mirrored(taps, size)]
    return shrink / shrink.sum(axis=1, keepdims=True), spline_matrix((np.arange(size) - first) / _STEP, count, order=1)


def _diffusion(kk: Tensor, jj: Tensor, ii: Tensor, kj: Tensor, ki: Tensor, ji: Tensor) -> list[Tensor]:
    """D, in the order of `_PAIRS`: shaped as the structure tensor's inverse squared, and weaker at strong edges."""
    strength = 1 + (kk + jj + ii) / _FLAT_SLOPE**2
    scale = 1 / (strength * _FLAT_SLOPE**2)
    floor = 1 / strength + _ISOTROPY * (1 - 1 / strength)
    kk, jj, ii = (entry * scale + floor for entry in (kk, jj, ii))
    kj, ki, ji = (entry * scale for entry in (kj, ki, ji))
    a, b, c = jj * ii - ji * ji, kk * ii - ki * ki, kk * jj - kj * kj  # the adjugate
    d, e, f = ki * ji - kj * ii, kj * ji - ki * jj, kj * ki - ji * kk
    diagonal = [a * a + d * d + e * e, d * d + b * b + f * f, e * e + f * f + c * c]
    others = [a * d + d * b + e * f, a * e + d * f + e * c, d * e + b * f + f * c]
    size = 3 * strength**-_EDGE_EXPONENT / sum(diagonal)
    return [entry * size for entry in diagonal + others]
