"""NIfTI-1 and NIfTI-2 in, as one file or as a header with its image, and Analyze."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ...errors import SuperResolutionError
from ...volume.header import Header
from ..bids.sidecar import believed_slice_axis
from ..formats import nifti_pair, open_unpacked
from ..lazy import rescaled
from ..plain_arrays import frames_in_file
from ..source import FrameAxis, Reading, Source
from ..units import seconds_per
from .header import FOURTH_AXIS_UNITS, parse_header, placement

_VOXEL_TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "c8", "c16", "V3", "V4")
"""The last two are colours."""


def open_nifti(path: Path, reading: Reading) -> Source:
    header_file, data_file = nifti_pair(path) or (path, path)
    with open_unpacked(header_file) as file:
        fields = parse_header(file.read(540))
    if header_file == data_file and not fields["magic"].item().startswith(b"n+"):
        raise SuperResolutionError(f"{reading.name} is damaged, or is a header without its .img file; copy it again")
    if not 1 <= fields["dim"][0] <= 7:
        raise ValueError("the number of dimensions is wrong")
    size = fields["dim"][1 : 1 + fields["dim"][0]].tolist()
    shape, frame_count, vector_count = size[2::-1], math.prod(size[3:4]), math.prod(size[4:])
    reading.check_size(shape, frame_count)

    code = int(fields["datatype"])
    stored = fields.get_data_dtype() if code in nib.nifti1.data_type_codes else None
    if stored is None or stored.str[1:] not in _VOXEL_TYPES:
        raise SuperResolutionError(f"{reading.name} has NIfTI's voxel type {code}, which cannot be read; export floats")
    colour_count = len(stored.names or "1")
    offset = max(int(fields["vox_offset"]), fields.single_vox_offset if header_file == data_file else 0)
    axes = {"channel": vector_count, "frame": frame_count, **dict(zip("kji", shape, strict=True)), "rgb": colour_count}
    frames = frames_in_file(data_file, offset, axes, stored[0] if stored.names else stored, reading)
    # The format's reference code takes a slope or an intercept that is not finite for zero, and zero means unscaled.
    slope, intercept = (float(np.nan_to_num(fields[key], posinf=0, neginf=0)) for key in ("scl_slope", "scl_inter"))
    if slope and (slope, intercept) != (1, 0) and colour_count == 1:
        frames = [rescaled(frame, slope, intercept) for frame in frames]

    ijk_to_lps, forms, notes = placement(fields, reading.name)
    timing = _fourth_axis(fields, frame_count) if len(size) > 3 else {}
    grid, slice_dimension = reading.grid(shape, ijk_to_lps), fields.get_dim_info()[2]
    header = Header(
        "NIfTI header", slice_axis=None if slice_dimension is None else believed_slice_axis(grid, 2 - slice_dimension)
    )
    return Source.of(frames, grid, reading.name, header, forms=forms, notes=tuple(notes), **timing)


def _fourth_axis(fields: Any, count: int) -> dict[str, Any]:
    unit = FOURTH_AXIS_UNITS.get(int(fields["xyzt_units"]) & 0o70, "s")
    step, start = float(fields["pixdim"][4]), float(np.nan_to_num(fields["toffset"]))
    if not 0 < step < math.inf:
        return {"frame_step": 1.0}
    axis = FrameAxis.of("time" if seconds_per(unit) else "frequency", unit, start + step * np.arange(count))
    return {"frame_step": step * (seconds_per(unit) or 1), "frame_axis": axis}
