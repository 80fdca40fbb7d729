"""From another contrast to a guide: aligned to the scan, found to show the same anatomy, and on the output's axes."""

from __future__ import annotations

import numpy as np

from ..errors import SuperResolutionError
from ..physics.guide import Guide
from ..physics.scan import Scan
from ..volume.grid import Grid, whole_box, widened
from ..volume.resample import resample
from ..volume.volume import Volume
from ..volume.warp import voxel_extent, warp

_LEAST_EXPLAINED = 0.2
"""Share of the scan's detail. The same person's guides explained 0.29 to 0.58, and other people's 0.06 to 0.17."""
_OVERSAMPLING = 1.3
"""A guide that is coarser than the output is rotated at this much more than its own resolution."""


def find_motion(guide: Scan, scan: Scan, output: Grid) -> tuple[np.ndarray, float]:
    """The guide's motion onto the scan, 4 x 4 in LPS, and the share of the scan's detail that it then explains.

    All of both is compared, so that a region is guided as it would be within the whole result.
    """
    from .guide_alignment import CONVINCING, align_guide  # brings SimpleITK

    fixed, moving = _as_volume(scan), _without_aliasing(_as_volume(guide), output)
    motion, explained = align_guide(fixed, moving, np.eye(4))
    if explained < CONVINCING:  # scans of two visits need not lie anywhere near each other
        centred = np.eye(4)
        centred[:3, 3] = _centre_of_mass(fixed) - _centre_of_mass(moving)
        motion, explained = max((motion, explained), align_guide(fixed, moving, centred), key=lambda found: found[1])
    if explained < _LEAST_EXPLAINED:
        raise SuperResolutionError(
            f"the guide {guide.name} explains only {explained:.0%} of the detail of {scan.name}, even when aligned; "
            "check that it shows the same person and anatomy, or leave it out"
        )
    return motion, explained


def guide_on(output: Grid, scan: Scan, sharp: Volume | None) -> Guide | None:
    """None if it misses the output. `sharp` is the aligned `scan` made sharp, in the scanner's units, on any axes."""
    if scan.grid.box_around(output.corners_lps()) is None:
        return None
    if sharp is None:
        part = scan.cropped(widened(scan.samples_near(output), 2, scan.acquisition.shape))
        part = part.rotated_to(output).no_finer_than(output)
        return Guide(part.cropped(whole_box(part.acquisition.shape)), None)
    voxels = scan.intensity.normalise(np.asarray(sharp.voxels[whole_box(sharp.grid.shape)]))
    sharp = _without_aliasing(Volume(voxels, sharp.grid), output)
    spacing = voxel_extent(sharp.grid, output).min() * output.spacing / _OVERSAMPLING
    grid = output.with_spacing(np.maximum(output.spacing, spacing))
    if (box := grid.box_around(sharp.grid.corners_lps())) is None:
        return None
    grid = grid.cropped(box)
    return Guide(scan, Volume(warp(sharp.voxels, sharp.grid, grid, order=3), grid))


def _as_volume(scan: Scan) -> Volume:
    even = scan.evened()
    return Volume(np.asarray(even.voxels[whole_box(even.grid.shape)]), even.grid)


def _without_aliasing(volume: Volume, output: Grid) -> Volume:
    """Not so much finer than the output that it would alias there."""
    grid = volume.grid.with_spacing(np.maximum(volume.grid.spacing, output.spacing.min() / _OVERSAMPLING))
    return Volume(resample(volume.voxels, volume.grid, grid), grid)


def _centre_of_mass(volume: Volume) -> np.ndarray:
    """In LPS mm."""
    mass = volume.voxels.clip(1e-6, 0.3)
    profiles = (mass.sum(axis=others, dtype=float) for others in ((1, 2), (0, 2), (0, 1)))
    return volume.grid.to_lps([np.average(np.arange(len(profile)), weights=profile) for profile in profiles])
