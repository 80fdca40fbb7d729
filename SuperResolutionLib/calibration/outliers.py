"""What does not fit: single crossings, corrupt slices, and whole scans."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import SuperResolutionError
from ..physics.scan import Scan
from .contrast import another_contrast, is_asymmetric, likeness, reverses_tissues
from .crossings import Crossings

_FAULTY_TIMES = 4.0
_FAULTY_LEAST = 0.03
"""A slice is corrupt if it disagrees this many times more than most, and by at least this share of the range."""
_DOUBTFUL_TIMES = 2.0
"""Slices through fat and fluid disagree this much more than others, merely by their stronger edges."""
_WIDESPREAD = 0.8
"""A slice is judged at this quantile of its differences, so that a lesion which it alone shows does not count."""
_LEAST_CROSSINGS = 8
_FEW_SLICES = 8
_LEAST_LIKENESS = 0.38
"""Real fetal scans, with motion between slices, reach 0.5 to 0.7; failed alignments stay near 0.1."""


def robust_weights(differences: np.ndarray) -> tuple[np.ndarray, float]:
    """Cauchy weights, and the differences' typical size. Its quantile is high since half a head scan is empty air."""
    scale = float(np.quantile(np.abs(differences), 0.85)) / 1.44 + 1e-4
    return 1 / (1 + (differences / (3 * scale)) ** 2), scale


def slice_weights(
    scans: Sequence[Scan], crossings: Sequence[Crossings], differences: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """A weight for each slice of each scan: 0 if it is corrupt, and below 1 if it agrees worse than most.

    A corrupt slice disagrees wherever it is crossed, and a sound one only where it meets the corrupt one. So the worst
    goes first, and its crossings no longer count against the others.
    """
    counts = [scan.grid.shape[scan.slice_axis] for scan in scans]
    firsts = np.cumsum([0, *counts])
    slices = np.hstack([[firsts[i] + run.slices for i, run in zip(c.pair, c.runs, strict=True)] for c in crossings])
    # Of two parallel slices that differ, nothing says which is wrong.
    telling = np.concatenate([np.full(len(c.points), c.is_crossing) for c in crossings])
    sizes = np.abs(np.concatenate(differences))
    faulty = np.zeros(firsts[-1], bool)
    while True:
        kept = telling & ~faulty[slices].any(axis=0)
        seen = np.bincount(slices[:, kept].ravel(), minlength=len(faulty))
        ranked = np.tile(sizes[kept], 2)[np.lexsort((np.tile(sizes[kept], 2), slices[:, kept].ravel()))]
        errors = np.append(ranked, 0)[np.cumsum(seen) - seen + (_WIDESPREAD * seen).astype(int)]
        errors[seen < _LEAST_CROSSINGS] = 0
        typical = float(np.median(errors[errors > 0])) if errors.any() else 0.0
        if errors.max() < max(_FAULTY_LEAST, _FAULTY_TIMES * typical) or faulty.mean() > 0.2:
            break
        faulty[errors.argmax()] = True
    tolerated = max(_DOUBTFUL_TIMES * typical, _FAULTY_LEAST)
    return np.split(~faulty * (tolerated / np.maximum(errors, tolerated)) ** 2, firsts[1:-1])


def telling_slices(weights: np.ndarray) -> np.ndarray:
    """Those that show a scan's contrast. In MRI, fluid is brighter in the outermost, which are less saturated."""
    telling = weights > 0
    if len(weights) > _FEW_SLICES:
        telling[[0, -1]] = False
    return telling


def check_belonging(scan: Scan, first: Scan, values: np.ndarray, is_one_protocol: bool) -> None:
    """Refuse a scan unless `values`, [2, crossing] from the first scan and this one, show the same anatomy alike."""
    blank = np.ptp(values, axis=1) < 1e-3 if values.size else np.ones(2, bool)
    if blank.all():
        return
    if blank.any():
        raise SuperResolutionError(
            f"{(first if blank[0] else scan).name} is blank where the inputs overlap; leave it out"
        )
    if not is_one_protocol and reverses_tissues(values):
        raise another_contrast(scan.name, first.name, "tissues swap their order of brightness")
    if (alike := likeness(values)) < _LEAST_LIKENESS:
        raise SuperResolutionError(
            f"{scan.name} could not be aligned with {first.name}: detail matches by only {max(alike, 0):.0%}, "
            "so it moved too far, shows other anatomy or has another contrast; leave it out, or choose a region or "
            "mask around anatomy that moved as one; a scan of another contrast can be given with --guide"
        )
    if not is_one_protocol and is_asymmetric(values):
        raise another_contrast(scan.name, first.name, "tissues differ in brightness")
