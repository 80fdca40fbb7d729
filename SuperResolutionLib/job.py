"""What a method is given, and what it gives back. Methods know nothing of files, Qt or Slicer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .physics.acquisition import Acquisition
from .request import Request
from .volume.grid import Box, Grid
from .volume.intensity import IntensityScale
from .volume.volume import Volume

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Scan:
    """One input, made ready: finite, free of CT padding, and with its bulk between 0 and 1."""

    voxels: Any
    """float32 [k, j, i]. Only MTVNet is ever given one that is read lazily, by slicing with a box."""
    acquisition: Acquisition
    profile_known: bool
    """False when the profiles are cautious guesses."""
    noise: float
    """Standard deviation of the voxels' white noise, on their scale."""
    damping: float
    """For `resample.restoration_matrices`."""
    intensity: IntensityScale
    name: str
    texture: np.ndarray = field(default_factory=lambda: np.zeros((3, 7)))
    """[axis, frequency]: how fine the detail along each array axis is; see `survey`."""

    @property
    def grid(self) -> Grid:
        return self.acquisition.grid

    def cropped(self, box: Box) -> Scan:
        acquisition = replace(self.acquisition, grid=self.grid.cropped(box))
        return replace(self, voxels=np.ascontiguousarray(self.voxels[box]), acquisition=acquisition)


@dataclass(frozen=True, eq=False)
class Job:
    scans: tuple[Scan, ...]
    target: Grid
    """Parallel to the first scan. A single scan is nowhere finer than it."""
    request: Request
    device: torch.device
    mask: Volume | None = None
    """Where it is not zero, it drives the alignment of several scans."""
    box: Box | None = None
    """For MTVNet: only this box of the target is wanted."""


@dataclass(frozen=True)
class StackReport:
    """How one input relates to the result."""

    name: str
    misfit: float
    """Root mean square of the input minus the result scanned again, as a share of the input's intensity range."""
    rotation_degrees: float = 0.0
    translation_mm: float = 0.0


@dataclass(frozen=True, eq=False)
class Outcome:
    voxels: np.ndarray
    """float32 on the job's target or its box, on the first scan's intensity scale."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user."""
    stacks: list[StackReport] = field(default_factory=list)
    """Filled by a method that merges several scans."""
    weights: str | None = None
    """The name of the weights that were used."""
