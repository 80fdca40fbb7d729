"""From a sharper volume to a guide: aligned to the scan, found to show the same anatomy, and on the output's axes."""

from __future__ import annotations

import numpy as np

from ..errors import SuperResolutionError
from ..physics.guide import Guide
from ..physics.scan import Scan
from ..result import GuideReport
from ..volume.grid import Grid, whole_box
from ..volume.intensity import IntensityScale
from ..volume.resample import resample
from ..volume.volume import Volume
from ..volume.warp import voxel_extent, warp
from .region import Region

_LEAST_EXPLAINED = 0.2
"""Of the scan's detail. Real guides of the same person explained 0.32 to 0.53, and of other people 0.06 to 0.17."""
_OVERSAMPLING = 1.3
"""A guide that is coarser than the output is rotated at this much more than its own resolution."""


def calibrate_guide(volume: Volume, scan: Scan, output: Grid) -> tuple[Guide, GuideReport]:
    """`output` is the whole of it, so that a region is guided as it would be within the whole result."""
    from .guide_alignment import CONVINCING, align_guide  # brings SimpleITK

    even = scan.evened()
    fixed = Volume(np.asarray(even.voxels[whole_box(even.grid.shape)]), even.grid)
    guide = _normalised(volume, output)
    motion, explained = align_guide(fixed, guide, np.eye(4))
    if explained < CONVINCING:  # scans of two visits need not lie anywhere near each other
        centred = np.eye(4)
        centred[:3, 3] = _centre_of_mass(fixed) - _centre_of_mass(guide)
        motion, explained = max((motion, explained), align_guide(fixed, guide, centred), key=lambda found: found[1])
    aligned = guide.grid.moved(motion)
    spacing = voxel_extent(aligned, output).min() * output.spacing / _OVERSAMPLING
    grid = output.with_spacing(np.maximum(output.spacing, spacing))
    if explained < _LEAST_EXPLAINED or (box := grid.box_around(aligned.corners_lps())) is None:
        raise SuperResolutionError(
            f"the guide {volume.name} explains only {explained:.0%} of the detail of {scan.name}, even when aligned; "
            "check that it shows the same person and anatomy, or leave it out"
        )
    grid = grid.cropped(box)
    report = GuideReport(volume.name, *Region(output).size_of(motion), explained)
    return Guide(warp(guide.voxels, aligned, grid, order=2), grid, aligned), report


def _normalised(volume: Volume, output: Grid) -> Volume:
    """In memory, and not so much finer than the output that it would alias there."""
    voxels = IntensityScale.measure(volume).normalise(np.asarray(volume.voxels[whole_box(volume.grid.shape)]))
    grid = volume.grid.with_spacing(np.maximum(volume.grid.spacing, output.spacing.min() / _OVERSAMPLING))
    return Volume(resample(voxels, volume.grid, grid), grid)


def _centre_of_mass(volume: Volume) -> np.ndarray:
    """In LPS mm."""
    mass = volume.voxels.clip(1e-6, 0.3)
    profiles = (mass.sum(axis=others, dtype=float) for others in ((1, 2), (0, 2), (0, 1)))
    return volume.grid.to_lps([np.average(np.arange(len(profile)), weights=profile) for profile in profiles])
