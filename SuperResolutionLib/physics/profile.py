"""The blur of a scan along one axis, as a matrix from fine voxels to the scan's samples."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..volume.cosines import idct
from ..volume.matrices import box_matrix, spline_matrix

FWHM_PER_SIGMA = 2.354820045
_SHAPES = {"gaussian": (1.0, 0.0), "box": (0.0, 1.0), "sinc": (0.0, 0.0)}


@dataclass(frozen=True)
class Profile:
    """A mixture of a Gaussian, a box and, for the rest, k-space truncation."""

    gaussian: float = 0.0
    box: float = 0.0
    relative_thickness: float = 1.0
    """Full width at half maximum over spacing: below 1 slices have gaps, above 1 they overlap."""
    fades: bool = True
    """Whether an axis that keeps its spacing is left as sharp as it is. Not so where other scans see the blur."""

    @property
    def sinc(self) -> float:
        return max(0.0, 1.0 - self.gaussian - self.box)

    @classmethod
    def named(cls, name: str, relative_thickness: float = 1.0) -> Profile:
        return cls(*_SHAPES[name], relative_thickness)

    def towards(self, other: Profile, share: float) -> Profile:
        """A mixture, with that share of the other's shape."""
        gaussian, box = (1 - share) * np.array([self.gaussian, self.box]) + share * np.array(
            [other.gaussian, other.box]
        )
        return replace(self, gaussian=float(gaussian), box=float(box))

    @property
    def shape_name(self) -> str:
        if self.sinc > 0.99:
            return "k-space truncation"
        if self.sinc > 0.01:
            return "a mild blur"
        if self.gaussian and self.box:
            return "a profile between a Gaussian and a box"
        return "a Gaussian profile" if self.gaussian else "a box profile"


def profile_matrix(
    centres: np.ndarray, fine_count: int, ratio: float, profile: Profile, relative_thicknesses: np.ndarray | None = None
) -> np.ndarray:
    """[coarse, fine]: how samples at `centres` (fine indices, `ratio` apart) weigh the fine voxels. Rows sum to 1.

    `relative_thicknesses` gives each sample a width of its own, in place of the profile's.
    """
    # An axis that nearly keeps its spacing must not behave very differently from one that does.
    blurred = float(np.clip(2 * (ratio * (1 if profile.fades else max(profile.relative_thickness, 1)) - 1), 0, 1))
    width = np.maximum(
        ratio
        * np.reshape(profile.relative_thickness if relative_thicknesses is None else relative_thicknesses, (-1, 1)),
        1.0,
    )
    matrix = np.zeros((len(centres), fine_count))

    def add(share: float, weights: np.ndarray) -> None:
        matrix[:] += share * weights / weights.sum(axis=1, keepdims=True)

    if blurred < 1:
        add(1 - blurred, spline_matrix(centres, fine_count))
    if blurred and profile.gaussian:
        offsets = np.arange(fine_count) - np.clip(centres, -0.5, fine_count - 0.5)[:, None]
        # The cut keeps denormal numbers, which are slow, out of every product with this matrix.
        sigmas = np.abs(offsets) * FWHM_PER_SIGMA / width
        add(blurred * profile.gaussian, np.exp(-0.5 * np.minimum(sigmas, 6) ** 2) * (sigmas < 6))
    if blurred and profile.box:
        add(blurred * profile.box, box_matrix(centres, fine_count, width))
    if blurred and profile.sinc > 1e-6:
        passed = (fine_count / width - np.arange(fine_count)).clip(0, 1)
        add(blurred * profile.sinc, _band_limited(centres, passed))
    return matrix


def _band_limited(positions: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Samples, at `positions`, of a mirrored signal whose cosine components are scaled by `gains`."""
    count = gains.shape[1]
    cosines = np.cos(np.pi / count * np.outer(positions + 0.5, np.arange(count)))
    return idct(cosines * gains)
