"""The cosine transform of an axis mirrored at its voxels' edges, on scipy's scale.

Importing scipy's costs a small job a tenth of its time, and every job needs one.
"""

import numpy as np


def dct(values: np.ndarray) -> np.ndarray:
    """Type II, along the last axis."""
    count = values.shape[-1]
    spectrum = np.fft.rfft(values, 2 * count)[..., :count]
    return 2 * (spectrum / _half_sample_phases(count)).real


def idct(components: np.ndarray) -> np.ndarray:
    count = components.shape[-1]
    return np.fft.irfft(components * _half_sample_phases(count), 2 * count)[..., :count]


def _half_sample_phases(count: int) -> np.ndarray:
    return np.exp(0.5j * np.pi * np.arange(count) / count)
