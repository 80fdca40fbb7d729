"""The operator of a scan whose slices moved or were deformed: each sample is a few look-ups across its slice."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..volume.grid import Box, Grid, whole_box
from .operator import Operator, as_tensor
from .profile import profile_matrix
from .scan import Scan

_TAPS_PER_WIDTH = 3.0
_LEAST_WEIGHT = 0.012
_SHARPENING = 1 / 12
"""Linear look-ups blur by a variance of 1/6 of a voxel squared. This much of the second difference undoes that."""
_BORDER, _BILINEAR = 1, 0


class ScatteredOperator(Operator):
    def __init__(self, scan: Scan, tile: Grid, device: torch.device) -> None:
        part = scan.cropped(scan.samples_near(tile))
        self.samples, self._shape = as_tensor(part.voxels, device), tile.shape
        self._centres, normals = _seen_at(part, tile, device)
        self.voxels_per_sample = abs(float(np.linalg.det(scan.grid.index_map_to(tile)[:3, :3])))

        ratio = float(np.linalg.norm(scan.slice_step(tile)))
        pitch = max(ratio * scan.slice_profile.fill / _TAPS_PER_WIDTH, 1.0)
        half = int(np.ceil(1.5 * ratio * max(scan.slice_profile.fill, 1) / pitch))
        weights = profile_matrix(np.array([half]), 2 * half + 1, ratio / pitch, scan.slice_profile)[0]
        taps = np.flatnonzero(np.abs(weights) > _LEAST_WEIGHT)
        self._tap_weights = as_tensor(weights[taps] / weights[taps].sum(), device)
        offsets = as_tensor((taps - half) * pitch / ratio, device).view(-1, 1, 1, 1, 1)
        size = as_tensor(np.array(tile.shape), device)
        places = (2 * torch.addcmul(self._centres, offsets, normals) + 1) / size - 1
        self._places = places.flip(-1).reshape(1, len(taps), -1, 1, 3)

        inside = (places.abs() <= 1 + 0.02 / size).all(dim=-1).to(self.samples.dtype)
        k, j, i = (as_tensor(weights, device) for weights in part.weights)
        share = torch.tensordot(self._tap_weights, inside, 1).clamp_(0, 1)
        self.weights = share**8 * self.within(whole_box(tile.shape)) * k[:, None, None] * j[:, None] * i
        self._cover: Tensor | None = None

    def forward(self, volume: Tensor) -> Tensor:
        seen = functional.grid_sample(_sharpened(volume)[None, None], self._places, "bilinear", "border", False)
        return (self._tap_weights @ seen[0, 0, ..., 0]).view(self.samples.shape)

    def adjoint(self, samples: Tensor) -> Tensor:
        return _sharpened(self._scattered(samples))

    def response(self, variance: Tensor) -> Tensor:
        return self.forward(variance * self._coverage()).abs_()

    def interpolate(self, samples: Tensor) -> Tensor:
        return self._scattered(samples * self.weights * self.voxels_per_sample) / self._coverage()

    def within(self, box: Box) -> Tensor:
        starts, stops = as_tensor(np.array([(side.start, side.stop) for side in box]).T - 0.5, self.samples.device)
        return ((self._centres >= starts) & (self._centres < stops)).all(dim=-1).to(self.samples.dtype)

    def _coverage(self) -> Tensor:
        """Where slices moved together it is above 1, and where they left a gap it is below."""
        if self._cover is None:
            self._cover = self._scattered(self.weights * self.voxels_per_sample).clamp_(min=0.3)
        return self._cover

    def _scattered(self, samples: Tensor) -> Tensor:
        """The transpose of the look-ups, which torch offers only as their gradient."""
        values = (self._tap_weights[:, None] * samples.reshape(-1))[None, None, ..., None]
        like = samples.new_empty(1, 1, *self._shape)
        backward = torch.ops.aten.grid_sampler_3d_backward
        return backward(values, like, self._places, _BILINEAR, _BORDER, False, [True, False])[0][0, 0]


def _seen_at(scan: Scan, tile: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """[*samples, 3] each, in the tile's indices: every sample's centre, and the step to the next slice's."""
    moved, grid, axis = scan.displacement, scan.grid, scan.slice_axis
    assert moved is not None
    to_tile = np.linalg.inv(tile.index_to_lps)
    origins = grid.to_lps(np.outer(np.arange(grid.shape[axis]), np.arange(3) == axis))
    slices = moved.slice_at(origins)
    turns = to_tile[:3, :3] @ moved.rotations[slices]
    starts = np.einsum("sab,sb->sa", turns, origins - moved.centre) + tile.to_index(
        moved.centre + moved.poses[slices, 3:]
    )

    def by_slice(vectors: np.ndarray) -> Tensor:
        return as_tensor(vectors, device).view(*(-1 if a == axis else 1 for a in range(3)), 3)

    centres = by_slice(starts)
    for side in {0, 1, 2} - {axis}:
        along = torch.arange(grid.shape[side], device=device).view(*(-1 if a == side else 1 for a in range(3)), 1)
        centres = centres + along * by_slice(turns @ grid.index_to_lps[:3, side])
    if moved.field.any():
        field = as_tensor(np.moveaxis(moved.field @ to_tile[:3, :3].T, -1, 0)[None], device)
        scaled = (2 * tile.index_map_to(moved.nodes)[:3] / np.subtract(moved.nodes.shape, 1)[:, None])[::-1]
        to_field, posed = as_tensor(scaled.T, device), centres
        for _ in range(2):  # the field is given at the displaced point, and changes little over its own length
            places = (centres @ to_field[:3] + to_field[3] - 1)[None]
            centres = posed + functional.grid_sample(field, places, "bilinear", "border", True)[0].movedim(0, -1)
    normal = tile.index_to_lps[:3, :3] @ scan.slice_step(tile)
    return centres, by_slice(turns @ normal)


def _sharpened(volume: Tensor) -> Tensor:
    """Symmetric, so it is its own transpose."""
    result = volume.clone()
    for axis, size in enumerate(volume.shape):
        steps = volume.diff(dim=axis)
        result.narrow(axis, 0, size - 1).sub_(steps, alpha=_SHARPENING)
        result.narrow(axis, 1, size - 1).add_(steps, alpha=_SHARPENING)
    return result
