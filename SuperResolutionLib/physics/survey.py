"""What a scan's own voxels say about its noise and sharpness, and what to assume when its profile is unknown."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ..job import Scan
from ..plan import ANISOTROPY
from ..volume.grid import Box, Grid, as_box
from ..volume.intensity import IntensityScale, NormalisedView
from ..volume.matrices import mirrored
from ..volume.volume import Volume
from .acquisition import Acquisition, Profile

TEXTURE_BANDS = 7

# Sharpening a scan that was not blurred costs more than leaving a blurred one soft, and the voxels alone rarely tell
# the two apart. These hedges gave the least error over simulated scans of the training volumes. Thick slices nearly
# always have a real profile; a scan that is coarse on all axes is often truncated in k-space.
_UNKNOWN_SLICES = Profile(box=0.8)
_UNKNOWN_ISOTROPIC = Profile(box=0.5)

_BLOCK_EDGE = 64


def survey(volume: Volume, profile: str, thickness: float | None, intensity: IntensityScale | None = None) -> Scan:
    """The volume as a method needs it. Its voxels are read lazily; `Scan.cropped` brings them into memory."""
    intensity = intensity or IntensityScale.measure(volume)
    known = profile != "auto"
    acquisition = Acquisition.named(volume.grid, profile if known else "box", thickness or volume.header.thickness)
    voxels = NormalisedView(volume.voxels, intensity)
    return describe_scan(voxels, acquisition if known else cautious(acquisition), known, intensity, volume.name)


def cautious(acquisition: Acquisition) -> Acquisition:
    """The same grid and thickness, with the profile shape that is safest when the true one is unknown."""
    spacing = np.sort(acquisition.grid.spacing)
    shape = _UNKNOWN_SLICES if spacing[2] >= (ANISOTROPY - 1e-6) * spacing[1] else _UNKNOWN_ISOTROPIC
    thick_axis = acquisition.grid.thick_axis
    profiles = (
        replace(shape if axis == thick_axis else _UNKNOWN_ISOTROPIC, fill=profile.fill)
        for axis, profile in enumerate(acquisition.profiles)
    )
    return replace(acquisition, profiles=tuple(profiles))


def describe_scan(voxels: Any, acquisition: Acquisition, known: bool, intensity: IntensityScale, name: str) -> Scan:
    """Measure normalised voxels on a bounded sample of blocks."""
    blocks = np.stack([np.asarray(voxels[box]) for box in _sample_boxes(acquisition.grid)])
    noise = _noise(blocks)
    texture = _texture(blocks, noise)
    return Scan(voxels, acquisition, known, noise, _damping(blocks, noise, acquisition), intensity, name, texture)


def _sample_boxes(grid: Grid) -> list[Box]:
    """Up to two blocks an axis, either side of the centre, where the anatomy is."""
    edges = np.minimum(grid.shape, _BLOCK_EDGE)
    starts = [
        [(size - edge) // 2] if size < 1.5 * edge else [round((size - edge) * share) for share in (0.25, 0.75)]
        for size, edge in zip(grid.shape, edges, strict=True)
    ]
    return [as_box(start, start + edges) for start in product(*starts)]


def _noise(blocks: np.ndarray) -> float:
    """From the median response to a filter that passes only what alternates along every axis at once."""
    axes = [axis for axis in (1, 2, 3) if blocks.shape[axis] > 2]
    for axis in axes:
        blocks = np.diff(blocks, 2, axis)
    responses = np.abs(blocks).ravel()[:: 1 + blocks.size // 100_000]
    responses = responses[responses > 1e-5]  # masked background says nothing about the noise
    if not axes or responses.size < 30:
        return 0.0
    return float(np.median(responses) / (0.6745 * 6 ** (len(axes) / 2)))


def _damping(blocks: np.ndarray, noise: float, acquisition: Acquisition) -> float:
    """Grows with the noise's share of the finest detail along the coarsest axes.

    Equally coarse axes are averaged: along fibres alone, all detail would look like noise.
    """
    spacing = acquisition.grid.spacing
    axes = [a + 1 for a in range(3) if (ANISOTROPY - 1e-6) * spacing[a] > spacing.max() and blocks.shape[a + 1] > 3]
    if not axes or not noise:
        return 0.0
    finest_power = float(np.mean([np.mean(np.diff(blocks, 3, axis) ** 2) for axis in axes])) / 20
    share = min(noise**2 / (finest_power + 1e-20), 0.9)
    return 0.5 * share / (1 - share)


def _texture(blocks: np.ndarray, noise: float) -> np.ndarray:
    """[axis, frequency]: how short runs of voxels share their detail among frequencies; zeros for white noise.

    Runs that stand above the noise count alike, so faint ringing beside an edge shows as well as the edge does, and
    the amount of empty air does not matter.
    """
    powers = [_run_powers(blocks, axis) for axis in (1, 2, 3)]
    faint = 4 * TEXTURE_BANDS * noise**2 + 1e-3 * np.mean([power.sum(axis=1).mean() for power in powers]) + 1e-10
    shares = []
    for power in powers:
        detail = power.sum(axis=1) + 1e-20
        weights = (detail / (detail + faint)) ** 2
        shares.append((weights / detail @ power + 1e-9 / TEXTURE_BANDS) / (weights.sum() + 1e-9))
    return np.log(TEXTURE_BANDS * np.array(shares) + 1e-4)


def _run_powers(blocks: np.ndarray, axis: int) -> np.ndarray:
    """[run, frequency], for a sample of the runs along one axis."""
    blocks = blocks.take(mirrored(np.arange(max(blocks.shape[axis], TEXTURE_BANDS + 1)), blocks.shape[axis]), axis)
    step = max(1, round((blocks.size / 20_000) ** 0.5))
    runs = sliding_window_view(np.moveaxis(blocks, axis, -1)[:, ::step, ::step], TEXTURE_BANDS + 1, -1)[..., ::3, :]
    return fft.dct(runs.reshape(-1, TEXTURE_BANDS + 1).astype(np.float64), norm="ortho")[:, 1:] ** 2
