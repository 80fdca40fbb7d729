"""A map of sizes as one byte a voxel. As float32, an uncertainty map would triple the scene of a CT's result."""

from __future__ import annotations

import numpy as np

_STEPS = 255


def compress(sizes: np.ndarray, top: float) -> np.ndarray:
    """From values of 0 to `top`. The steps are even in the square root, so small values keep fine ones."""
    codes = np.empty(sizes.shape, np.uint8)
    for plane, values in zip(codes, sizes, strict=True):
        plane[...] = np.rint(_STEPS * np.sqrt(np.clip(values / top, 0, 1)))
    return codes


def expand(codes: np.ndarray, top: float) -> np.ndarray:
    """float32, within 0.4% of `top`, and within 4% of any value above a hundredth of that."""
    return (top * np.linspace(0, 1, _STEPS + 1) ** 2).astype(np.float32)[codes]
