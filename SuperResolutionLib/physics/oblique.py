"""The view of a stack that is oblique to the output, as four batched matrix products.

Call the output axis nearest to the slice direction z, and the others y and x. Sliding each z plane along y and x turns
the slice direction into straight columns. A column meets a slice at a height that is linear in y and x, so sliding
along z for each y, then applying the slice profile at another height for each x, gives the value there. The slices
are resampled once, within their own planes, at the points where the columns meet them.

Unlike trilinear sampling this adds no blur, needs no scatter for its adjoint, and runs on every device.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..volume.grid import Grid
from ..volume.matrices import spline_matrix
from .acquisition import Profile, profile_matrix
from .operator import View, as_tensor, share_inside, within_reach
from .stack import Stack

_PHASES = 128
"""Positions are rounded to this share of a voxel, so that each distinct matrix row is computed once."""
_SLICE_ORDER = 5
_SLICE_CONTEXT = 8


class ObliqueView(View):
    """Samples are indexed [x column, y column, slice]."""

    def __init__(self, stack: Stack, tile: Grid, device: torch.device) -> None:
        thick = stack.thick_axis
        to_tile = stack.grid.index_map_to(tile)
        to_stack = np.linalg.inv(to_tile)
        z = int(np.argmax(np.abs(to_tile[:3, thick])))
        # The steeper tilt goes into the last product, which is the smallest.
        y, x = sorted({0, 1, 2} - {z}, key=lambda axis: abs(to_stack[thick, axis]))
        self._order = (z, y, x)
        depth = tile.shape[z]
        rise = to_tile[z, thick]  # along z, from one slice to the next
        slope = to_tile[:3, thick] / rise
        heights = np.arange(depth) - depth // 2

        self._slides: list[Tensor | None] = []
        columns, steps = [], []
        for axis in (y, x):
            nearest = max({0, 1, 2} - {thick}, key=lambda a: abs(to_stack[a, axis] * np.linalg.norm(to_tile[:3, a])))
            step = max(float(np.linalg.norm(to_tile[:3, nearest])), 1.0)
            step = 1.0 if step < 1.02 else step
            size, slide = tile.shape[axis], slope[axis] * heights
            reach = round(np.abs(slide).max())
            columns.append(np.arange((step - 1) / 2 - reach, max(size - 0.5 + reach, step / 2), step))
            steps.append(step)
            unmoved = step == 1 and np.abs(slide).max() < 1 / _PHASES
            matrices = (
                None if unmoved else _blur(columns[-1] + slide[:, None], size, step, stack.profiles[nearest], device)
            )
            self._slides.append(matrices)

        # The column at (v, u) meets slice t at z = rise * t + lift_y[v] + lift_x[u].
        lift_y = -rise * to_stack[thick, y] * (columns[0] - columns[0].mean())
        lift_x = depth // 2 - rise * (
            to_stack[thick, [z, y, 3]] @ [depth // 2, columns[0].mean(), 1] + to_stack[thick, x] * columns[1]
        )
        ends = stack.grid.to_index(tile.corners_lps())[:, thick]
        last = stack.grid.shape[thick] - 1
        first_slice = int(np.clip(np.ceil(ends.min()), 0, last))
        slices = np.arange(first_slice, int(np.clip(np.floor(ends.max()), first_slice, last)) + 1)
        reach = round(np.abs(lift_y).max())
        levels = np.arange(-reach, depth + reach)
        centres = rise * slices + lift_x[:, None]
        level = np.abs(lift_y).max() < 1 / _PHASES
        self._lift = None if level else _rows(lambda at: spline_matrix(at, depth), levels + lift_y[:, None], device)
        self._profile = _blur(centres + reach, len(levels), abs(rise), stack.profiles[thick], device)
        between_slices = (levels - centres[:, :1]) / rise
        self._between = _rows(
            lambda at: spline_matrix(at, len(slices)) * within_reach(at, len(slices))[:, None], between_slices, device
        ).transpose(1, 2)
        self._column_area = steps[0] * steps[1]
        self.voxels_a_sample = float(self._column_area * abs(rise))

        height = centres[:, None] + lift_y[:, None] - depth // 2
        self._positions = np.empty((*height.shape, 3), np.float32)
        self._positions[..., z] = height + depth // 2
        self._positions[..., y] = columns[0][:, None] + slope[y] * height
        self._positions[..., x] = columns[1][:, None, None] + slope[x] * height
        inside = share_inside(self._positions, stack, tile)
        samples, trust = _slice_values(stack, slices, self._positions, to_stack, inside > 0)
        self.samples, self.trust = as_tensor(samples, device), as_tensor(trust * inside, device)

    def observe(self, volume: Tensor) -> Tensor:
        slide_y, slide_x = self._slides
        values = volume.permute(self._order).contiguous()
        if slide_y is not None:
            values = slide_y @ values
        if slide_x is not None:
            values = values @ slide_x.transpose(1, 2)
        values = values.permute(1, 2, 0)  # [y, x, z]
        if self._lift is not None:
            values = values @ self._lift.transpose(1, 2)
        return _batchable(values.transpose(0, 1)) @ self._profile.transpose(1, 2)

    def transpose(self, samples: Tensor) -> Tensor:
        return self._back(samples @ self._profile)

    def spread(self, samples: Tensor) -> Tensor:
        return self._back((self._column_area * samples) @ self._between)

    def positions(self) -> np.ndarray:
        return self._positions

    def _back(self, columns: Tensor) -> Tensor:
        slide_y, slide_x = self._slides
        values = columns.permute(1, 2, 0)  # [y, z, x]
        if self._lift is not None:
            values = self._lift.transpose(1, 2) @ values
        values = _batchable(values.transpose(0, 1))
        if slide_x is not None:
            values = values @ slide_x
        if slide_y is not None:
            values = slide_y.transpose(1, 2) @ values
        return values.permute(tuple(np.argsort(self._order)))


def _batchable(values: Tensor) -> Tensor:
    """A batched product is fast only if each matrix has contiguous rows or columns."""
    return values if 1 in values.stride()[1:] else values.contiguous()


def _rows(build: Callable[[np.ndarray], np.ndarray], positions: np.ndarray, device: torch.device) -> Tensor:
    """[*positions.shape, n]: the row that `build` makes for each position."""
    distinct, index = np.unique(np.rint(positions * _PHASES), return_inverse=True)
    return as_tensor(build(distinct / _PHASES), device)[torch.as_tensor(index.reshape(positions.shape), device=device)]


def _blur(centres: np.ndarray, size: int, ratio: float, profile: Profile, device: torch.device) -> Tensor:
    """The profile's rows, and zeros for centres off the tile, whose mirror images would be counted twice."""

    def build(at: np.ndarray) -> np.ndarray:
        return profile_matrix(at, size, ratio, profile) * (np.abs(at - (size - 1) / 2) < size / 2 + 1)[:, None]

    return _rows(build, centres, device)


def _slice_values(
    stack: Stack, slices: np.ndarray, positions: np.ndarray, to_stack: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The stack's values and trust at `positions`, each interpolated within its own slice."""
    in_plane = [axis for axis in range(3) if axis != stack.thick_axis]
    values, trust = np.zeros((2, *wanted.shape), np.float32)
    for number, index in enumerate(slices):
        pixels = np.moveaxis(stack.voxels, stack.thick_axis, 0)[index]
        chosen = wanted[..., number]
        if not chosen.any():
            continue
        at = to_stack[in_plane, :3] @ positions[..., number, :][chosen].T + to_stack[in_plane, 3:]
        weights = stack.trust[stack.thick_axis][index]
        for axis, along in zip(in_plane, at, strict=True):
            weights = weights * np.interp(
                along, np.arange(-1, len(stack.trust[axis]) + 1), np.pad(stack.trust[axis], 1)
            )
            weights *= np.abs(along - (len(stack.trust[axis]) - 1) / 2) < len(stack.trust[axis]) / 2
        start = np.clip(at.min(axis=1) - _SLICE_CONTEXT, 0, np.subtract(pixels.shape, 1)).astype(int)
        stop = np.maximum(at.max(axis=1) + _SLICE_CONTEXT, start + 1).astype(int)
        near = pixels[start[0] : stop[0], start[1] : stop[1]]
        values[..., number][chosen] = ndimage.map_coordinates(
            near, at - start[:, None], order=_SLICE_ORDER, mode="reflect"
        )
        trust[..., number][chosen] = weights
    return values, trust
