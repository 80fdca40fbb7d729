"""Cubes of fine anatomy, cut and augmented on the training device, so that a few volumes stand for many scanners."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..physics.operator import as_tensor
from ..physics.profile import Profile, profile_matrix
from ..runtime.device import free_bytes
from ..volume.grid import as_box, whole_box
from ..volume.matrices import along_axes, mirrored, spline_matrix
from .cache import Entry
from .simulation import log_uniform
from .synthetic import synthetic_anatomy

_CLINICAL_RATIO = 6.5
_EXAMPLES_A_PHANTOM = 120
_PHANTOMS_IN_USE = 48
_STEPS_AN_OCTAVE = 6
"""Zooms and blurs are rounded to these, so that their matrices can stay on the device."""
_RESIDENT_SHARE = 0.2
"""The share of a card's free memory that volumes may stay in. Those that need more stay on disk."""
SAME_CONTRAST = (0.0, 0.0, 0.0, 1.0, 0.5, 1.0)
"""The settings with which `with_contrast` changes nothing."""


class Anatomy:
    def __init__(self, entries: Sequence[Entry], synthetic_share: float, edge: int, seed: int, device: torch.device):
        self._entries, self._synthetic_share, self._edge, self._device = entries, synthetic_share, edge, device
        self._voxels: list[Any] = [entry.fine.voxels for entry in entries]
        counts = np.array([entry.fine.grid.voxel_count for entry in entries])
        if device.type == "cuda" and 4 * counts.sum() < _RESIDENT_SHARE * free_bytes(device):
            self._voxels = [as_tensor(voxels[whole_box(voxels.shape)], device) for voxels in self._voxels]
        # Larger volumes hold more anatomy, but small ones are other subjects and scanners.
        self._odds = np.sqrt(counts) / np.sqrt(counts).sum()
        self._matrix = lru_cache(4096)(self._resizing)
        self._seed, self._phantom = seed, lru_cache(3 * _PHANTOMS_IN_USE)(self._generate_phantom)

    def cube(self, number: int, ratio: float, rng: np.random.Generator) -> tuple[Tensor, bool]:
        """For a scanner whose largest ratio is `ratio`; and whether it was smoothed, and so has lost its noise."""
        is_clinical = ratio > _CLINICAL_RATIO
        # No fine scan has pixels as small as a clinical one's, so there phantoms stand in more often.
        if is_generated := rng.random() < 1 - (1 - self._synthetic_share) ** (2 if is_clinical else 1):
            in_use = min(_PHANTOMS_IN_USE, 1 + number // 8)  # so that a short run does not wait for them all
            voxels = self._phantom(number // _EXAMPLES_A_PHANTOM + int(rng.integers(in_use)), is_clinical)
            centre = rng.uniform(0.3, 0.7, 3) * voxels.shape
        else:
            chosen = rng.choice(len(self._odds), p=self._odds)
            voxels, foreground = self._voxels[chosen], self._entries[chosen].foreground
            centre = foreground[rng.integers(len(foreground))] + rng.normal(0, self._edge / 5, 3)

        # Shrinking gives anatomy that is sharp to the last voxel. Enlarging and softening give clinical pixels, which
        # are finer than their resolution.
        zooms, softness, kind = np.ones(3), 1.0, rng.random()
        if kind < (0.55 if is_clinical and not is_generated else 0.05):
            zooms *= rng.uniform(0.4, 0.85)
        elif kind > (0.85 if is_generated else 0.62):
            zooms = (rng.uniform(1, 1.8) * rng.uniform(0.85, 1.15, 3)).clip(
                1, np.maximum(voxels.shape, self._edge) / self._edge
            )
        if rng.random() < 0.22:
            softness = log_uniform(rng, 1.1, 2.4) if rng.random() < 0.85 else log_uniform(rng, 2.4, 8)
        if rng.random() < 0.04:  # thick slices that stay thick
            zooms[rng.integers(3)] = log_uniform(rng, 2, 3)
        blur = int(rng.integers(2))
        matrices = [
            self._matrix(min(size, 4 * self._edge), _rounded(zoom), _rounded(softness), blur)
            for size, zoom in zip(voxels.shape, zooms, strict=True)
        ]
        sizes = np.array([self._edge if matrix is None else matrix.shape[1] for matrix in matrices])
        starts = np.clip(centre - sizes / 2, 0, voxels.shape - sizes).astype(int)
        cube = along_axes(matrices, as_tensor(voxels[as_box(starts, starts + sizes)], self._device))
        cube = cube.permute(rng.permutation(3).tolist()).flip([axis for axis in range(3) if rng.random() < 0.5])
        return cube, bool(zooms.min() < 1 or softness > 1)

    def _generate_phantom(self, number: int, is_clinical: bool) -> Tensor:
        rng = np.random.default_rng([self._seed, 2, number, is_clinical])
        return synthetic_anatomy(rng, self._device, rng.uniform(1.2, 2.4) if is_clinical and rng.random() < 0.8 else 1)

    def _resizing(self, available: int, zoom: float, softness: float, blur: int) -> Tensor | None:
        """[edge, read], along one axis. A short axis is mirrored to length."""
        edge, count = self._edge, int(np.ceil(self._edge * zoom))
        if zoom == softness == 1 and available >= edge:
            return None
        centres, read = (np.arange(edge) + 0.5) * zoom - 0.5, min(count, available)
        shrinking = Profile(gaussian=0.5 * blur)
        matrix = profile_matrix(centres, count, zoom, shrinking) if zoom > 1 else spline_matrix(centres, count)
        if softness > 1:
            matrix = profile_matrix(np.arange(edge), edge, softness, Profile(gaussian=0.4 + 0.6 * blur)) @ matrix
        return as_tensor(matrix @ np.eye(read)[mirrored(np.arange(count), read)], self._device)


def _rounded(factor: float) -> float:
    return float(2 ** (np.rint(np.log2(factor) * _STEPS_AN_OCTAVE) / _STEPS_AN_OCTAVE))


def random_contrast(rng: np.random.Generator) -> list[float]:
    """What `with_contrast` takes."""
    wave = rng.uniform(2, 6)
    bend = rng.uniform(0, 1.2) / wave * (rng.random() < 0.3)
    faded = 1 / log_uniform(rng, 3, 30) if rng.random() < 0.15 else 1.0
    gain = log_uniform(rng, 0.6, 1.4) * (-1 if rng.random() < 0.15 else 1)
    return [wave, rng.uniform(0, 2 * np.pi), bend, faded, rng.uniform(0.45, 0.8), gain]


def with_contrast(cubes: Tensor, settings: Tensor) -> Tensor:
    """Bent by a wave; perhaps faded below a threshold, as soft tissue is beside bone; scaled; perhaps inverted."""
    wave, phase, bend, faded, threshold, gain = settings[..., None, None, None].unbind(1)
    cubes = cubes + bend * torch.sin(wave * cubes + phase)
    bright = torch.nn.functional.softplus(cubes - threshold, beta=40) / (1 - threshold)
    return gain * (faded * cubes + (1 - faded) * bright)
