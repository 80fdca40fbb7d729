"""The operator of a scan whose slices moved or were deformed: each sample is a few look-ups across its slice.

Look-ups are slow and matrix products are fast. So where the slices lie nearly square to an axis of the tile, most of
their profile is applied along that axis by a matrix, and one or two look-ups add the rest and the slice's own tilt.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..runtime.products import along_all_axes
from ..runtime.transfers import constant
from ..volume.grid import Box, Grid, whole_box
from .operator import Operator, as_tensor
from .profile import FWHM_PER_SIGMA, profile_matrix
from .scan import Scan
from .splines import cosine_filter

_TAPS_PER_WIDTH = 3.0
_LEAST_WEIGHT = 0.012
_LOOK_UP_VARIANCE = 1 / 6
"""The variance of the blur of a linear look-up along each axis, in voxels squared."""
_MOST_DRIFT = 0.4
"""In voxels: how far the slices' normals may leave the tile's axis over one standard deviation of their profile."""
_LEAST_DRIFT = 0.07
"""Below it, as for slices that turned by a degree or so, the tilt of their profile makes no difference."""
_LEAST_WIDTH = 1.5
"""The least width of a profile, in voxels. A narrower one takes few look-ups as it is."""
_DECONVOLUTION_FLOOR = 0.003
_PICKING_DEVICES = ("cpu",)
"""These skip the samples that have no weight. On a card, picking them out would mean waiting for it."""
_BORDER, _BILINEAR = 1, 0


@dataclass(frozen=True)
class _Taps:
    """A slice profile, as one [size, size] matrix for each axis of the tile and then look-ups."""

    matrices: list[np.ndarray]
    offsets: np.ndarray
    """[tap, 3]: factors on each component of the step from one slice to the next."""
    weights: np.ndarray


class ScatteredOperator(Operator):
    """Samples with no weight, such as those beyond the tile, are predicted as 0."""

    def __init__(self, scan: Scan, tile: Grid, device: torch.device) -> None:
        part = scan.cropped(scan.samples_near(tile))
        self.samples, self._shape = as_tensor(part.voxels, device), tile.shape
        self._centres, steps = _seen_at(part, tile, device)
        self.voxels_per_sample = abs(float(np.linalg.det(scan.grid.index_map_to(tile)[:3, :3])))
        k, j, i = (as_tensor(weights, device) for weights in part.weights)
        self.weights = self.within(whole_box(tile.shape)) * k[:, None, None] * j[:, None] * i
        self._seen = self.weights.sign()
        self._used = self._seen.view(-1).nonzero()[:, 0] if device.type in _PICKING_DEVICES else slice(None)

        size = as_tensor(np.array(tile.shape), device)
        centres, steps = (each.expand_as(self._centres).reshape(-1, 3)[self._used] for each in (self._centres, steps))
        centres, steps = (2 * centres + 1) / size - 1, 2 * steps / size  # the tile runs from -1 to 1

        def places(taps: _Taps) -> Tensor:
            return torch.addcmul(centres, as_tensor(taps.offsets[:, None], device), steps)

        across = _taps_across(scan, tile)
        inside = _along_all(places(across).abs_() <= 1 + 0.02 / size).to(self.samples.dtype)
        self.weights.view(-1)[self._used] *= (as_tensor(across.weights, device) @ inside).clamp_(0, 1) ** 8

        taps = _few_taps(scan, tile) or across
        self._matrices = [constant(matrix, device) for matrix in taps.matrices]
        self._tap_weights = as_tensor(taps.weights, device)
        self._places = places(taps).flip(-1)[None, :, :, None]
        self._cover: Tensor | None = None

    def forward(self, volume: Tensor) -> Tensor:
        filtered = along_all_axes(self._matrices, volume)
        seen = functional.grid_sample(filtered[None, None], self._places, "bilinear", "border", False)
        samples = volume.new_zeros(self.samples.numel())
        samples[self._used] = self._tap_weights @ seen[0, 0, ..., 0]
        return samples.view(self.samples.shape).mul_(self._seen)

    def adjoint(self, samples: Tensor) -> Tensor:
        """torch offers the transpose of look-ups only as their gradient. The matrices are symmetric."""
        values = (self._tap_weights[:, None] * (samples * self._seen).reshape(-1)[self._used])[None, None, ..., None]
        like = samples.new_empty(1, 1, *self._shape)
        backward = torch.ops.aten.grid_sampler_3d_backward
        spread = backward(values, like, self._places, _BILINEAR, _BORDER, False, [True, False])[0][0, 0]
        return along_all_axes(self._matrices, spread)

    def response(self, variance: Tensor) -> Tensor:
        return self.forward(variance * self._coverage()).abs_()

    def interpolate(self, samples: Tensor) -> Tensor:
        return self.adjoint(samples * self.weights * self.voxels_per_sample) / self._coverage()

    def within(self, box: Box) -> Tensor:
        starts, stops = as_tensor(np.array([(side.start, side.stop) for side in box]).T - 0.5, self.samples.device)
        return _along_all((self._centres >= starts) & (self._centres < stops)).to(self.samples.dtype)

    def _coverage(self) -> Tensor:
        """Where slices moved together it is above 1, and where they left a gap it is below."""
        if self._cover is None:
            self._cover = self.adjoint(self.weights * self.voxels_per_sample).clamp_(min=0.3)
        return self._cover


def _along_all(holds: Tensor) -> Tensor:
    """From [..., 3]. On a CPU, `all` is slow over so short an axis."""
    k, j, i = holds.unbind(-1)
    return k & j & i


def _taps_across(scan: Scan, tile: Grid) -> _Taps:
    """The whole profile as look-ups along the normal, which suits any tilt."""
    ratio = float(np.linalg.norm(scan.slice_step(tile)))
    pitch = max(ratio * scan.slice_profile.relative_thickness / _TAPS_PER_WIDTH, 1.0)
    half = int(np.ceil(1.5 * ratio * max(scan.slice_profile.relative_thickness, 1) / pitch))
    weights = profile_matrix(np.array([half]), 2 * half + 1, ratio / pitch, scan.slice_profile)[0]
    taps = np.flatnonzero(np.abs(weights) > _LEAST_WEIGHT)
    matrices = [_sharpening(size, _LOOK_UP_VARIANCE) for size in tile.shape]
    return _Taps(matrices, np.outer(taps - half, np.full(3, pitch / ratio)), weights[taps] / weights[taps].sum())


def _few_taps(scan: Scan, tile: Grid) -> _Taps | None:
    """One look-up or, for tilted slices, two a quarter of the width to either side.

    Every profile is about 0 where the response of those two is.
    """
    assert scan.displacement is not None
    profile, step = scan.slice_profile, scan.slice_step(tile)
    axis, to_lps = int(np.abs(step).argmax()), tile.index_to_lps[:3, :3]
    steps = scan.displacement.rotations @ (to_lps @ step) @ np.linalg.inv(to_lps).T
    drifts = (
        np.sqrt(np.square(steps).mean(axis=0)) * profile.relative_thickness / FWHM_PER_SIGMA * (np.arange(3) != axis)
    )
    ratio = abs(float(step[axis]))
    if np.linalg.norm(drifts) > _MOST_DRIFT or ratio * profile.relative_thickness < _LEAST_WIDTH:
        return None
    if np.linalg.norm(drifts) < _LEAST_DRIFT:
        offsets, variances = np.zeros((1, 3)), _LOOK_UP_VARIANCE - drifts**2
    else:
        # The look-ups hold only this share of the profile's variance, so they lean further to give it the slice's tilt.
        share = profile.gaussian * FWHM_PER_SIGMA**2 / 16 + (1 - profile.gaussian) * 12 / 16
        offsets = np.outer([-1, 1], profile.relative_thickness / 4 * np.where(np.arange(3) == axis, 1, 1 / share))
        variances = _LOOK_UP_VARIANCE + drifts**2 * (1 / share - 1)
    matrices = [_sharpening(size, variance) for size, variance in zip(tile.shape, variances, strict=True)]

    half = int(np.ceil(8 * ratio * profile.relative_thickness))
    frequencies = _frequencies(tile.shape[axis])
    kernel = profile_matrix(np.array([half]), 2 * half + 1, ratio, profile)[0]
    wanted = np.cos(np.outer(frequencies, np.arange(-half, half + 1))) @ kernel
    given = np.cos(frequencies * ratio * offsets[0, axis]) * np.sinc(frequencies / (2 * np.pi)) ** 2
    matrices[axis] = cosine_filter(wanted * given * (1 + _DECONVOLUTION_FLOOR) / (given**2 + _DECONVOLUTION_FLOOR))
    return _Taps(matrices, offsets, np.full(len(offsets), 1 / len(offsets)))


def _sharpening(size: int, variance: float) -> np.ndarray:
    """Undoes a slight blur by subtracting second differences."""
    return cosine_filter(1 + variance * (1 - np.cos(_frequencies(size))))


def _frequencies(size: int) -> np.ndarray:
    """The frequencies of an axis' cosine components, in radians a voxel."""
    return np.pi * np.arange(size) / size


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
