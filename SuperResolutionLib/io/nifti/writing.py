"""NIfTI-1 out, in every space that a NIfTI source was placed in."""

from __future__ import annotations

from pathlib import Path

import nibabel as nib
import numpy as np

from ...volume.grid import LPS_TO_RAS, Shape
from ..formats import open_unpacked
from ..source import SCANNER_SPACE, Form, Source
from ..units import seconds_per
from .header import FOURTH_AXIS_UNITS

_IN_THE_SCANNER = (Form("sform", SCANNER_SPACE, LPS_TO_RAS), Form("qform", SCANNER_SPACE, LPS_TO_RAS))


def write_nifti(source: Source, path: Path) -> None:
    grid, voxels = source.grid, source.stacked()
    image = nib.Nifti1Image((voxels[0] if source.frame_step is None else voxels).T, None, dtype=voxels.dtype)
    header = image.header
    header["pixdim"][1:4] = grid.spacing_ijk
    forms = {form.kind: form for form in source.forms or _IN_THE_SCANNER}
    if grid.is_sheared:  # only the sform can hold that, and ITK opens such a file only if it also has a qform
        only = next(iter(forms.values()))
        forms = {"sform": only, "qform": only} | forms
    if sform := forms.get("sform"):
        header.set_sform(sform.lps_to_ras @ grid.ijk_to_lps, sform.code)
    if qform := forms.get("qform"):
        header.set_qform(_squared(qform.lps_to_ras @ grid.ijk_to_lps, grid.size_ijk), qform.code)

    unit, axis = "sec", source.frame_axis
    if source.frame_step is not None:
        header["pixdim"][4] = source.frame_step
    if (
        axis
        and axis.name in ("time", "frequency")
        and axis.numbers is not None
        and axis.unit in FOURTH_AXIS_UNITS.values()
    ):
        header["toffset"] = axis.numbers[0] * (seconds_per(axis.unit) or 1)
        unit = unit if seconds_per(axis.unit) else axis.unit
    header.set_xyzt_units("mm", unit)
    with open_unpacked(path, "wb") as file:
        image.to_stream(file)


def _squared(matrix: np.ndarray, size_ijk: Shape) -> np.ndarray:
    """The nearest matrix with perpendicular axes that leaves the volume's centre in place."""
    spacing, centre = np.linalg.norm(matrix[:3, :3], axis=0), (np.array(size_ijk) - 1) / 2
    left, _, right = np.linalg.svd(matrix[:3, :3] / spacing)
    square = matrix.copy()
    square[:3, :3] = left @ right * spacing
    square[:3, 3] += (matrix - square)[:3, :3] @ centre
    return square
