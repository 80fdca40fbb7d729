"""The edge prior: smooth along edges, hardly at all across them. It needs no training.

The penalty is the sum over voxels of g' D g / 2, with g the volume's gradient. D comes from the local structure tensor
of the current estimate and is held fixed between updates, so a step on the penalty is one of anisotropic diffusion.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..runtime.products import along_all_axes
from ..runtime.transfers import constant
from ..volume.matrices import mirrored, spline_matrix

_RIPPLE = 0.05
"""The weight of second differences, which see the alternating patterns that central differences miss."""
_STEP_SIZE = 1.08
"""Over the penalty's curvature near a voxel. With momentum, more is not stable."""
STRIDE = 2
"""Voxels between the points at which D is worked out."""
_PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))


@dataclass(frozen=True)
class EdgeSettings:
    flat_slope: float
    """Slopes well below this, in intensity range a voxel, have no direction and are smoothed evenly."""
    exponent: float
    """How fast smoothing falls with edge strength; total variation has 0.5."""
    window: float
    """The standard deviation, in voxels, of the neighbourhood over which an edge's direction is measured."""
    updates: Container[int]
    """The steps before which the edges are measured again."""
    isotropy: float | Tensor = 0.045
    """Bounds the ratio of the smoothing along an edge to that across it."""


class EdgePrior:
    """Volumes are worked on as flat rows, in which a neighbour is a fixed stride away and every pass is contiguous."""

    QUIET_VARIANCE = _STEP_SIZE / 3
    """The `variance` where there is no edge."""

    def __init__(self, like: Tensor, settings: EdgeSettings, bounds: tuple[Tensor, Tensor] | None = None) -> None:
        self._shape, self._settings, self._bounds = like.shape, settings, bounds
        matrices = ([constant(m, like.device) for m in window_matrices(size, settings.window)] for size in like.shape)
        self._shrink, self._grow, self._spread = zip(*matrices, strict=True)
        count = like.numel()
        self._strides = (like.shape[1] * like.shape[2], like.shape[2], 1)
        # Differences to the next voxel, after one stride of zeros. They are zero at the far face too: it is a mirror.
        self._steps = [like.new_zeros(count + stride) for stride in self._strides]
        self._slopes = like.new_empty(3, count)
        self._flux, self._force = like.new_empty(2, count)
        self._axes = [
            _Axis(steps, stride, self._slopes[axis], self._flux, like.shape, axis)
            for axis, (steps, stride) in enumerate(zip(self._steps, self._strides, strict=True))
        ]
        self._diffusion: dict[tuple[int, int], Tensor] = {}
        self._ripple: list[Tensor] = []
        self.variance = like
        self._strength = like

    def update(self, volume: Tensor, step: int) -> bool:
        if step not in self._settings.updates:
            return False
        structure = self._edges(volume)
        self._strength = 1 + (structure[0] + structure[1] + structure[2]) / self._settings.flat_slope**2
        entries = _diffusion(structure, self._strength, self._settings)
        self._ripple.clear()
        for (a, b), coarse in zip(_PAIRS, entries, strict=True):
            # A second difference squared is twice the two steps squared less the central difference squared.
            entry = along_all_axes(self._grow, coarse * ((1 - 4 * _RIPPLE * (a == b)) / 4)).view(-1)
            if a == b:
                stride = self._strides[a]
                self._ripple.append((entry[:-stride] + entry[stride:]).mul_(8 * _RIPPLE / (1 - 4 * _RIPPLE)))
            self._diffusion[a, b] = self._diffusion[b, a] = entry
        curvature = sum(entries[:3]) + 2 * (entries[3].abs() + entries[4].abs() + entries[5].abs())
        self.variance = along_all_axes(self._spread, curvature / _STEP_SIZE).reciprocal_()
        return True

    def step(self, volume: Tensor, back_projection: Tensor) -> None:
        volume.addcmul_(self.variance, self.force(volume, back_projection))

    def force(self, volume: Tensor, back_projection: Tensor) -> Tensor:
        """`back_projection` less the penalty's gradient, in scratch space."""
        self._penalised(volume)
        force, (along_k, along_j, along_i) = back_projection.view(-1), (axis.slopes for axis in self._axes)
        for number, axis in enumerate(self._axes):
            flux = torch.mul(self._diffusion[number, 0], along_k, out=self._flux)
            flux.addcmul_(self._diffusion[number, 1], along_j).addcmul_(self._diffusion[number, 2], along_i)
            torch.addcmul(axis.flux_here, axis.inner, self._ripple[number], out=axis.inner).add_(axis.flux_next)
            axis.far_face.zero_()
            force = torch.add(force, axis.to_next, out=self._force).sub_(axis.from_previous)
        return force.view(self._shape)

    def project(self, volume: Tensor) -> Tensor:
        return volume if self._bounds is None else volume.clamp_(*self._bounds)

    def edge_strength(self) -> Tensor:
        """For each voxel, the squared slope over that of quiet tissue, plus 1."""
        return along_all_axes(self._grow, self._strength)

    def _edges(self, volume: Tensor) -> list[Tensor]:
        """The structure tensor that D is made from."""
        self._differentiate(volume.view(-1))
        return self._structure()

    def _penalised(self, volume: Tensor) -> None:
        """Fill the steps and slopes with those that the penalty counts."""
        self._differentiate(volume.view(-1))

    def _structure(self) -> list[Tensor]:
        """The structure tensor of the slopes, at every `STRIDE` voxels, in the order of `_PAIRS`."""
        products = (torch.mul(self._axes[a].slopes, self._axes[b].slopes, out=self._flux) for a, b in _PAIRS)
        return [along_all_axes(self._shrink, product.view(self._shape)) / 4 for product in products]

    def _differentiate(self, flat: Tensor, less: Sequence[tuple[Tensor, list[Tensor]]] = ()) -> None:
        """Fill the steps, and the slopes with twice the central differences. `less` are factors and other steps."""
        for number, (axis, stride) in enumerate(zip(self._axes, self._strides, strict=True)):
            torch.sub(flat[stride:], flat[:-stride], out=axis.inner)
            for factor, others in less:
                axis.to_next.addcmul_(factor, others[number][stride:], value=-1)
            axis.far_face.zero_()
            torch.add(axis.from_previous, axis.to_next, out=axis.slopes)


class _Axis:
    """Views of a prior's scratch space along one axis. Making them anew would be half of a step's calls."""

    def __init__(self, steps: Tensor, stride: int, slopes: Tensor, flux: Tensor, shape: torch.Size, axis: int) -> None:
        self.to_next, self.from_previous, self.inner = steps[stride:], steps[:-stride], steps[stride:-stride]
        self.far_face = self.to_next.view(shape).select(axis, -1)
        self.slopes, self.flux_here, self.flux_next = slopes, flux[:-stride], flux[stride:]


@lru_cache(64)
def window_matrices(size: int, sigma: float) -> tuple[np.ndarray, ...]:
    """A Gaussian window at every `STRIDE` voxels; the way back; and that, averaged over a voxel's neighbours."""
    count, first = -(-size // STRIDE), (STRIDE - 1) / 2
    taps = np.arange(-8, size + 8)
    distance = np.abs(taps - (first + STRIDE * np.arange(count))[:, None]) / sigma
    shrink = np.zeros((size, count))
    np.add.at(shrink, mirrored(taps, size), (np.exp(-0.5 * distance**2) * (distance < 4)).T)
    grows = [spline_matrix((np.arange(size) + shift - first) / STRIDE, count, order=1) for shift in (0, -1, 1)]
    matrices = (shrink / shrink.sum(axis=0)).T, grows[0], np.mean(grows, axis=0)
    return tuple(np.ascontiguousarray(matrix, np.float32) for matrix in matrices)


def _diffusion(structure: list[Tensor], strength: Tensor, settings: EdgeSettings) -> list[Tensor]:
    """D, in the order of `_PAIRS`: shaped as the structure tensor's inverse squared, and weaker at strong edges."""
    quiet = strength.reciprocal()
    scale, floor = quiet / settings.flat_slope**2, quiet * (1 - settings.isotropy) + settings.isotropy
    kk, jj, ii = (torch.addcmul(floor, entry, scale) for entry in structure[:3])
    kj, ki, ji = (entry * scale for entry in structure[3:])
    a, b, c = jj * ii - ji * ji, kk * ii - ki * ki, kk * jj - kj * kj  # the adjugate
    d, e, f = ki * ji - kj * ii, kj * ji - ki * jj, kj * ki - ji * kk
    diagonal = [a * a + d * d + e * e, d * d + b * b + f * f, e * e + f * f + c * c]
    others = [a * d + d * b + e * f, a * e + d * f + e * c, d * e + b * f + f * c]
    size = 3 * quiet.log().mul_(settings.exponent).exp_() / sum(diagonal)
    return [entry.mul_(size) for entry in diagonal + others]
