"""B-spline interpolation at scattered places, in torch.

A B-spline's weights are all positive, so one linear look-up gives each two of them, and torch has those on any device.
Beyond their outermost samples, values are mirrored for the coefficients and then held.
"""

from __future__ import annotations

from functools import lru_cache
from math import comb, factorial

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor
from torch.nn import functional

from ..runtime.products import along_all_axes
from ..runtime.transfers import constant
from ..volume.cosines import dct, idct


def cubic_coefficients(volume: Tensor) -> Tensor:
    return along_all_axes([constant(_prefilter(size, 3), volume.device) for size in volume.shape], volume)


def cubic_at(coefficients: Tensor, indices: Tensor) -> Tensor:
    """[4, n]: the cubic spline at indices [3, n], and then its slopes along the three axes to within 15%."""
    places, shares = _look_ups(indices, coefficients.shape, 3)
    k, j, i = places.unbind(1)
    grid = torch.stack(torch.broadcast_tensors(i, j[:, None], k[:, None, None]), dim=-1).view(8, 1, 1, -1, 3)
    batch = coefficients.expand(8, 1, -1, -1, -1)  # a CPU's cores share only the batch
    found = functional.grid_sample(batch, grid, "bilinear", "border", False).view(1, 2, 2, 2, -1)
    for share in shares[1]:  # each axis in turn is interpolated, and adds the difference along it
        lower, upper = found.unbind(1)
        found = torch.cat([lower.lerp(upper, share), upper[:1] - lower[:1]])
    return found


def quintic_in_slices(slices: Tensor, indices: Tensor) -> Tensor:
    """[slice, n]: each of [slice, row, column] at its own indices [2, slice, n]. Unlike a cubic, it blurs no detail."""
    down, across = (constant(_prefilter(size, 5), slices.device) for size in slices.shape[1:])
    coefficients = (down @ (slices @ across))[:, None]
    places, shares = (
        each.unflatten(-1, (len(slices), -1)) for each in _look_ups(indices.flatten(1), slices.shape[1:], 5)
    )
    columns, column_shares = places[:, 1].transpose(0, 1), shares[:, 1].transpose(0, 1)
    values = torch.zeros_like(indices[0])
    for row, share in zip(places[:, 0], shares[:, 0], strict=True):
        grid = torch.stack([columns, row[:, None].expand_as(columns)], dim=-1)
        found = functional.grid_sample(coefficients, grid, "bilinear", "reflection", False)
        values.addcmul_((found[:, 0] * column_shares).sum(1), share)
    return values


def _look_ups(indices: Tensor, shape: tuple[int, ...], order: int) -> tuple[Tensor, Tensor]:
    """[look-up, axis, n] each, for indices [axis, n]: the places from -1 to 1, and their shares."""
    whole = indices.floor()
    fraction, (table, *terms) = indices - whole, constant(_pair_polynomials(order)[..., None, None], indices.device)
    for term in terms:
        table = torch.addcmul(term, table, fraction)
    shares, moments = table.chunk(2)
    step, first = constant(np.array([2 / np.array(shape), 1 / np.array(shape) - 1])[..., None], indices.device)
    return torch.addcmul(first, torch.addcdiv(whole, moments, shares), step), shares


@lru_cache
def _pair_polynomials(order: int) -> np.ndarray:
    """[power, 2 x pair], highest power first: each two neighbouring weights' sum, and then their moment."""
    weights = _weight_polynomials(order)
    moments = weights * (np.arange(order + 1) - order // 2)[:, None]
    return np.vstack([weights[::2] + weights[1::2], moments[::2] + moments[1::2]]).T[::-1]


def _weight_polynomials(order: int) -> np.ndarray:
    """[tap, power]: the weights of an odd order, as polynomials of the fraction of an index."""
    powers = [(Polynomial([start, 1]) ** order).coef for start in range(order + 1)]
    taps = [
        sum((-1) ** k * comb(order + 1, k) * powers[order - tap - k] for k in range(order - tap + 1))
        for tap in range(order + 1)
    ]
    return np.array(taps) / factorial(order)


@lru_cache(64)
def _prefilter(size: int, order: int) -> np.ndarray:
    """The symmetric matrix from values to coefficients."""
    angles = np.outer(np.pi * np.arange(size) / size, np.arange(order + 1) - order // 2)
    return cosine_filter(1 / (np.cos(angles) @ _weight_polynomials(order)[:, 0]))


def cosine_filter(gains: np.ndarray) -> np.ndarray:
    """The symmetric matrix that scales the cosine components of a mirrored axis."""
    matrix = idct(gains * dct(np.eye(len(gains))))
    return np.where(np.abs(matrix) < 1e-9, 0, matrix).astype(np.float32)  # denormal numbers are slow
