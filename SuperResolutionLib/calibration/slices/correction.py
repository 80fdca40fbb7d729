"""One scan with its slices put back and evened out, and an account of what that changed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...physics.scan import Scan
from ...volume.grid import as_box
from .neighbours import shifts_and_gains
from .prior import SlicePrior
from .view import CorrectedSlices

_LEAST_SHIFT, _LEAST_GAIN = 0.1, 0.002
"""In pixels, and of the logarithm. Less is left alone, and up to twice as much is corrected in part."""
_SAMPLED_SLICES, _SAMPLED_EDGE = 8, 256


@dataclass(frozen=True, eq=False)
class SliceCorrection:
    scan: Scan
    """Still lazy if it was, and on the same grid."""
    shifts: np.ndarray
    """[slice, 3], in LPS mm: from where the header put each slice's anatomy to where it now is."""
    gains: np.ndarray
    """The logarithm of what each slice was divided by."""
    change: float
    """Root mean square, on the voxels' scale."""

    @property
    def translation_mm(self) -> float:
        return float(np.sqrt(self.shifts.var(axis=0).sum()))

    @property
    def notes(self) -> list[str]:
        done = []
        sizes = np.linalg.norm(self.shifts, axis=1)
        if sizes.max() > _LEAST_SHIFT * self.scan.grid.spacing.min():
            count = np.count_nonzero(sizes > sizes.max() / 4)
            done.append(f"{count} of {len(sizes)} were shifted sideways, by up to {sizes.max():.2g} mm")
        if np.abs(self.gains).max() > _LEAST_GAIN:
            done.append(f"their brightness was evened out, by up to {np.abs(self.gains).max():.1%}")
        if not done:
            return []
        return [
            f"The slices of {self.scan.name} seem out of step with their neighbours: {', and '.join(done)}. That "
            f"changed the scan by {self.change:.1%} of its range; give --no-slice-correction to take it as it is."
        ]


def correct_slices(scan: Scan, prior: SlicePrior) -> SliceCorrection:
    """All slices are looked at, so that a region comes out as it would within the whole result."""
    axis, intensity = scan.slice_axis, scan.intensity
    black = (min(intensity.offset, 0) - intensity.offset) / intensity.span
    shifts, gains = shifts_and_gains(scan, prior, black)
    shifts = _faded_in(shifts / np.delete(scan.grid.spacing, axis), _LEAST_SHIFT)
    gains = _faded_in(gains, _LEAST_GAIN)
    shifts_lps = shifts @ np.delete(scan.grid.index_to_lps[:3, :3], axis, 1).T
    if not shifts.any() and not gains.any():
        return SliceCorrection(scan, shifts_lps, gains, 0.0)
    voxels = CorrectedSlices(scan.voxels, axis, shifts, np.exp(gains), black)
    return SliceCorrection(replace(scan, voxels=voxels), shifts_lps, gains, _change(voxels))


def _faded_in(values: np.ndarray, least: float) -> np.ndarray:
    return values * np.clip(np.abs(values).max() / least - 1, 0, 1)


def _change(voxels: CorrectedSlices) -> float:
    """From the middle of slices that are spread evenly over the scan."""
    starts = np.maximum(np.subtract(voxels.shape, _SAMPLED_EDGE), 0) // 2
    stops, squares = voxels.shape - starts, []
    for number in np.rint(np.linspace(0, voxels.shape[voxels.axis] - 1, _SAMPLED_SLICES)):
        starts[voxels.axis], stops[voxels.axis] = number, number + 1
        box = as_box(starts, stops)
        squares.append(np.mean(np.square(voxels[box] - voxels.source[box])))
    return float(np.sqrt(np.mean(squares)))
