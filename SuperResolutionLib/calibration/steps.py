"""What a scan's steepest steps, from one sample to the next, say about its profile.

Under a Gaussian profile, the sample before a steep step already shows about an eighth of it: the step has a foot.
Under k-space truncation, the samples before that one ring. Where many steps have no foot, or no ringing, that profile
is ruled out. The converse says nothing, since anatomy has soft and uneven edges of its own.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..volume.grid import as_box

_LEAST_STEP = 0.15
"""As a share of the intensity range."""
_LEAST_STEPS = 200
_NO_FOOT = 0.03
_NO_RINGING = 0.015
"""Both of a step's height."""
_MASKED = 1e-6
# Shares of the steepest steps, in simulated scans of the training volumes: the most that are footless under a
# Gaussian profile, how that grows with gaps between slices, and the most that are flat under k-space truncation.
_FOOTLESS, _FOOTLESS_PER_GAP, _FLAT = 0.06, 0.5, 0.04
_LONGEST, _WIDEST, _COLUMNS_AN_EDGE = 160, 512, 128


def lack_of_tails(voxels: Any, axis: int, relative_thickness: float) -> float:
    """From 0, where nothing speaks against a Gaussian slice profile, to 1. The voxels are normalised."""
    _, plain, foot, step = _rises_to_steps(voxels, [axis])
    chosen = (step > 0) & (np.abs(plain) < _NO_FOOT * step)
    feet = _of_steepest((foot / step)[chosen], step[chosen], 0.8)
    if len(feet) < _LEAST_STEPS:
        return 0.0
    # Noise and anatomy scatter feet to both sides of zero, so those below it count against.
    footless = np.mean(np.abs(feet) < _NO_FOOT) - np.mean(np.abs(feet + 2 * _NO_FOOT) < _NO_FOOT)
    return float(np.clip((footless - _FOOTLESS - _FOOTLESS_PER_GAP * max(1 - relative_thickness, 0)) / 0.1, 0, 1))


def lack_of_ringing(voxels: Any, axes: Iterable[int]) -> float:
    """From 0, where nothing speaks against k-space truncation, to 1."""
    first, second, _, step = np.abs(_rises_to_steps(voxels, axes))
    ripples = np.maximum(first, second)
    chosen = ripples > _MASKED  # a mask, applied afterwards, wipes ringing out
    ripples = _of_steepest((ripples / step)[chosen], step[chosen], 0.7)
    return (
        float(np.clip((np.mean(ripples < _NO_RINGING) - _FLAT) / 0.05, 0, 1)) if len(ripples) >= _LEAST_STEPS else 0.0
    )


def _rises_to_steps(voxels: Any, axes: Iterable[int]) -> np.ndarray:
    """[4, step]: successive differences that end in a steep one, going either way along the axes."""
    found = []
    for axis in axes:
        edges = np.minimum(voxels.shape, np.where(np.arange(3) == axis, _LONGEST, _WIDEST))
        if edges.prod() > _LONGEST**3 * 4:
            edges = np.minimum(edges, _LONGEST)
        starts, stride = (voxels.shape - edges) // 2, -(-np.delete(edges, axis).max() // _COLUMNS_AN_EDGE)
        columns = np.moveaxis(np.asarray(voxels[as_box(starts, starts + edges)]), axis, 0)[:, ::stride, ::stride]
        columns = columns.reshape(len(columns), -1).copy()
        for ordered in (columns, columns[::-1]):
            rises = np.diff(ordered, axis=0, prepend=ordered[:1])
            steep = np.flatnonzero(np.abs(rises[3:]) > _LEAST_STEP)
            found.append([rises[n:].take(steep) for n in range(4)])
    return np.hstack(found)


def _of_steepest(values: np.ndarray, heights: np.ndarray, share: float) -> np.ndarray:
    """Only the steepest steps have their edge midway between two samples."""
    return values[heights > share * np.quantile(heights, 0.98)] if len(heights) else values
