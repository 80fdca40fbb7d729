"""What a solved tile shows of its own error, on a lattice that is coarser than its voxels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ...physics.operator import Operator, as_tensor
from ...physics.scan import Scan
from ...runtime.products import along_all_axes, product
from ...runtime.transfers import constant
from ...volume.grid import Box, Grid, Shape
from ...volume.matrices import along_axes, gaussian_matrix, linear_matrix

STATISTICS = 8
"""How many of the local features are logarithms of mean squares. They come first."""
CONDITIONS = 8
_POINTS_ACROSS_SLICES, _POINTS_WITHIN_SLICES = 2.2, 4.0
"""Points of the lattice along one slice spacing. Its points are never closer than two voxels."""
_NEAR_SIGMA = 0.55
"""In steps of the lattice."""
_WIDE_SIGMA_SLICES, _LEAST_WIDE_SIGMA = 0.6, 3.0
_DARK = 0.01
"""On the normalised scale. Errors differ much between such a faint signal and none."""
_FLOOR = 1e-8
"""The least value of a mean square, on the normalised scale."""


@dataclass(frozen=True, eq=False)
class Evidence:
    shape: Shape
    """The shape of the tile."""
    local: Tensor
    """[feature, k, j, i] on the lattice."""
    conditions: Tensor
    """What holds for the whole job, such as its ratio and noise."""
    between_slices: Sequence[Tensor]
    """For each axis of the tile: 0 at the first scan's samples and up to 1 halfway between."""
    inferred_share: float
    """From 0, where the result is the scan itself, towards 1."""
    noise: float

    def on_voxels(self, values: Tensor, box: Box, rise: Tensor | float = 0.0) -> Tensor:
        """From the lattice to a box of the tile, linearly, and times exp(`rise`) halfway between slices."""
        matrices = [
            _spreading(size, count, values.device)[side] * (rise * between[side, None]).exp()
            for size, count, side, between in zip(self.shape, values.shape, box, self.between_slices, strict=True)
        ]
        return along_all_axes(matrices, values)


def gather_evidence(
    volume: Tensor,
    operators: Mapping[int, Operator],
    scans: Sequence[Scan],
    tile: Grid,
    *,
    is_guided: bool,
    is_interpolated: bool,
) -> Evidence:
    """`operators` are by the numbers of the `scans`, and see `volume` on the grid `tile`."""
    first, device = scans[0], volume.device
    ratios = (first.acquisition.mean_spacing / tile.spacing).clip(1)
    unsampled = 1 - ratios**-2
    across = np.maximum(ratios / _POINTS_ACROSS_SLICES, 1)
    step = np.maximum(across, max(ratios.max() / _POINTS_WITHIN_SLICES, 2))
    counts, smooth_counts = (np.ceil(tile.shape / each - 0.01).astype(int).clip(1).tolist() for each in (step, across))
    sigmas = np.maximum(_WIDE_SIGMA_SLICES * ratios, _LEAST_WIDE_SIGMA) / step
    widening = [_blur(count, round(sigma, 2), device) for count, sigma in zip(counts, sigmas, strict=True)]

    def near(values: Tensor) -> Tensor:
        return along_all_axes([_pooling(*sizes, device) for sizes in zip(values.shape, counts, strict=True)], values)

    def wide(values: Tensor) -> Tensor:
        return along_all_axes(widening, values)

    # What is left of the result when each scan in turn has taken out what it measured.
    inferred = volume - operators[0].interpolate(operators[0].forward(volume))
    # The result is smooth across thick slices, so fewer planes show its texture as well.
    fewer = [_pooling(a, b, device) if b < a else None for a, b in zip(tile.shape, smooth_counts, strict=True)]
    planes = along_axes(fewer, volume, product)
    brightness = near(planes)
    crossed = torch.zeros_like(brightness)
    for number, operator in operators.items():
        if number:
            seen = operator.adjoint(operator.weights * operator.voxels_per_sample).clamp_(0, 1)
            inferred.addcmul_(seen, operator.interpolate(operator.forward(inferred)), value=-1)
            crossed.add_(near(seen), alpha=1 - float(first.normal @ scans[number].normal) ** 2)
    added = near(inferred.square_())
    # Anatomy is about as detailed across the slices as within them, where the scan shows it.
    steps, kinks = map(near, _roughness(planes, 1 - unsampled))
    surroundings = wide(brightness)
    standing_out = brightness - surroundings
    contrast = wide(standing_out.square())
    peak = brightness - along_all_axes([_blur(count, 1.0, device) for count in counts], brightness)
    local = [added, wide(added), steps, wide(steps), kinks, contrast, *_roughness(brightness, unsampled + 0.01)]
    local += [standing_out * (contrast + _FLOOR).rsqrt_(), peak * (wide(peak.square()) + _FLOOR).rsqrt_()]
    local += [surroundings.clamp_(0, 1), brightness.clamp_(0, 1), (brightness + _DARK).log_(), crossed]
    between, beyond = [], []
    for axis, (share, centres, size) in enumerate(zip(unsampled, _centres(first, tile), tile.shape, strict=True)):
        shape, places = [-1 if each == axis else 1 for each in range(3)], _lattice(size, counts[axis])
        between.append(constant(share * _phase(centres, size), device))
        # Past the outermost slices the result is extrapolated.
        outside = np.maximum(centres[0] - places, places - centres[-1]) / ratios[axis]
        beyond.append(constant(share * (1 + outside.clip(-1, 1)), device).view(shape))
    features = torch.stack([*local, beyond[0].maximum(beyond[1]).maximum(beyond[2])])
    features[:STATISTICS].add_(_FLOOR).log_()

    conditions = [
        *np.log([ratios.max(), ratios.min(), first.slice_profile.relative_thickness, first.noise**2 + 10 * _FLOOR])
    ]
    conditions += [first.profile_uncertainty, first.displacement is not None, is_guided, is_interpolated]
    share = 1 - float(ratios.prod()) ** -2 if len(scans) == 1 else 1.0
    return Evidence(tile.shape, features, constant(np.array(conditions), device), between, share, first.noise)


def _roughness(volume: Tensor, weights: np.ndarray) -> tuple[Tensor, Tensor]:
    """The squares of the central first and second differences, summed over the axes with `weights`."""
    steps, kinks, scratch = torch.zeros_like(volume), torch.zeros_like(volume), torch.empty_like(volume)
    for axis, weight in enumerate((weights / weights.max()).tolist()):
        if (inner := volume.shape[axis] - 2) > 0:
            before, middle, after = (volume.narrow(axis, start, inner) for start in range(3))
            difference = torch.sub(after, before, out=scratch.narrow(axis, 1, inner))
            steps.narrow(axis, 1, inner).addcmul_(difference, difference, value=weight)
            difference = torch.add(after, before, out=difference).sub_(middle, alpha=2)
            kinks.narrow(axis, 1, inner).addcmul_(difference, difference, value=weight)
    return steps, kinks


def _centres(scan: Scan, tile: Grid) -> list[np.ndarray]:
    """The centres of the samples along each axis, as indices of the tile on the line through its middle."""
    to_tile, middle = scan.grid.index_map_to(tile), scan.grid.to_index(tile.corners_lps().mean(axis=0))
    return [
        (tile.shape[axis] - 1) / 2 + to_tile[axis, axis] * (scan.acquisition.positions(axis) - middle[axis])
        for axis in range(3)
    ]


def _phase(centres: np.ndarray, size: int) -> np.ndarray:
    """Beyond the last sample it is as high as halfway between two."""
    numbers = np.arange(-0.5, len(centres), 0.5)
    ends = np.diff(centres)[[0, -1]] / 2 if len(centres) > 1 else (size, size)
    places = np.interp(numbers, np.arange(len(centres)), centres)
    places[[0, -1]] += [-ends[0], ends[1]]
    return np.sin(np.pi * np.interp(np.arange(size), places, numbers)) ** 2


def _lattice(size: int, count: int) -> np.ndarray:
    """The same from either end of an axis, so that a mirrored tile gives a mirrored result."""
    return (np.arange(count) + 0.5) * size / count - 0.5


@lru_cache(64)
def _pooling(size: int, count: int, device: torch.device) -> Tensor:
    sigmas = np.abs(np.arange(size) - _lattice(size, count)[:, None]) / (_NEAR_SIGMA * size / count)
    weights = np.exp(-0.5 * np.minimum(sigmas, 4) ** 2) * (sigmas < 4)
    return as_tensor(weights / weights.sum(axis=1, keepdims=True), device)


@lru_cache(64)
def _spreading(size: int, count: int, device: torch.device) -> Tensor:
    return as_tensor(linear_matrix(_lattice(size, count), size), device)


@lru_cache(64)
def _blur(size: int, sigma: float, device: torch.device) -> Tensor:
    return as_tensor(gaussian_matrix(size, sigma), device)
