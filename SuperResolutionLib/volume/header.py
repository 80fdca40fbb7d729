"""What a file or a database states about how a volume was acquired."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Header:
    """Statements, not yet judged: `calibration.assumptions` decides what to believe. Plain data, so it fits in JSON."""

    source: str = "header"
    """What messages call it, such as 'DICOM header' or 'BIDS sidecar'."""
    modality: str = ""
    """DICOM's code: 'CT', 'MR', 'PT' and so on."""
    acquisition_type: str = ""
    """Of an MRI: '2D' or '3D'."""
    thickness: float | None = None
    """Of the slices, in mm along the grid's thick axis."""
    patient: str = ""
    """Equal for scans of one patient, and empty if unknown. It is a hash, and is never shown or stored."""

    @classmethod
    def from_fields(cls, source: str, field: Callable[[str], Any]) -> Header:
        """`field` gives the value for a DICOM keyword, which BIDS uses too, or None."""

        def text(keyword: str) -> str:
            return str(field(keyword) or "").strip()

        try:
            thickness = float(text("SliceThickness"))
        except ValueError:
            thickness = 0.0
        patient = text("PatientID")
        return cls(
            source,
            text("Modality").upper(),
            text("MRAcquisitionType").upper(),
            thickness if 0 < thickness < math.inf else None,
            patient and hashlib.sha256(patient.encode()).hexdigest(),
        )
