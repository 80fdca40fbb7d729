"""The header of NIfTI-1, NIfTI-2 and Analyze. Slicer lacks nibabel, and ITK hides or refuses what is needed here."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..volume.grid import LPS_TO_RAS
from .source import Form, unstated_spacing

_FIELDS = {  # the type and the offset in NIfTI-1, then in NIfTI-2
    "magic": ("S3", 344, "S3", 4),
    "dim_info": ("u1", 39, "u1", 524),
    "dim": ("8i2", 40, "8i8", 16),
    "datatype": ("i2", 70, "i2", 12),
    "pixdim": ("8f4", 76, "8f8", 104),
    "vox_offset": ("f4", 108, "i8", 168),
    "scl_slope": ("f4", 112, "f8", 176),
    "scl_inter": ("f4", 116, "f8", 184),
    "xyzt_units": ("u1", 123, "i4", 500),
    "toffset": ("f4", 136, "f8", 216),
    "qform_code": ("i2", 252, "i4", 344),
    "sform_code": ("i2", 254, "i4", 348),
    "quatern": ("3f4", 256, "3f8", 352),
    "qoffset": ("3f4", 268, "3f8", 376),
    "srow": ("(3,4)f4", 280, "(3,4)f8", 400),
}
_LENGTHS = (348, 540)
_MILLIMETRES = {1: 1e3, 3: 1e-3}
SCANNER_SPACE = 1
FOURTH_AXIS_UNITS = {8: "s", 16: "ms", 24: "us", 32: "hz", 40: "ppm", 48: "rads"}


def parse_header(start: bytes) -> tuple[dict[str, Any], str, int]:
    """The fields, the byte order and the header's length, which its first four bytes state."""
    (length, order), *_ = ((n, o) for n in _LENGTHS for o in "<>" if np.frombuffer(start, f"{o}i4", 1)[0] == n)
    column = 2 * _LENGTHS.index(length)
    fields = {
        name: np.frombuffer(start, np.dtype(f"{order}{row[column]}"), 1, int(row[column + 1]))[0]
        for name, row in _FIELDS.items()
    }
    if fields["magic"] not in (b"n+1", b"ni1", b"n+2", b"ni2"):  # Analyze keeps other things in these bytes
        fields |= {"magic": b"", "qform_code": 0, "sform_code": 0, "xyzt_units": 0, "toffset": 0.0, "dim_info": 0}
    return fields, order, length


def placement(fields: dict[str, Any], name: str) -> tuple[np.ndarray, tuple[Form, ...], list[str]]:
    """ijk to LPS, where each form puts the scan, and notes.

    Between two forms the choice is ITK's, and so Slicer's.
    """
    spacing = np.abs(fields["pixdim"][1:4].astype(np.float64))
    is_stated = np.isfinite(spacing) & (spacing > 0)
    spacing[~is_stated] = 1
    stated = {"sform": np.vstack([fields["srow"], [0, 0, 0, 1]]), "qform": _qform(fields, spacing)}
    coded = [kind for kind in stated if fields[f"{kind}_code"] > 0]
    usable = {kind: stated[kind] for kind in coded if _is_invertible(stated[kind])}
    notes = [f"The {kind} of {name} is not a valid matrix, and is ignored." for kind in coded if kind not in usable]
    to_millimetres = np.diag([*[_MILLIMETRES.get(int(fields["xyzt_units"]) & 0o07, 1.0)] * 3, 1])
    if not is_stated.all() and "sform" not in usable:
        notes.append(unstated_spacing(name))
    if not usable:
        if not fields["magic"]:
            notes.append(f"{name} is an Analyze file, which states no orientation; check its left and right.")
        unplaced = np.diag([*(spacing * [1, 1 if fields["magic"] else -1, 1]), 1])
        return to_millimetres @ unplaced, (), notes

    used = next(iter(usable))
    if used == "sform":
        axes = usable["sform"][:3, :3]
        lengths = np.linalg.norm(axes, axis=0)
        has_spacing = np.allclose(lengths, spacing, rtol=1e-3, atol=0)
        is_square = np.allclose((axes / lengths).T @ (axes / lengths), np.eye(3), rtol=0, atol=1e-4)
        if (
            "qform" in usable
            and is_stated.all()
            and not (has_spacing and is_square and fields["sform_code"] == SCANNER_SPACE)
        ):
            used = "qform"
        elif not has_spacing:
            notes.append(f"The sform and pixdim of {name} give different voxel sizes; the sform's is used.")
        elif np.allclose(lengths, spacing, rtol=1e-6, atol=0):  # a rotation in float32 leaves the lengths a bit off
            axes *= spacing / lengths
    if len(usable) == 2 and not np.allclose(usable["sform"], usable["qform"], rtol=0, atol=0.01):
        notes.append(f"The sform and qform of {name} differ; the {used} is used, as in Slicer. NIfTI keeps both.")
    ijk_to_lps = to_millimetres @ LPS_TO_RAS @ usable[used]
    forms = (
        Form(kind, int(fields[f"{kind}_code"]), to_millimetres @ matrix @ np.linalg.inv(ijk_to_lps))
        for kind, matrix in usable.items()
    )
    return ijk_to_lps, tuple(forms), notes


def _qform(fields: dict[str, Any], spacing: np.ndarray) -> np.ndarray:
    vector = fields["quatern"].astype(np.float64)
    if (square := vector @ vector) > 1 + 1e-4:
        return np.zeros((4, 4))
    # As in the format's reference code, a real part within float32's rounding of zero is zero.
    real, vector = (np.sqrt(1 - square), vector) if square < 1 - 1e-7 else (0.0, vector / np.sqrt(square))
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * real * cross + 2 * cross @ cross
    axes = rotation * spacing * [1, 1, -1 if fields["pixdim"][0] < 0 else 1]
    return np.vstack([np.column_stack([axes, fields["qoffset"]]), [0, 0, 0, 1]])


def _is_invertible(matrix: np.ndarray) -> bool:
    return bool(np.isfinite(matrix).all() and np.linalg.matrix_rank(matrix[:3, :3]) == 3)
