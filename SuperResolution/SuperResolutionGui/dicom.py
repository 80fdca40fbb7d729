"""What Slicer's DICOM database knows about a volume."""

from __future__ import annotations

from typing import Any

import slicer

from .geometry import own_grid

_SLICE_THICKNESS, _MODALITY = "0018,0050", "0008,0060"


def slice_thickness(volume: Any) -> float | None:
    """In mm, where DICOM states it and the slices are the volume's thickest axis."""
    grid = own_grid(volume)
    # A volume that was resampled in place keeps its UIDs, but no longer has one slice for each.
    if len(_instance_uids(volume)) not in (1, grid.shape[0]) or grid.thick_axis != 0:
        return None
    try:
        thickness = float(_value(volume, _SLICE_THICKNESS))
    except ValueError:
        return None
    return thickness if 0 < thickness < float("inf") else None


def modality(volume: Any) -> str:
    """Such as 'CT'; '' where unknown."""
    return _value(volume, _MODALITY).strip()


def _instance_uids(volume: Any) -> list[str]:
    return (volume.GetAttribute("DICOM.instanceUIDs") or "").split()


def _value(volume: Any, tag: str) -> str:
    uids, database = _instance_uids(volume), slicer.app.dicomDatabase()
    return database.instanceValue(uids[0], tag) if uids and database is not None and database.isOpen else ""
