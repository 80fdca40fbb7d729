"""The operator of a scan that is oblique to the output, as four batched matrix products.

Call the output axis nearest to the slice direction z, and the others y and x. Sliding each z plane along y and x turns
the slice direction into straight columns. A column meets a slice at a height that is linear in y and x, so sliding
along z for each y, then applying the slice profile at another height for each x, gives the value there. The slices
are resampled once, within their own planes, at the points where the columns meet them.

Thick slices see no fine detail along z, so the volume is first reduced to the few planes that hold all they see.

Unlike trilinear sampling this adds no blur, needs no scatter for its adjoint, and runs on every device.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..runtime.products import linear
from ..runtime.transfers import constant
from ..volume.grid import Box, Grid, whole_box
from ..volume.matrices import spline_matrix
from .operator import PHASES, Operator, as_tensor, matrix_rows, share_inside
from .profile import Profile, profile_matrix
from .scan import Scan
from .splines import quintic_in_slices

_PLANES_PER_WIDTH = 3.0
"""Planes for each width of the slice profile.

A Gaussian passes 0.03% of the finest pattern that so many planes hold.
"""
_LEAST_PITCH = 1.25
"""In voxels, from plane to plane. A smaller reduction costs more than it saves."""


class ObliqueOperator(Operator):
    """Samples are indexed [x column, y column, slice]."""

    def __init__(self, scan: Scan, tile: Grid, device: torch.device) -> None:
        thick = scan.slice_axis
        to_tile = scan.grid.index_map_to(tile)
        to_scan = np.linalg.inv(to_tile)
        across = scan.slice_step(tile)
        z = int(np.argmax(np.abs(across)))
        # The steeper tilt goes into the last product, which is the smallest.
        y, x = sorted({0, 1, 2} - {z}, key=lambda axis: abs(to_scan[thick, axis]))
        self._order = (z, y, x)
        depth = tile.shape[z]
        rise = across[z]  # along z, from one slice to the next
        slope = across / rise
        chosen = scan.acquisition.samples_within(tile)[thick]
        slices, relative_thicknesses = (
            scan.acquisition.positions(thick)[chosen],
            scan.acquisition.relative_thicknesses(thick)[chosen],
        )

        # Detail within a tilted slice also varies along z, in proportion to the tilt.
        tilt = np.abs(to_scan[thick, [y, x]] / to_scan[thick, z]).sum()
        count = int(np.ceil(depth * (_PLANES_PER_WIDTH / (abs(rise) * relative_thicknesses.min()) + tilt)))
        count = count if count * _LEAST_PITCH <= depth else depth
        pitch = depth / count
        heights = (np.arange(count) + 0.5) * pitch - 0.5 - depth // 2
        self._reduce = as_tensor(_from_planes(count, pitch).T / pitch, device) if count < depth else None

        self._slides: list[Tensor | None] = []
        columns, steps = [], []
        for axis in (y, x):
            nearest = max({0, 1, 2} - {thick}, key=lambda a: abs(to_scan[a, axis] * np.linalg.norm(to_tile[:3, a])))
            step = max(float(np.linalg.norm(to_tile[:3, nearest])), 1.0)
            step = 1.0 if step < 1.02 else step
            size, slide = tile.shape[axis], slope[axis] * heights
            reach = round(np.abs(slide).max())
            columns.append(np.arange((step - 1) / 2 - reach, max(size - 0.5 + reach, step / 2), step))
            steps.append(step)
            unmoved = step == 1 and np.abs(slide).max() < 1 / PHASES
            matrices = (
                None
                if unmoved
                else _blur(columns[-1] + slide[:, None], size, step, scan.acquisition.profiles[nearest], device)
            )
            self._slides.append(matrices)

        # The column at (v, u) meets slice t at z = rise * t + lift_y[v] + lift_x[u].
        lift_y = -rise * to_scan[thick, y] * (columns[0] - columns[0].mean())
        lift_x = depth // 2 - rise * (
            to_scan[thick, [z, y, 3]] @ [depth // 2, columns[0].mean(), 1] + to_scan[thick, x] * columns[1]
        )
        reach = round(np.abs(lift_y).max() / pitch)
        levels = np.arange(-reach, count + reach)  # in planes
        centres = rise * slices + lift_x[:, None]
        level = np.abs(lift_y).max() < 1 / PHASES
        lifted = levels + lift_y[:, None] / pitch
        self._lift = None if level else matrix_rows(lambda at: spline_matrix(at, count), lifted, device)
        to_voxels = as_tensor(_from_planes(len(levels), pitch), device)
        stretch = len(to_voxels) / (len(levels) * pitch)
        self._profile = torch.empty(*centres.shape, len(levels), device=device)
        for relative_thickness in np.unique(relative_thicknesses):
            profile, alike = (
                replace(scan.slice_profile, relative_thickness=relative_thickness),
                np.flatnonzero(relative_thicknesses == relative_thickness).tolist(),
            )
            at = (centres[:, alike] + 0.5 + reach * pitch) * stretch - 0.5
            self._profile[:, alike] = _blur(at, len(to_voxels), abs(rise) * stretch, profile, device) @ to_voxels
        between = np.interp(((levels + 0.5) * pitch - 0.5 - lift_x[:, None]) / rise, slices, np.arange(len(slices)))
        self._between = matrix_rows(lambda at: spline_matrix(at, len(slices), order=1), between, device).transpose(1, 2)
        sideways = tile.index_to_lps[:3, [x, y]] * steps[::-1]
        self.column_steps = sideways - np.outer(scan.normal, scan.normal @ sideways)
        """[3, 2]: from a sample to the next in its slice along the first two axes, in LPS mm."""
        self._voxels_per_level = steps[0] * steps[1] * pitch
        self.voxels_per_sample = float(steps[0] * steps[1] * abs(rise))

        height = as_tensor(centres[:, None] - depth // 2, device) + as_tensor(lift_y[:, None], device)
        along = {z: height + depth // 2}
        along[y] = torch.add(as_tensor(columns[0][:, None], device), height, alpha=slope[y])
        along[x] = torch.add(as_tensor(columns[1][:, None, None], device), height, alpha=slope[x])
        self._positions = torch.stack([along[axis] for axis in range(3)])
        """[3, *samples], in the tile's indices."""
        widths = as_tensor(np.abs(across)[:, None] * relative_thicknesses, device)
        inside = torch.stack([share_inside(along[a], widths[a], scan, tile, a) for a in range(3)]).amin(0)
        inside *= self.within(whole_box(tile.shape))
        samples, weights = _slice_values(scan, chosen, self._positions, to_scan)
        self.weights = weights.mul_(inside).contiguous()
        self.samples = samples.mul_(inside > 0).contiguous()
        self._back_projection: Tensor | None = None

    def forward(self, volume: Tensor) -> Tensor:
        slide_y, slide_x = self._slides
        values = _batchable(_along_first(self._reduce, volume.permute(self._order)))
        if slide_y is not None:
            values = slide_y @ values
        if slide_x is not None:
            values = values @ slide_x.transpose(1, 2)
        values = values.permute(1, 2, 0)  # [y, x, z]
        if self._lift is not None:
            values = values @ self._lift.transpose(1, 2)
        return _batchable(values.transpose(0, 1)) @ self._profile.transpose(1, 2)

    def adjoint(self, samples: Tensor) -> Tensor:
        return self._back(samples @ self._profile)

    def interpolate(self, samples: Tensor) -> Tensor:
        return self._back((self._voxels_per_level * samples) @ self._between)

    def response(self, variance: Tensor) -> Tensor:
        if self._back_projection is None:
            self._back_projection = (
                self.adjoint(torch.full_like(self.samples, self.voxels_per_sample)).abs_().contiguous()
            )
        return self.forward(self._back_projection * variance).abs_()

    def within(self, box: Box) -> Tensor:
        ends = np.array([(side.start, side.stop) for side in box]).T[..., None, None, None] - 0.5
        starts, stops = constant(ends, self._positions.device)
        return ((self._positions >= starts) & (self._positions < stops)).all(dim=0).to(self._positions.dtype)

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
        values = _along_first(None if self._reduce is None else self._reduce.T, values)
        return values.permute(tuple(np.argsort(self._order)))


def _along_first(matrix: Tensor | None, values: Tensor) -> Tensor:
    if matrix is None:
        return values
    if values.stride(1) < values.stride(2):  # keep the order in memory, which spares a transposition
        return _along_first(matrix, values.transpose(1, 2)).transpose(1, 2)
    return linear(matrix, values.movedim(0, -1).contiguous().flatten(0, 1)).view(-1, *values.shape[1:])


def _from_planes(count: int, pitch: float) -> np.ndarray:
    """[voxel, plane]: interpolation from planes that are `pitch` voxels apart to the voxels of the same extent."""
    size = round(count * pitch)
    return spline_matrix((np.arange(size) + 0.5) * count / size - 0.5, count)


def _batchable(values: Tensor) -> Tensor:
    """A batched product is fast only if each matrix has contiguous rows or columns."""
    return values if 1 in values.stride()[1:] else values.contiguous()


def _blur(centres: np.ndarray, size: int, ratio: float, profile: Profile, device: torch.device) -> Tensor:
    """The profile's rows, and zeros for centres off the tile, whose mirror images would be counted twice."""

    def build(at: np.ndarray) -> np.ndarray:
        return profile_matrix(at, size, ratio, profile) * (np.abs(at - (size - 1) / 2) < size / 2 + 1)[:, None]

    return matrix_rows(build, centres, device)


def _slice_values(scan: Scan, slices: slice, positions: Tensor, to_scan: np.ndarray) -> tuple[Tensor, Tensor]:
    """The scan's values and weights at `positions`, [3, x, y, slice], each interpolated within its own slice."""
    axis, device = scan.slice_axis, positions.device
    in_plane, box = [a for a in range(3) if a != axis], list(whole_box(scan.acquisition.shape))
    box[axis] = slices
    planes = as_tensor(scan.voxels[tuple(box)], device).movedim(axis, 0)
    affine = as_tensor(to_scan[in_plane], device)
    indices = torch.addmm(affine[:, 3:], affine[:, :3], positions.permute(0, 3, 1, 2).flatten(1)).view(
        2, len(planes), -1
    )

    places = ((2 * indices + 1).movedim(0, -1) / constant(np.array(planes.shape[1:], float), device) - 1)[None]
    by_pixel = as_tensor(np.outer(*(scan.weights[a] for a in in_plane[::-1])), device)  # look-ups take columns first
    weights = functional.grid_sample(by_pixel[None, None], places, "bilinear", "zeros", False)[0, 0]
    weights *= (places[0].abs().amax(-1) < 1) * as_tensor(scan.weights[axis][slices, None], device)
    values = quintic_in_slices(planes, indices)
    return values.T.reshape(positions.shape[1:]), weights.T.reshape(positions.shape[1:])
