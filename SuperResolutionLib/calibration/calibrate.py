"""Volumes in, calibrated scans out. This is global, and finishes before any tile is solved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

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


def calibrate(volumes: Sequence[Volume], plan: Plan, masks: Sequence[Volume], progress: Progress) -> Calibration:
    options = zip(plan.request.profiles_for(len(volumes)), plan.request.thicknesses_for(len(volumes)), strict=True)
    described = [
        describe(volume, *option, alone=len(volumes) == 1) for volume, option in zip(volumes, options, strict=True)
    ]
    scans, notes = [scan for scan, _, _ in described], [note for _, _, some in described for note in some]
    motions = [(0.0, 0.0)]
    if len(scans) == 1:
        scans = [scans[0].no_finer_than(plan.domain)]
    else:
        from .alignment import align
        from .region import Region

        region = Region(plan.grid, masks)
        parts = [_for_merging(scan, plan.domain, is_first=not number) for number, scan in enumerate(scans)]
        scans, more = align(parts, plan.domain, region, progress)
        motions, notes = [region.size_of(scan.motion) for scan in scans], notes + more
    reports = []
    for scan, (_, reason, _), motion in zip(scans, described, motions, strict=True):
        reason = "as measured where the series cross" if scan.profile_source == "estimated" else reason
        sentence = describe_profile(scan.acquisition, scan.slice_axis, reason, scan.thickness_source)
        moved = (
            (*scan.displacement.slice_motion, scan.displacement.deformation_mm)
            if scan.displacement
            else (0.0, 0.0, 0.0)
        )
        noise = scan.noise / scan.gain
        reports.append(
            ScanReport(scan.name, 0.0, *motion, sentence, scan.profile_source, noise, *moved, scan.doubtful_slices)
        )
    poses = (_poses(given, scan) for (given, _, _), scan in zip(described, scans, strict=True))
    return Calibration(scans, reports, notes, tuple(poses))


def _poses(given: Scan, aligned: Scan) -> Poses:
    """For the slices as they were given; those of the aligned scan may be cropped, reversed or resampled."""
    if not (displacement := aligned.displacement) or not displacement.poses.any():
        return Poses(aligned.motion, np.zeros((0, 4, 4)))
    centres = np.tile(np.subtract(given.grid.shape, 1) / 2, (given.grid.shape[given.slice_axis], 1))
    centres[:, given.slice_axis] = np.arange(len(centres))
    slices = displacement.slice_at(given.grid.moved(aligned.motion).to_lps(centres))
    return Poses(aligned.motion, displacement.matrices[slices] @ aligned.motion)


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
