"""Parallel DICOM slices that make up one scan."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .slices import Slice, private_value


@dataclass(eq=False)
class Stack:
    plane: np.ndarray
    """The directions of i and j, then the spacing along j and i; empty if the slices do not state their place."""
    slices: list[Slice] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    """Names of broken files that belong to this series, or may."""
    part: str = ""
    """What tells it from other stacks of its series."""

    @property
    def header(self) -> Any:
        return self.slices[0].header

    @property
    def normal(self) -> np.ndarray:
        return np.cross(self.plane[:3], self.plane[3:6])

    @property
    def heights(self) -> np.ndarray:
        """The heights of each slice, in mm along the normal."""
        return np.array([piece.numbers("ImagePositionPatient") for piece in self.slices]) @ self.normal

    @property
    def is_one_plane(self) -> bool:
        """Whether its images are frames of a single slice."""
        return bool(self.plane.size and np.ptp(self.heights) < 0.01 and not self.is_mosaic)

    @property
    def is_mosaic(self) -> bool:
        """Whether each image is a volume laid out in tiles. Unpacked slices keep the label, but lie a slice apart."""
        stated = private_value(self.header, 0x0019, 0x0A, "SIEMENS MR HEADER")
        tile_count = int.from_bytes(stated, "little") if isinstance(stated, bytes) else int(stated or 0)
        kinds = self.slices[0].get("ImageType", ())
        if not ("MOSAIC" in kinds or "VFRAME" in kinds or tile_count > 1):
            return False
        if not self.plane.size:
            return True
        gaps, thickness = np.diff(np.unique(self.heights.round(2))), float(self.slices[0].get("SliceThickness", 1))
        return len(gaps) + 1 < max(tile_count, 2) or bool(np.median(gaps) < 0.4 * thickness)

    @property
    def description(self) -> str:
        """Nothing here identifies the patient."""
        words = [self.header.get("Modality"), self.header.get("SeriesDescription"), self.part]
        if self.plane.size:
            words.append(("sagittal", "coronal", "axial")[np.abs(self.normal).argmax()])
        return ", ".join([*(str(word) for word in words if word), f"{len(self.slices)} slices"])
