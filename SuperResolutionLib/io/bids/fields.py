"""What a result inherits from its input's BIDS sidecar and diffusion table."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import SuperResolutionError
from ...volume.grid import Grid

_IDENTIFYING = re.compile(
    r"patient(?!position)|subject|participant|birth|date|uid|id$|serial|accession|mrn|phone|zip|postal|number$"
    r"|^(age|sex|weight|height|body(weight|mass))$",
    re.IGNORECASE,
)
_TECHNICAL_TEXT = re.compile(
    r"Modality|Manufacturer(sModelName)?|SoftwareVersions|Conversion\w+|BodyPart(Examined)?|PatientPosition|ImageType"
    r"|MRAcquisitionType|Scan(ningSequence|Options)|Sequence(Variant|Name)|\w*CoilName|ConvolutionKernel|TaskName"
    r"|\w+(Type|Units?|Direction(DICOM)?|Axis|Technique|Mode|Method|Correction)|Units|Tracer\w+|Recon\w+|TimeZero"
    r"|ModeOfAdministration|ContrastBolusIngredient|B0Field\w+|MTPulseShape"
)
"""Other text may have been typed by someone, and so may name the patient."""
_OF_THE_SLICES = ("SliceTiming", "SliceEncodingDirection")
_OF_THE_AXES = ("ImageOrientationPatientDICOM", "InPlanePhaseEncodingDirectionDICOM", "PhaseEncodingAxis")
_OF_THE_PLACE = ("ImagePositionPatient", "SliceLocation", "PixelSpacing", "Rows", "Columns")
_OF_THE_READOUT = ("PhaseEncodingDirection", "ReconMatrixPE", "EffectiveEchoSpacing", "TotalReadoutTime")


def carried_over(fields: Mapping[str, Any], old: Grid, new: Grid) -> dict[str, Any]:
    """The fields that still hold on the grid `new` and cannot identify anyone, with their geometry corrected."""
    kept = {key: value for key, value in fields.items() if _is_harmless(key, value) and key not in _OF_THE_PLACE}
    to_new = np.linalg.solve(_directions(new), _directions(old))
    slice_axis = 2 - old.thick_axis
    along = int(np.abs(to_new[:, slice_axis]).argmax())
    is_same_plane = to_new[slice_axis, slice_axis] > 0.999
    if not (is_same_plane and np.isclose(new.spacing_ijk[along], old.spacing_ijk[slice_axis], rtol=1e-3)):
        spacing = round(float(new.spacing_ijk[along]), 6)
        kept |= {key: spacing for key in ("SliceThickness", "SpacingBetweenSlices") if key in kept}
    has_same_slices = (
        to_new[2, 2] > 0.999 and new.shape[0] == old.shape[0] and np.isclose(new.spacing[0], old.spacing[0])
    )
    for key in _OF_THE_SLICES * (not has_same_slices) + _OF_THE_AXES * (not np.allclose(to_new, np.eye(3), atol=1e-3)):
        kept.pop(key, None)
    readout = {key: kept.pop(key) for key in _OF_THE_READOUT if key in kept}
    return kept | _readout(readout, to_new, old, new)


def _is_harmless(key: str, value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    if _IDENTIFYING.search(key) and key not in ("ImageOrientationPatientDICOM", "SeriesNumber", "EchoNumber"):
        return False
    allowed = (int, float, str) if _TECHNICAL_TEXT.fullmatch(key) else (int, float)
    return all(isinstance(item, allowed) for item in items)


def _readout(fields: dict[str, Any], to_new: np.ndarray, old: Grid, new: Grid) -> dict[str, Any]:
    """Distortion correction takes these in voxels of the file, so they change with its grid."""
    if not (stated := re.fullmatch(r"([ijk])(-?)", str(fields.get("PhaseEncodingDirection")))):
        return fields if new.shape[1:] == old.shape[1:] and np.allclose(to_new, np.eye(3), atol=1e-3) else {}
    was = "ijk".index(stated[1])
    now = int(np.abs(to_new[:, was]).argmax())
    if abs(to_new[now, was]) < 0.999:
        return {}
    fields["PhaseEncodingDirection"] = "ijk"[now] + "-" * bool((to_new[now, was] < 0) != bool(stated[2]))
    if "ReconMatrixPE" in fields:
        fields["ReconMatrixPE"] = new.size_ijk[now]
    # The shift in mm for each Hz stays: the readout time times the spacing, and the echo spacing times the extent.
    finer = old.spacing_ijk[was] / new.spacing_ijk[now]
    factors = {"TotalReadoutTime": finer, "EffectiveEchoSpacing": finer * old.size_ijk[was] / new.size_ijk[now]}
    scaled = {key: fields[key] * by for key, by in factors.items() if isinstance(fields.get(key), int | float)}
    return fields | {key: float(f"{value:.7g}") for key, value in scaled.items()}


def rotated_bvec(path: Path, old: Grid, new: Grid) -> bytes:
    """FSL's table runs along the voxel axes, with i reversed if those are right-handed."""

    def axes(grid: Grid) -> np.ndarray:
        return _directions(grid) * [-np.sign(np.linalg.det(_directions(grid))), 1, 1]

    rotation = np.linalg.solve(axes(new), axes(old))
    if np.allclose(rotation, np.eye(3), atol=1e-5):
        return path.read_bytes()
    try:
        vectors = np.loadtxt(path, ndmin=2)
        rotated = rotation @ (vectors if len(vectors) == 3 else vectors.T)
    except ValueError:
        raise SuperResolutionError(f"{path.name} is not three rows of numbers; mend or move it") from None
    return "".join(" ".join(f"{value:.6g}" for value in row) + "\n" for row in rotated.round(7) + 0.0).encode()


def _directions(grid: Grid) -> np.ndarray:
    """Columns: i, j and k in LPS."""
    return grid.ijk_to_lps[:3, :3] / grid.spacing_ijk
