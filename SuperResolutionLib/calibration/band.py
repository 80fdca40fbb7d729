"""The band that an MRI really sampled. Scanners pad k-space with zeros, so pixels are often finer than the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..volume.cosines import dct, idct
from ..volume.grid import as_box
from ..volume.header import Header
from ..volume.matrices import along_axes

NARROWEST = 0.25
"""As a share of the Nyquist band. Scanners make up to four pixels of one."""
_LEAST_SAMPLES, _MOST_SAMPLES = 32, 192
_LINES_AN_EDGE, _DEPTH = 24, 96
_CUTS = np.linspace(0.3, 0.85, 56)
_FLANK = 0.09
"""How far to either side of a cut the spectrum is compared. Scanners soften the cut over about twice this."""
_CLIFF_DB = (3.0, 9.0)
"""A fall of this much more than the trend starts to count as a cut, and counts fully."""
_STATED_FALL_DB = (3.0, 6.0)
"""The same, of the whole fall across a cut that the header states."""
_TREND_MARGIN = 1.4
_DEPTH_DB = 30
"""Below the spectrum before a cut, everything counts as empty."""


def sampled_band(voxels: Any, header: Header) -> tuple[float, ...]:
    """For each array axis, its share of the Nyquist band: as the header states it, and else as the spectrum shows.

    A statement counts as far as the spectrum bears it out. Some scanners fill the padding in, and sidecars can err.
    """
    if header.modality not in ("MR", "") or header.derivation == "projection":
        return 1.0, 1.0, 1.0
    stated = header.sampled_band or (0.0, 0.0, 0.0)
    return tuple(max(_band_along(voxels, axis, share), NARROWEST) for axis, share in enumerate(stated))


def without_padding(blocks: np.ndarray, band: tuple[float, ...]) -> np.ndarray:
    """[block, k, j, i] on the samples that were acquired, where the noise is white and as strong as it was."""
    matrices = []
    for count, share in zip(blocks.shape[1:], band, strict=True):
        kept = max(round(share * count), 1)
        matrices.append(idct(dct(np.eye(count))[:, :kept]).T * (kept / count) if kept < count else None)
    return along_axes(matrices, blocks)


def _band_along(voxels: Any, axis: int, stated: float) -> float:
    if stated == 1 or voxels.shape[axis] < _LEAST_SAMPLES:
        return stated or 1.0
    frequencies, decibels = _spectrum(voxels, axis)
    if not stated:
        return _band_by_cliff(frequencies, decibels)
    before, after = np.interp([stated - _FLANK, stated + _FLANK], frequencies, decibels)
    return float(1 - np.interp(before - after, _STATED_FALL_DB, (0, 1)) * (1 - stated))


def _spectrum(voxels: Any, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies as shares of Nyquist's, and the mean power at each in decibels."""
    edges = np.minimum(voxels.shape, np.where(np.arange(3) == axis, _MOST_SAMPLES, _DEPTH))
    starts = (voxels.shape - edges) // 2
    block = np.moveaxis(np.asarray(voxels[as_box(starts, starts + edges)]), axis, -1)
    rows, columns = (-(-size // _LINES_AN_EDGE) for size in block.shape[:2])
    # Differences flatten the spectrum, so that little of its low end leaks into the padding.
    steps = np.diff(block[::rows, ::columns].astype(np.float64))
    power = np.square(np.abs(np.fft.rfft(steps * np.hanning(steps.shape[-1])))).mean((0, 1))[1:]
    frequencies = 2 * np.fft.rfftfreq(steps.shape[-1])[1:]
    return frequencies, 10 * np.log10(power / np.sin(np.pi / 2 * frequencies) ** 2 + 1e-20)


def _band_by_cliff(frequencies: np.ndarray, decibels: np.ndarray) -> float:
    """Anatomy's spectrum falls steadily, and so does a blur's. Only padding ends it in a cliff."""
    loudest_beyond = np.maximum.accumulate(decibels[::-1])[::-1]
    earlier, before = (np.interp(_CUTS - flanks * _FLANK, frequencies, decibels) for flanks in (3, 1))
    after = np.interp(_CUTS + _FLANK, frequencies, loudest_beyond)
    # Under a Gaussian blur, the fall grows in proportion to the frequency.
    trend = _TREND_MARGIN * _CUTS / (_CUTS - 2 * _FLANK) * np.abs(earlier - before)
    cliffs = np.minimum(before - after, _DEPTH_DB) - trend
    certainty = np.interp(cliffs.max(), _CLIFF_DB, (0, 1))
    # The cut is where the amplitude has halved, near the steepest fall.
    near = np.exp(cliffs - cliffs.max())
    halved = np.interp(6 - before, -loudest_beyond, frequencies).clip(_CUTS - _FLANK, _CUTS + _FLANK)
    return float(1 - certainty * (1 - np.average(halved, weights=near)))
