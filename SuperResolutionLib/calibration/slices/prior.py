"""What an acquisition can do to single slices, and how much of what was measured is therefore believed."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from ...physics.scan import Scan
from ...volume.grid import ANISOTROPY
from ...volume.header import Header

_SHARES = (0.0, 1 / 9, 1 / 3, 1.0)
"""Shares of a `Spread`: the sizes that are tried, each as an explanation of its own."""
_ANATOMY_SHARE = 5.0
"""A multiple of a `Spread`. What is this large, the acquisition cannot have done."""
_ERROR_SCALES = (0.3, 1.0)
"""Multiples of the errors' stated variance, which is itself only an estimate."""
_TAILS = 3.0
"""Degrees of freedom of Student's t. Anatomy now and then mimics motion in one slice, which says little of the rest."""
_ENVELOPE_SLICES = 12.0
"""Over this many slices, an alternation keeps about its size."""
_LEAST_ANISOTROPY = 1.2
_DARKEST_MRI = -500.0
"""A scan with much below this value is in Hounsfield units."""
_BREATHING_PARTS = ("HEART", "CARD", "CHEST", "THORAX", "ABDOMEN", "LIVER", "KIDNEY", "PANCREAS", "FET")


@dataclass(frozen=True)
class Spread:
    """The largest plausible standard deviations of one quantity over the slices."""

    independent: float = 0.0
    """As from one breath-hold to the next."""
    alternating: float = 0.0
    """As between the two passes of an interleaved MRI, or the two detector rows of a tilted CT."""
    odds: float = 0.0
    """That the slices vary at all, before the voxels are seen."""


@dataclass(frozen=True)
class SlicePrior:
    shift: Spread = Spread()
    """In mm."""
    gain: Spread = Spread()
    """The spread of its logarithm."""
    pose: float = 0.0
    """In slice spacings: the standard deviation of a slice's pose where other series cross it, and so can tell more."""
    flicker: float = 0.0
    """The same for the logarithm of its gain."""

    @classmethod
    def of(cls, scan: Scan, header: Header) -> SlicePrior:
        is_mri = header.modality in ("MR", "", "OT")
        if header.acquisition_type == "3D" or header.derivation or not (is_mri or header.modality == "CT"):
            return cls()  # the slices were not acquired one by one
        anisotropy = scan.slice_spacing / np.delete(scan.grid.spacing, scan.slice_axis).max()
        sliced = float(np.interp(anisotropy, [_LEAST_ANISOTROPY, ANISOTROPY], [0, 1]))
        if not is_mri or (header.modality != "MR" and scan.intensity.offset < _DARKEST_MRI):
            return cls(Spread(0.0, 1.2, 0.3 * sliced), pose=1.5 if is_mri else 0.5)
        sliced = 1.0 if header.acquisition_type == "2D" else sliced
        breathes = any(part in header.body_part for part in _BREATHING_PARTS)
        shift = Spread(3.0, 1.5, sliced) if breathes else Spread(1.5, 1.5, 0.01 * sliced)
        return cls(shift, Spread(0.0, 0.08, 0.1 * sliced), pose=1.5, flicker=0.02)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Measurements of one or more quantities of each slice, such as its shifts along two axes."""

    design: np.ndarray
    """[measurement, slice]: what is measured of the slices' values."""
    values: np.ndarray
    """[quantity, measurement]."""
    covariance: np.ndarray
    """[quantity, measurement, measurement]: of the errors, among which is all that the anatomy itself does."""


def believed(evidence: Evidence, spread: Spread) -> np.ndarray:
    """[slice, quantity]: the posterior mean, over explanations that range from stillness to periodic anatomy.

    Being a mean and no choice, it changes continuously with the evidence.
    """
    design, count = evidence.design, evidence.design.shape[1]
    if not spread.odds:
        return np.zeros((count, len(evidence.values)))
    sizes = sorted({(a * spread.independent, b * spread.alternating) for a, b in product(_SHARES, repeat=2)})
    largest = _ANATOMY_SHARE * max(spread.independent, spread.alternating)
    # Each explanation: its two sizes, its odds, and whether it blames the acquisition.
    explanations = [(*sizes[0], 1.0, False), (largest, 0.0, spread.odds, False), (0.0, largest, spread.odds, False)]
    explanations += [(*size, spread.odds / (len(sizes) - 1), True) for size in sizes[1:]]

    by_turns, scores, means = alternation(count), [], []
    seen = design @ design.T, design @ by_turns @ design.T
    for (independent, alternating, odds, is_blamed), scale in product(explanations, _ERROR_SCALES):
        covariance = scale * evidence.covariance + independent**2 * seen[0] + alternating**2 * seen[1]
        variances, patterns = np.linalg.eigh(covariance)
        whitening = patterns / np.sqrt(variances[:, None]) @ patterns.transpose(0, 2, 1)
        whitened = whitening @ evidence.values[..., None]
        multipliers = (whitening @ whitened)[..., 0]
        surprise = (_TAILS + 1) * np.log1p(whitened**2 / _TAILS).sum() + np.log(variances).sum()
        scores.append(np.log(odds) - surprise / 2)
        back_projection = design.T @ multipliers.T * is_blamed
        means.append(independent**2 * back_projection + alternating**2 * by_turns @ back_projection)
    weights = np.exp(scores - np.max(scores))
    return np.tensordot(weights / weights.sum(), means, 1)


def alternation(count: int) -> np.ndarray:
    """[count, count]: the correlation of values that change sign from slice to slice, and change size slowly."""
    distance = np.abs(np.arange(count) - np.arange(count)[:, None])
    return (-1.0) ** distance * np.exp(-distance / _ENVELOPE_SLICES)
