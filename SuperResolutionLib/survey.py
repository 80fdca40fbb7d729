"""What a scan's own spectrum says about its noise and its blur."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .acquisition import Acquisition, Profile
from .grid import Grid
from .intensity import IntensityScale, NormalisedView
from .job import Scan
from .volume import Volume


def survey(
    volume: Volume, target: Grid, profile: str, thickness: float | None, intensity: IntensityScale | None = None
) -> Scan:
    """The volume as a method needs it. Its voxels are read lazily; `Scan.cropped` brings them into memory."""
    intensity = intensity or IntensityScale.measure(volume)
    known = profile != "auto"
    acquisition = Acquisition.named(volume.grid, profile if known else "box", thickness or volume.thickness)
    if not known:
        acquisition = replace(acquisition, profiles=tuple(Profile(0, 0.7, p.fill) for p in acquisition.profiles))
    return Scan(NormalisedView(volume.voxels, intensity), acquisition, known, 0.0, 0.0, intensity, volume.name)
