"""The loaded series that can be merged with a volume or guide it, going by DICOM. Where that leaves doubt, none."""

from __future__ import annotations

import math
from typing import Any

import slicer

from . import dicom, geometry, sequences
from .results import is_made_here
from .selection import SCALAR_VOLUME

_STATED_AND_EQUAL = {
    "MR": ("StudyInstanceUID", "ScanningSequence"),
    # The phases of a CT with contrast agent differ in nothing but the acquisition.
    "CT": ("StudyInstanceUID", "KVP", "ConvolutionKernel", "AcquisitionNumber"),
}
_EQUAL = ("PatientID", "Modality", "ImageType", "ContrastBolusAgent", "MRAcquisitionType", "DiffusionBValue")
_FAT_SUPPRESSION = {"FS", "SFS", "WE"}
"""The marks of fat suppression among the scan options. The others, such as saturation bands, change with the plane."""
_TOLERANCE = 0.1
"""Scanners fit the timing to each plane's slices."""
_RELAXED_MILLISECONDS = 2500
"""Beyond this, the repetition time hardly changes the contrast, unless there is an inversion."""


def series_like(first: Any) -> list[Any]:
    """One volume for each other series, in the scene's order."""
    if not _is_scan(first):
        return []
    found = {dicom.text(first, "SeriesInstanceUID"): first}
    for volume in slicer.util.getNodesByClass(SCALAR_VOLUME):
        if _is_scan(volume) and _have_one_contrast(first, volume) and _overlap(first, volume):
            found.setdefault(dicom.text(volume, "SeriesInstanceUID"), volume)
    return list(found.values())[1:]


def other_contrasts(first: Any) -> list[Any]:
    """One volume for each MRI series of the study that shows anatomy and cannot be merged with `first`."""
    if not _is_scan(first):
        return []
    found: dict[str, Any] = {}
    for volume in slicer.util.getNodesByClass(SCALAR_VOLUME):
        if (
            _is_scan(volume)
            and _is_of_the_exam(first, volume)
            and _is_anatomical_mri(volume)
            and _overlap(first, volume)
        ):
            found.setdefault(dicom.text(volume, "SeriesInstanceUID"), volume)
    found.pop(dicom.text(first, "SeriesInstanceUID"), None)
    return [volume for volume in found.values() if not _have_one_contrast(first, volume)]


def _is_of_the_exam(first: Any, other: Any) -> bool:
    return dicom.are_of_one_study(first, other) and dicom.text(first, "PatientID") == dicom.text(other, "PatientID")


def _is_anatomical_mri(volume: Any) -> bool:
    """Echo-planar scans are warped against the rest, and scouts, projections, phase and computed maps lend no edges."""
    header = dicom.header(volume, volume.GetSpacing()[2])
    kinds, sequence = (dicom.text(volume, keyword).split("\\") for keyword in ("ImageType", "ScanningSequence"))
    if header is None or header.modality != "MR" or header.derivation or header.is_phase:
        return False
    return not ({"LOCALIZER", "DERIVED"} & set(kinds) or "EP" in sequence or sequences.frame_count(volume) > 1)


def _is_scan(volume: Any) -> bool:
    if volume.GetClassName() != SCALAR_VOLUME or volume.GetHideFromEditors() or is_made_here(volume):
        return False
    return volume.GetImageData() is not None and volume.GetImageData().GetNumberOfPoints() > 0


def _have_one_contrast(first: Any, other: Any) -> bool:
    stated = _STATED_AND_EQUAL.get(modality := dicom.text(first, "Modality"))
    if stated is None or not all(dicom.text(first, keyword) for keyword in stated):
        return False
    if any(dicom.text(first, keyword) != dicom.text(other, keyword) for keyword in (*stated, *_EQUAL)):
        return False
    return modality == "CT" or _have_one_sequence(first, other)


def _have_one_sequence(*pair: Any) -> bool:
    echo, repetition, inversion, flip = (
        [_number(volume, keyword) for volume in pair]
        for keyword in ("EchoTime", "RepetitionTime", "InversionTime", "FlipAngle")
    )
    if not all(echo + repetition):
        return False
    is_relaxed = min(repetition) >= _RELAXED_MILLISECONDS and not any(inversion)
    compared = [echo, inversion, flip] if is_relaxed else [echo, inversion, flip, repetition]
    ours, theirs = (_FAT_SUPPRESSION.intersection(dicom.text(volume, "ScanOptions").split("\\")) for volume in pair)
    return ours == theirs and all(math.isclose(a, b, rel_tol=_TOLERANCE) for a, b in compared)


def _number(volume: Any, keyword: str) -> float:
    try:
        return float(dicom.text(volume, keyword))
    except ValueError:
        return 0.0


def _overlap(first: Any, other: Any) -> bool:
    """A study may hold the same sequence of both knees, or of several levels of the spine."""
    frames = other.GetParentTransformNode(), first.GetParentTransformNode()
    corners = geometry.map_points(geometry.own_grid(other).corners_lps(), *frames)
    return geometry.own_grid(first).box_around(corners) is not None
