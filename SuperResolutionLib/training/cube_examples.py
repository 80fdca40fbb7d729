"""Examples for the paper's networks: context cubes of a real or a simulated coarse scan, with their fine cores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import SuperResolutionError
from ..networks.mtvnet.config import Config
from ..physics.profile import Profile, profile_matrix
from ..volume.grid import as_box
from ..volume.matrices import along_axes, mirrored, spline_matrix
from .cache import BYTES_PER_VOXEL, Entry
from .examples import Batch
from .places import core_start, pick_place
from .simulation import random_profile

_BLUR_REACH = 6
"""Coarse voxels read beyond the context cube, so that its faces are blurred as its middle is."""
_RESIDENT_SHARE = 0.2
"""The share of a GPU's free memory that volumes may stay in."""
_ERROR_FLOOR = 1e-5
"""Keeps the relative loss from dwelling on empty patches: an error of 50 dB."""


class CubeExamples:
    def __init__(
        self, entries: Sequence[Entry], config: Config, profile: str | None, seed: int, device: torch.device
    ) -> None:
        self._entries, self._config, self._profile, self._seed, self._device = entries, config, profile, seed, device
        scale, core = config.scale, config.core
        for entry in entries:
            if entry.coarse and not np.allclose(entry.coarse.grid.spacing / entry.fine.grid.spacing, scale):
                raise SuperResolutionError(f"these pairs were not prepared with --scale {scale}; prepare them so")
        positions = (config.context - core) // 2 + (np.arange(core * scale) + 0.5) / scale - 0.5
        self._core_spline = torch.tensor(spline_matrix(positions, config.context), dtype=torch.float32, device=device)
        self._resident: dict[int, Tensor] = {}
        self._room = _RESIDENT_SHARE * torch.cuda.mem_get_info(device.index)[0] if device.type == "cuda" else 0

    def batch(self, step: int, indices: range, batch_size: int) -> Batch:
        examples = [self._example(np.random.default_rng([self._seed, step, index])) for index in indices]
        cubes, truth = (torch.stack(parts)[:, None] for parts in zip(*examples, strict=True))
        error = (along_axes([self._core_spline] * 3, cubes) - truth).square().flatten(1).mean(1)
        return Batch(cubes, truth, error, 1 / (error + _ERROR_FLOOR))

    def _example(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A context cube and its fine core, in a random orientation."""
        number, place = pick_place(self._entries, rng)
        if self._entries[number].coarse:
            # A real scanner treats its axes differently, so they are flipped but never swapped.
            (cube, truth), order = self._measured(self._entries[number], place, rng), [0, 1, 2]
        else:
            (cube, truth), order = self._simulated(number, place, rng), rng.permutation(3).tolist()
        flips = np.flatnonzero(rng.random(3) < 0.5).tolist()
        return cube.permute(order).flip(flips), truth.permute(order).flip(flips)

    def _measured(self, entry: Entry, place: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        scale, core, context = self._config.scale, self._config.core, self._config.context
        fine, coarse = entry.fine, entry.coarse
        assert coarse is not None
        # A fine volume cropped to fit the cache may begin partway through a coarse voxel.
        lead = np.rint((fine.grid.index_map_to(coarse.grid)[:3, 3] + 0.5) * scale - 0.5).astype(int)
        first, last = -(-lead // scale), (lead + fine.grid.shape) // scale
        start = first + core_start((place + lead) // scale - first, core, last - first, rng)
        cube = self._cube(coarse.voxels, start - (context - core) // 2, context)
        return cube, self._cube(fine.voxels, start * scale - lead, core * scale)

    def _cube(self, voxels: Any, starts: np.ndarray, edge: int) -> Tensor:
        """Mirrored where it reaches beyond the volume."""
        indices = [mirrored(start + np.arange(edge), size) for start, size in zip(starts, voxels.shape, strict=True)]
        block = voxels[as_box(map(min, indices), (max(row) + 1 for row in indices))]
        for axis, row in enumerate(indices):
            if block.shape[axis] < edge or row[0] > row[-1]:
                block = block.take(row - row.min(), axis)
        return torch.from_numpy(block).to(self._device)

    def _simulated(self, number: int, place: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        scale, core, context = self._config.scale, self._config.core, self._config.context
        profile = Profile.named(self._profile) if self._profile else random_profile(rng)
        # The coarse lattice starts anywhere within its first block, so one volume gives scale ** 3 different scans.
        offsets = rng.integers(scale, size=3)
        counts = (self._entries[number].fine.grid.shape - offsets) // scale
        starts = core_start((place - offsets) // scale, core, counts, rng)

        lows, highs, matrices, kept = [], [], [], []
        for start, offset, count in zip(starts, offsets, counts, strict=True):
            rows = mirrored(start - (context - core) // 2 + np.arange(context), count)
            low, high = max(rows.min() - _BLUR_REACH, 0), min(rows.max() + 1 + _BLUR_REACH, count)
            centres = (rows - low + 0.5) * scale - 0.5
            matrices.append(profile_matrix(centres, (high - low) * scale, scale, profile))
            kept.append(mirrored(start * scale + np.arange(core * scale), count * scale) - low * scale)
            lows.append(offset + low * scale)
            highs.append(offset + high * scale)
        anatomy = self._stored(number, lows, highs)
        truth = anatomy[as_box(map(min, kept), (max(indices) + 1 for indices in kept))]
        for axis, indices in enumerate(kept):
            if len(indices) > truth.shape[axis]:  # the volume is thinner than a core
                truth = truth.index_select(axis, torch.as_tensor(indices - indices.min(), device=self._device))

        # Each profile's weights sum to 1, so the stored numbers can be blurred first and scaled when they are few.
        packed = self._entries[number].fine.voxels
        cube, truth = (part * packed.step + packed.centre for part in (along_axes(matrices, anatomy), truth))
        return cube, truth

    def _stored(self, number: int, starts: list[int], stops: list[int]) -> Tensor:
        """A box of stored numbers, as floats on the device. They travel as 16 bits, and once if they fit."""
        stored, box = self._entries[number].fine.voxels.stored, as_box(starts, stops)
        if number not in self._resident and stored.size * BYTES_PER_VOXEL <= self._room:
            self._room -= stored.size * BYTES_PER_VOXEL
            self._resident[number] = torch.tensor(stored, device=self._device)
        if number in self._resident:
            return self._resident[number][box].float()
        if self._device.type == "cpu":
            return torch.from_numpy(stored[box].astype(np.float32))
        return torch.from_numpy(np.array(stored[box])).to(self._device).float()
