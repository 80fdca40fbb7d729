"""A scan's noise, measured on a bounded sample of its voxels."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from ..volume.grid import as_box

_BLOCK_EDGE = 64


def sample_blocks(voxels: Any) -> np.ndarray:
    """[block, k, j, i]: up to two blocks an axis, either side of the centre, where the anatomy is."""
    edges = np.minimum(voxels.shape, _BLOCK_EDGE)
    starts = [
        [(size - edge) // 2] if size < 1.5 * edge else [round((size - edge) * share) for share in (0.25, 0.75)]
        for size, edge in zip(voxels.shape, edges, strict=True)
    ]
    return np.stack([np.asarray(voxels[as_box(start, start + edges)]) for start in product(*starts)])


def white_noise(blocks: np.ndarray) -> float:
    """Its standard deviation, from the median response to a filter that passes what alternates along all axes."""
    axes = [axis for axis in (1, 2, 3) if blocks.shape[axis] > 2]
    for axis in axes:
        blocks = np.diff(blocks, 2, axis)
    responses = np.abs(blocks).ravel()[:: 1 + blocks.size // 100_000]
    responses = responses[responses > 1e-5]  # masked background says nothing about the noise
    if not axes or responses.size < 30:
        return 0.0
    return float(np.median(responses) / (0.6745 * 6 ** (len(axes) / 2)))
