"""The header of NIfTI-1, NIfTI-2 and Analyze, as it was stored: `nibabel.load` would mend it without a word."""

from __future__ import annotations

from typing import Any

import nibabel as nib
import numpy as np

from ...volume.grid import LPS_TO_RAS
from ..source import SCANNER_SPACE, Form, unstated_spacing

_MILLIMETRES = {1: 1e3, 3: 1e-3}
FOURTH_AXIS_UNITS = {8: "s", 16: "ms", 24: "us", 32: "hz", 40: "ppm", 48: "rads"}


def parse_header(start: bytes) -> Any:
    """A header of nibabel's. The first four bytes state its length, and so its version and byte order."""
    (kind, order), *_ = (
        (kind, order)
        for kind in (nib.Nifti1Header, nib.Nifti2Header)
        for order in "<>"
        if np.frombuffer(start, f"{order}i4", 1)[0] == kind.sizeof_hdr
    )
    header = kind(start[: kind.sizeof_hdr], order, check=False)
    if header["magic"] not in (b"n+1", b"ni1", b"n+2", b"ni2"):  # Analyze keeps other things in these bytes
        header["magic"] = b""
        for name in ("qform_code", "sform_code", "xyzt_units", "toffset", "dim_info"):
            header[name] = 0
    return header


def placement(header: Any, name: str) -> tuple[np.ndarray, tuple[Form, ...], list[str]]:
    """ijk to LPS, where each form puts the scan, and notes.

    Between two forms the choice is ITK's, and so Slicer's.
    """
    spacing = np.abs(header["pixdim"][1:4].astype(np.float64))
    is_stated = np.isfinite(spacing) & (spacing > 0)
    spacing[~is_stated] = 1
    stated = {"sform": header.get_sform(), "qform": _qform(header, spacing)}
    coded = [kind for kind in stated if header[f"{kind}_code"] > 0]
    usable = {kind: stated[kind] for kind in coded if _is_invertible(stated[kind])}
    notes = [f"The {kind} of {name} is not a valid matrix, and is ignored." for kind in coded if kind not in usable]
    to_millimetres = np.diag([*[_MILLIMETRES.get(int(header["xyzt_units"]) & 0o07, 1.0)] * 3, 1])
    if not is_stated.all() and "sform" not in usable:
        notes.append(unstated_spacing(name))
    if not usable:
        if not header["magic"].item():
            notes.append(f"{name} is an Analyze file, which states no orientation; check its left and right.")
        unplaced = np.diag([*(spacing * [1, 1 if header["magic"].item() else -1, 1]), 1])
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
            and not (has_spacing and is_square and header["sform_code"] == SCANNER_SPACE)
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
        Form(kind, int(header[f"{kind}_code"]), to_millimetres @ matrix @ np.linalg.inv(ijk_to_lps))
        for kind, matrix in usable.items()
    )
    return ijk_to_lps, tuple(forms), notes


def _qform(header: Any, spacing: np.ndarray) -> np.ndarray:
    """The format's reference code forgives what nibabel does not: a zero for qfac, and a quaternion a hair too long."""
    mended, parts = header.copy(), ("quatern_b", "quatern_c", "quatern_d")
    length = np.linalg.norm([float(header[part]) for part in parts])
    if not length <= 1 + 5e-5:
        return np.zeros((4, 4))
    for part in parts:
        mended[part] = header[part] / max(length, 1)
    mended["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *spacing]
    mended.quaternion_threshold = 3 * np.finfo(np.float32).eps  # a NIfTI-2 file's numbers often were float32 once
    return mended.get_qform()


def _is_invertible(matrix: np.ndarray) -> bool:
    return bool(np.isfinite(matrix).all() and np.linalg.matrix_rank(matrix[:3, :3]) == 3)
