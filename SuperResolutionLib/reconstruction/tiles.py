"""Large outputs are fitted as overlapping tiles, each with its own field, so that working memory is bounded."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from ..runtime.progress import Progress, part_of
from ..volume.grid import Box, Shape

TILE_VOXELS = 2_200_000
_LONGEST_EDGE = 256
"""Matrices along an axis are dense, so their cost a voxel grows with the edge."""
_MARGIN_LIMITS = (4, 32)


def fit_in_tiles(
    shape: Shape, context: np.ndarray, fit: Callable[[Box, Progress], np.ndarray], progress: Progress
) -> np.ndarray:
    """Cross-fade the results of `fit`. `context` is how many voxels a tile needs beyond its own, along each axis."""
    margins = np.ceil(context - 1e-6).clip(*_MARGIN_LIMITS).astype(int)
    tiles = list(product(*map(_spans, shape, _tile_counts(np.array(shape), margins), margins)))
    result = np.zeros(shape, np.float32)
    for number, ((k, fade_k), (j, fade_j), (i, fade_i)) in enumerate(tiles):
        voxels = fit((k, j, i), part_of(progress, number / len(tiles), (number + 1) / len(tiles)))
        result[k, j, i] += voxels * (fade_j[:, None] * fade_i) * fade_k[:, None, None]
    return result


def _tile_counts(shape: np.ndarray, margins: np.ndarray) -> np.ndarray:
    counts = np.ones(3, int)
    while True:
        cores = shape / counts
        edges = cores + margins * np.minimum(counts - 1, 2)
        if edges.max() > _LONGEST_EDGE:
            counts[edges.argmax()] += 1
        elif edges.prod() > TILE_VOXELS and (divisible := cores > 2 * margins).any():
            counts[np.argmax(divisible * cores / margins)] += 1
        else:
            return counts


def _spans(size: int, count: int, margin: int) -> list[tuple[slice, np.ndarray]]:
    """Each tile's extent along one axis, with weights that sum to 1 over the tiles and ignore a tile's rim."""
    cuts = np.linspace(0, size, count + 1).round().astype(int)
    passed = ((np.arange(size) + 0.5 - cuts[:, None]) / margin + 0.5).clip(0, 1)
    passed[0], passed[-1] = 1, 0
    spans = [slice(int(max(cuts[n] - margin, 0)), int(min(cuts[n + 1] + margin, size))) for n in range(count)]
    return [(span, (passed[n] - passed[n + 1])[span].astype(np.float32)) for n, span in enumerate(spans)]
