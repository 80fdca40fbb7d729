"""What a job gives back, through every interface."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .volume.labels import Segmentation
from .volume.volume import Volume

_LEAST_KEPT = 0.25


@dataclass(frozen=True)
class ScanReport:
    """How one input relates to the result."""

    name: str
    residual: float
    """Root mean square of the input minus the result scanned again, as a share of the input's intensity range."""
    rotation_degrees: float
    translation_mm: float
    profile: str
    """A sentence on the slice profile that was assumed, and why."""
    profile_source: str
    """'user', 'header', 'estimated' or 'default'."""
    noise: float = 0.0
    """The input's white noise, as a share of its intensity range."""
    slice_rotation_degrees: float = 0.0
    slice_translation_mm: float = 0.0
    """Root mean square, of the slices' poses about their mean."""
    deformation_mm: float = 0.0
    """Root mean square, of the smooth deformation onto the first input."""
    slices_down_weighted: int = 0
    """Those that count less than half, since they contradict the other inputs."""
    slice_gain: float = 0.0
    """Root mean square, of the logarithm of the slices' gains."""
    slice_correction: float = 0.0
    """Root mean square of what its slices' shifts and gains changed in the input, as a share of its intensity range.
    The residual is measured after that change."""
    kept: float | None = None
    """In a merge, the share that the result holds of the detail which this input alone measured."""

    @property
    def is_mostly_left_out(self) -> bool:
        return self.kept is not None and self.kept < _LEAST_KEPT

    @property
    def residual_over_noise(self) -> float:
        """About 1 or less where the result explains the input. Noise below 0.1% of the range counts as that."""
        return self.residual / max(self.noise, 1e-3)


@dataclass(frozen=True, eq=False)
class Poses:
    """Rigid motions in LPS, in mm, from where an input's header put the anatomy to where it is in the result."""

    series: np.ndarray
    """4 x 4."""
    slices: np.ndarray
    """[slice, 4, 4], each with the series' motion in it; none if the slices kept still."""
    axis: int = 0
    """The array axis of the input's own grid along which `slices` are counted."""


@dataclass(frozen=True)
class GuideReport:
    name: str
    rotation_degrees: float
    translation_mm: float
    explained: float
    """The share of the scan's fine detail that is locally a multiple of the guide's, where both were scanned."""
    enlarged_by: str | None = None
    """The method that made a thick guide sharp by itself, before it lent its edges."""
    pose: list[list[float]] | None = None
    """Its motion onto the first input: 4 x 4, as in `Poses`."""


@dataclass(frozen=True, eq=False)
class Result:
    frames: tuple[Volume, ...]
    """One for each frame of the first input; none if they went straight to a file."""
    difference: Volume | None
    """The first input minus the result scanned again, as float32 in its units, if that was asked for."""
    method: str
    """'edge', 'mtvnet', 'inr', 'linear' or 'spline'; 'labels' if the input was a label map."""
    weights: str | None
    device: str
    """Where it was really computed."""
    scans: list[ScanReport]
    """One for each input. Of a 4D series, these and the difference are of the frame that fits worst."""
    notes: list[str]
    guides: tuple[GuideReport, ...] = ()
    labels: tuple[Segmentation, ...] = ()
    """The label maps that were carried along, on the output's grid."""
    uncertainty: tuple[Volume, ...] = ()
    """For each of the frames, if it was asked for: each voxel's expected error, as a float32 standard deviation in
    the scan's units. It is 0 where the result shows no anatomy, as in CT padding."""
    poses: tuple[Poses, ...] = ()
    """One for each input."""
    sharp_guides: tuple[Volume, ...] = ()
    """Each guide's own result on the output's grid, in its own units, if that was asked for."""

    @property
    def guide(self) -> GuideReport | None:
        return self.guides[0] if self.guides else None

    @property
    def volume(self) -> Volume:
        return self.frames[0]

    def to_json(self) -> dict[str, Any]:
        """All but the voxels."""
        scans = [asdict(scan) for scan in self.scans]
        return {
            "method": self.method,
            "weights": self.weights,
            "device": self.device,
            "scans": scans,
            "guide": asdict(self.guide) if self.guide else None,
            "guides": [asdict(guide) for guide in self.guides],
            "notes": self.notes,
        }
