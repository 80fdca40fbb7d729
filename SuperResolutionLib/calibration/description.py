"""What one volume says of itself, by its header and its voxels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..physics.noise import sample_blocks, white_noise
from ..physics.scan import Scan
from ..volume.intensity import IntensityScale, NormalisedView
from ..volume.slices import AcquiredSlices
from ..volume.volume import Volume
from .assumptions import assume
from .interleave import deinterleaved
from .zigzag import realigned


def describe(
    volume: Volume, profile: str = "auto", thickness: float | None = None, *, alone: bool = True
) -> tuple[Scan, str, list[str]]:
    """What one volume says of itself: the scan, the reason for its profile, and notes.

    All of the volume is sampled, so that a region comes out as it would within the whole result. Unless it is `alone`,
    other series will tell where its slices lay.
    """
    slices = volume.voxels if isinstance(volume.voxels, AcquiredSlices) else None
    assumed = assume(volume.grid, volume.header, profile, thickness, volume.name, slices)
    intensity, axis = IntensityScale.measure(volume), 0 if slices else volume.grid.thick_axis
    voxels: Any = NormalisedView(volume.acquired, intensity)
    blocks, notes = sample_blocks(voxels), assumed.notes
    if evened := deinterleaved(voxels, axis):
        voxels = evened
        notes.append(
            f"The slices of {volume.name} are brighter and darker by turns, by {evened.amplitude:.1%} of its range; "
            "that was evened out."
        )
    if alone and assumed.is_sliced and (moved := realigned(voxels, axis)):
        voxels, pixel = moved, np.delete(volume.grid.spacing, axis)
        notes.append(
            f"The slices of {volume.name} lie to one side and the other by turns, by up to "
            f"{np.linalg.norm(moved.shifts * pixel, axis=1).max():.2g} mm; they were moved into line."
        )
    assumed = assumed.checked_against(voxels, axis)
    scan = Scan(
        volume.name,
        voxels,
        assumed.acquisition,
        axis,
        assumed.profile_source,
        assumed.thickness_source,
        white_noise(blocks),
        intensity,
        tuple(np.ones(size, np.float32) for size in voxels.shape),
    )
    return scan, assumed.reason, notes
