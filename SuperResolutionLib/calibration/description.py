"""What one volume says of itself, by its header and its voxels."""

from __future__ import annotations

import numpy as np

from ..physics.noise import sample_blocks, white_noise
from ..physics.scan import Scan
from ..volume.intensity import IntensityScale, NormalisedView
from ..volume.slices import AcquiredSlices
from ..volume.volume import Volume
from .assumptions import assume
from .band import sampled_band, without_padding


def describe(volume: Volume, profile: str = "auto", thickness: float | None = None) -> tuple[Scan, str, list[str]]:
    """What one volume says of itself: the scan, the reason for its profile, and notes.

    All of the volume is sampled, so that a region comes out as it would within the whole result.
    """
    slices = volume.voxels if isinstance(volume.voxels, AcquiredSlices) else None
    assumed = assume(volume.grid, volume.header, profile, thickness, volume.name, slices)
    intensity = IntensityScale.measure(volume)
    voxels = NormalisedView(volume.acquired, intensity)
    assumed = assumed.checked_against(voxels)
    band = sampled_band(voxels, volume.header)
    if slices:
        band = (1.0, *band[1:])
    assumed = assumed.within_band(band)
    scan = Scan(
        volume.name,
        voxels,
        assumed.acquisition,
        assumed.slice_axis,
        assumed.profile_source,
        assumed.thickness_source,
        white_noise(without_padding(sample_blocks(voxels), band)),
        intensity,
        tuple(np.ones(size, np.float32) for size in voxels.shape),
        band=band,
    )
    return scan, assumed.reason, assumed.notes
