"""What the JSON files of BIDS and dcm2niix, and a BIDS file's name, say about how a scan was acquired."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import SuperResolutionError
from ...volume.grid import ANISOTROPY, Grid
from ...volume.header import Fields, Header
from ..formats import format_of, nifti_pair, sidecar_path, suffix_of
from .layout import applying_to

RECORD_KEY = "SuperResolution"
"""The key of a result's record, within its JSON file."""
_PHASE_NAME = re.compile(r"_part-phase_|_phase(1|2|diff)?$")
_MODALITY_OF_SUFFIX = {"pet": "PT", "ct": "CT"}


def describing(path: Path, ending: str) -> list[Path]:
    """The files with that ending, such as '.bval', which describe a volume file. The most specific is last."""
    path = (nifti_pair(path) or [path])[0]
    if format_of(path) in (None, "DICOM"):
        return []
    if (own := path.with_name(path.name + ending)).is_file():  # the usual name was taken when it was written
        return [own]
    return applying_to(path, ending) if format_of(path) == "NIfTI" or not has_nifti_namesake(path) else []


def has_nifti_namesake(path: Path) -> bool:
    """Whether another file beside it has the first claim to the sidecars of its name."""
    others = (end for end in (".nii", ".nii.gz", ".hdr") if end != suffix_of(path))
    return any(os.path.lexists(sidecar_path(path).with_suffix(end)) for end in others)


def sidecar_fields(path: Path) -> dict[str, Any]:
    return {key: value for sidecar in describing(path, ".json") for key, value in read_fields(sidecar).items()}


def read_fields(sidecar: Path) -> dict[str, Any]:
    try:
        fields = json.loads(sidecar.read_bytes())
    except ValueError as error:
        raise SuperResolutionError(f"the sidecar {sidecar.name} is not valid JSON ({error}); mend or move it") from None
    return fields if isinstance(fields, dict) else {}


def read_sidecar(path: Path, grid: Grid, slice_axis: int | None = None) -> Header | None:
    """The header of the volume file `path`; None if neither a sidecar nor a BIDS name says anything.

    `grid` is the file's, and `slice_axis` the array axis that the file itself names, if it does.
    """
    fields, name = sidecar_fields(path), sidecar_path(path).stem
    named = _fields_in_name(name) if name.startswith("sub-") else {}
    if not (fields.keys() - {RECORD_KEY} or named):
        return None
    stated = Fields((named | fields).get)
    axes = _acquired_axes(stated, grid, slice_axis)
    source = "BIDS sidecar" if fields else "BIDS name"
    header = Header.from_fields(source, (named | fields | _as_dicom(stated, grid, axes)).get, grid.spacing[axes[0]])
    band = header.sampled_band if RECORD_KEY not in fields else None  # a result has more than was acquired
    # A sheared grid crosses the slices at a slant.
    slant = grid.spacing[axes[0]] * np.linalg.norm(np.linalg.inv(grid.index_to_lps[:3, :3])[axes[0]])
    return replace(
        header,
        thickness=header.thickness and header.thickness * (float(slant) if grid.is_sheared else 1),
        slice_axis=axes[0] if header.thickness or stated.word("SliceEncodingDirection") else slice_axis,
        sampled_band=band and (band[axes.index(0)], band[axes.index(1)], band[axes.index(2)]),
        is_phase=header.is_phase or stated.word("Units") in ("RAD", "RADIANS"),
    )


def believed_slice_axis(grid: Grid, named: int | None) -> int | None:
    """Tools that reorient a file leave its dim_info as it was, so an axis that is clearly the thickest overrules it."""
    thin, middle, thick = np.sort(grid.spacing)
    return grid.thick_axis if thick >= ANISOTROPY * middle and middle < ANISOTROPY * thin else named


def _fields_in_name(name: str) -> dict[str, Any]:
    if _PHASE_NAME.search(name):
        return {"Modality": "MR", "ComplexImageComponent": "PHASE"}
    modality = _MODALITY_OF_SUFFIX.get(name.rpartition("_")[2].lower())
    return {"Modality": modality} if modality else {}


def _acquired_axes(stated: Fields, grid: Grid, slice_axis: int | None) -> list[int]:
    """The array axes that were the scanner's k, j and i. dcm2niix reorients a 3D acquisition, and says how it lay."""
    along_i, along_j = np.reshape(stated.numbers("ImageOrientationPatientDICOM", 6), (2, 3))
    cosines = np.abs([along_j, along_i] @ grid.index_to_lps[:3, :3] / grid.spacing)
    j, i = cosines.argmax(axis=1).tolist()
    by_orientation = [3 - j - i, j, i] if cosines.max(axis=1).min() > 0.999 and j != i else None
    direction = _array_axis(stated.word("SliceEncodingDirection"))
    if by_orientation and direction in (None, by_orientation[0]):
        return by_orientation
    # Pixels are square as a rule, so the one axis whose spacing is the thickness lies across the slices.
    if len(alike := np.flatnonzero(np.isclose(grid.spacing, stated.number("SliceThickness"), rtol=2e-3))) == 1:
        slice_axis = int(alike[0])
    k = (believed_slice_axis(grid, slice_axis) or 0) if direction is None else direction
    return [k, *(axis for axis in range(3) if axis != k)]


def _array_axis(direction: str) -> int | None:
    return {"K": 0, "J": 1, "I": 2}.get(direction.removesuffix("-"))


def _as_dicom(stated: Fields, grid: Grid, axes: list[int]) -> dict[str, Any]:
    """The sidecar's statements that DICOM has under other names, for slices along `axes`."""
    k, j, i = axes
    phase = _array_axis(stated.word("PhaseEncodingDirection") or stated.word("PhaseEncodingAxis"))
    phase = {"COL": j, "ROW": i}.get(stated.word("InPlanePhaseEncodingDirectionDICOM"), phase)
    is_mri = stated.word("MRAcquisitionType") or stated.number("MagneticFieldStrength")
    fields: dict[str, Any] = {"Modality": stated.word("Modality") or ("MR" if is_mri else "")}
    fields["BodyPartExamined"] = stated.word("BodyPartExamined") or stated.word("BodyPart")
    fields |= {key: round(1000 * stated.number(key), 6) for key in ("EchoTime", "RepetitionTime", "InversionTime")}
    if not stated.number("SliceThickness") and (factor := stated.number("Interpolation3D")):
        fields["SliceThickness"] = factor * grid.spacing[k]
    # A file that was cropped or resampled since its conversion no longer has the matrix that the lines fill.
    if phase not in (j, i) or stated.number("ReconMatrixPE") not in (0, grid.shape[phase]):
        return fields
    doubled = grid.shape[j + i - phase] / 2 * bool(stated.number("Interpolation2D"))
    read_lines = stated.number("FrequencyEncodingSteps") or stated.number("BaseResolution") or doubled
    return fields | {
        "Rows": grid.shape[j],
        "Columns": grid.shape[i],
        "PixelSpacing": grid.spacing[[j, i]].tolist(),
        "InPlanePhaseEncodingDirection": "COL" if phase == j else "ROW",
        "PercentPhaseFieldOfView": stated.number("PercentPhaseFOV"),
        "MRAcquisitionFrequencyEncodingSteps": read_lines,
        "MRAcquisitionPhaseEncodingStepsInPlane": stated.number("AcquisitionMatrixPE"),
    }
