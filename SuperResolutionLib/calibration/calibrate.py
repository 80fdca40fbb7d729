"""Volumes in, calibrated scans out. This is global, and finishes before any tile is solved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..errors import SuperResolutionError
from ..physics.scan import Scan
from ..plan import Plan
from ..result import Poses, ScanReport
from ..runtime.progress import Progress
from ..volume.grid import Grid, whole_box, widened
from ..volume.volume import Volume
from .assumptions import describe_profile
from .description import describe
from .slices.correction import SliceCorrection, correct_slices
from .slices.prior import SlicePrior, Spread

if TYPE_CHECKING:
    import torch

_NO_DETAIL = 1e-4
"""As a share of the intensity range."""
_MOTION_MARGIN = 4
"""In slice spacings: what a further scan keeps beyond the output, since aligning it may bring that inside."""


@dataclass(frozen=True, eq=False)
class Calibration:
    scans: list[Scan]
    """Nowhere finer than the output. A single scan stays on disk if it was there."""
    reports: list[ScanReport]
    """Without their residuals."""
    notes: list[str]
    poses: tuple[Poses, ...]

    def reports_after(self, residual_sums: Sequence[np.ndarray]) -> list[ScanReport]:
        """Complete, given `Residuals.sums` for each block of the result."""
        totals = sum(residual_sums, np.zeros((len(self.scans), 4))).tolist()
        return [
            replace(
                report,
                residual=(squares / max(count, 1)) ** 0.5 / scan.gain,
                kept=max(1 - missed / shown, 0.0) if shown > _NO_DETAIL**2 * count else None,
            )
            for report, scan, (squares, count, missed, shown) in zip(self.reports, self.scans, totals, strict=True)
        ]


def calibrate(
    volumes: Sequence[Volume],
    plan: Plan,
    masks: Sequence[Volume],
    progress: Progress,
    device: torch.device | str = "cpu",
) -> Calibration:
    """Several series are compared on `device`. One scan needs no torch."""
    options = zip(plan.request.profiles_for(len(volumes)), plan.request.thicknesses_for(len(volumes)), strict=True)
    described = [describe(volume, *option) for volume, option in zip(volumes, options, strict=True)]
    given, notes = [scan for scan, _, _ in described], [note for _, _, some in described for note in some]
    priors = [
        SlicePrior.of(scan, volume.header) if plan.request.slice_correction else SlicePrior()
        for scan, volume in zip(given, volumes, strict=True)
    ]
    # Series that cross a slice tell better than its neighbours where it lay.
    corrections = [
        correct_slices(scan, prior if len(given) == 1 else replace(prior, shift=Spread()))
        for scan, prior in zip(given, priors, strict=True)
    ]
    scans = [correction.scan for correction in corrections]
    notes += [note for correction in corrections for note in correction.notes]
    motions, gains = [(0.0, 0.0)], [correction.gains.std() for correction in corrections]
    if len(scans) == 1:
        scans = [scans[0].no_finer_than(plan.domain)]
    else:
        from .alignment import align
        from .region import Region

        region = Region(plan.grid, masks)
        parts = [_for_merging(scan, plan.domain, is_first=not number) for number, scan in enumerate(scans)]
        found = align(parts, [volume.header for volume in volumes], priors, plan.domain, region, device, progress)
        scans, notes = found.scans, notes + found.notes
        motions = [region.size_of(scan.motion) for scan in scans]
        gains = [np.hypot(size, more.std()) for size, more in zip(gains, found.slice_gains, strict=True)]
    reasons = (reason for _, reason, _ in described)
    reports = list(map(_report, scans, corrections, reasons, motions, gains))
    return Calibration(scans, reports, notes, tuple(map(_poses, corrections, scans)))


def _report(
    scan: Scan, correction: SliceCorrection, reason: str, motion: tuple[float, float], gain: float
) -> ScanReport:
    reason = "as measured where the series cross" if scan.profile_source == "estimated" else reason
    moved = scan.displacement
    rotation, translation = moved.slice_motion if moved else (0.0, correction.translation_mm)
    return ScanReport(
        scan.name,
        0.0,
        *motion,
        describe_profile(scan.acquisition, scan.slice_axis, reason, scan.thickness_source),
        scan.profile_source,
        noise=scan.noise / scan.gain,
        slice_rotation_degrees=rotation,
        slice_translation_mm=translation,
        deformation_mm=moved.deformation_mm if moved else 0.0,
        slices_down_weighted=scan.slices_down_weighted,
        slice_gain=float(gain),
        slice_correction=correction.change,
    )


def _poses(correction: SliceCorrection, aligned: Scan) -> Poses:
    """For the slices as they were given; those of the aligned scan may be cropped, reversed or resampled."""
    given, axis = correction.scan, correction.scan.slice_axis
    numbers, slices = np.arange(given.grid.shape[axis]), np.zeros((0, 4, 4))
    if correction.shifts.any():
        slices = np.tile(np.eye(4), (len(numbers), 1, 1))
        slices[:, :3, 3] = correction.shifts[given.acquisition.nearest(axis, numbers)]
    elif (displacement := aligned.displacement) and displacement.poses.any():
        centres = np.where(np.arange(3) == axis, numbers[:, None], np.subtract(given.grid.shape, 1) / 2)
        slices = displacement.matrices[displacement.slice_at(given.grid.moved(aligned.motion).to_lps(centres))]
    return Poses(aligned.motion, slices @ aligned.motion, axis)


def _for_merging(scan: Scan, target: Grid, is_first: bool) -> Scan:
    """The part that bears on the target, in memory and on its axes."""
    if scan.grid.box_around(target.corners_lps()) is None:
        raise SuperResolutionError(f"{scan.name} does not overlap the first input or the region; leave it out")
    # Another series is sharp across these slices, so their thickness counts even at an output no finer than them.
    scan = scan.with_slice_profile(replace(scan.slice_profile, fades=scan.thickness_source == "default"))
    margin = 1 if is_first else _MOTION_MARGIN * scan.slice_spacing / scan.grid.spacing
    reach = widened(scan.acquisition.samples_within(target), margin, scan.acquisition.shape)
    scan = scan.cropped(reach).rotated_to(target).no_finer_than(target)
    return scan.cropped(whole_box(scan.acquisition.shape))
