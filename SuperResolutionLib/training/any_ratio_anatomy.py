"""Blocks of fine anatomy, augmented so that a few volumes stand for many scanners."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..physics.profile import Profile, profile_matrix
from ..volume.grid import Shape, as_box
from ..volume.matrices import along_axes, mirrored
from ..volume.volume import Volume
from .simulation import log_uniform


def augmented_block(volume: Volume, shape: Shape, rng: np.random.Generator, device: torch.device) -> Tensor:
    """A random block of the volume: rotated, perhaps shrunk or softened, and perhaps with another contrast."""
    order = rng.permutation(3)
    sizes = np.array(shape)[order]
    # Shrinking gives anatomy that is sharp to the last voxel, and softening gives pixels finer than their resolution.
    zooms = np.ones(3)
    if rng.random() < 0.4:
        zooms = np.clip(rng.uniform(1, 1.8) * rng.uniform(0.85, 1.15, 3), 1, np.maximum(volume.grid.shape / sizes, 1))
    if rng.random() < 0.12:  # thick slices that stay thick, or are only doubled
        zooms[rng.integers(3)] = log_uniform(rng, 2, 6)
    needed = np.ceil(sizes * zooms).astype(int)
    read = np.minimum(needed, volume.grid.shape)
    starts = rng.integers(0, volume.grid.shape - read + 1)
    block = torch.as_tensor(np.array(volume.voxels[as_box(starts, starts + read)])).to(device).float()

    softness = log_uniform(rng, *((1.1, 2.4) if rng.random() < 0.78 else (2.4, 10))) if rng.random() < 0.35 else 0.0
    softening = Profile.named("gaussian") if rng.random() < 0.7 else Profile(gaussian=0.4)
    shrinking = Profile(gaussian=rng.uniform(0, 0.6))
    matrices: list[np.ndarray | None] = []
    for size, zoom, count, available in zip(sizes, zooms, needed, read, strict=True):
        matrix = np.eye(available)[mirrored(np.arange(count), available)]  # a short axis is mirrored to length
        if zoom > 1:
            matrix = profile_matrix((np.arange(size) + 0.5) * zoom - 0.5, count, zoom, shrinking) @ matrix
        if softness:
            matrix = profile_matrix(np.arange(size), size, softness * rng.uniform(0.85, 1.15), softening) @ matrix
        matrices.append(matrix if zoom > 1 or softness or count > available else None)
    block = along_axes(matrices, block).permute(*np.argsort(order).tolist())
    block = block.flip([axis for axis in range(3) if rng.random() < 0.5])

    if rng.random() < 0.3:
        wave = rng.uniform(2, 6)
        block = block + rng.uniform(0, 1.2) / wave * torch.sin(wave * block + rng.uniform(0, 2 * np.pi))
    return (1 - block if rng.random() < 0.15 else block).contiguous()
