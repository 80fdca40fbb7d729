"""Examples for the paper's networks: fine volumes, scanned coarsely on the device as they are needed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..networks.mtvnet.config import Config
from ..physics.profile import Profile, profile_matrix
from ..volume.grid import as_box
from ..volume.matrices import along_axes, mirrored
from .cache import BYTES_PER_VOXEL, Entry
from .examples import Batch
from .patches import CoreSpline, Patch, as_batch, core_start, pick_place, random_flips
from .simulation import random_profile

_BLUR_REACH = 6
"""Coarse voxels read beyond the context cube, so that its faces are blurred as its middle is."""
_RESIDENT_SHARE = 0.2
"""Of a GPU's memory, for volumes that stay there."""


class FixedScaleExamples:
    def __init__(
        self, entries: Sequence[Entry], config: Config, profile: str | None, seed: int, device: torch.device
    ) -> None:
        self._entries, self._config, self._profile, self._seed, self._device = entries, config, profile, seed, device
        self._spline = CoreSpline(config.context, config.core, config.scale, device)
        self._resident: dict[int, Tensor] = {}
        self._room = _RESIDENT_SHARE * torch.cuda.mem_get_info(device.index)[0] if device.type == "cuda" else 0

    def batch(self, step: int, indices: range, batch_size: int) -> Batch:
        return as_batch([self._patch(np.random.default_rng([self._seed, step, index])) for index in indices])

    def _patch(self, rng: np.random.Generator) -> Patch:
        scale, core, context = self._config.scale, self._config.core, self._config.context
        number, place = pick_place(self._entries, rng)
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
        return Patch(cube, truth, self._spline(cube)).rotated(rng.permutation(3).tolist(), random_flips(rng))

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
