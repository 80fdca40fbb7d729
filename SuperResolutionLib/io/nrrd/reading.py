"""NRRD in: volumes, 4D series and Slicer's sequences, with the voxels attached or in other files."""

from __future__ import annotations

import bz2
import gzip
import math
import os
import re
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import SuperResolutionError
from ...volume.header import Header
from ..lazy import LazyVoxels
from ..plain_arrays import Axes, frames_in_file, frames_of_array, read_array
from ..source import FrameAxis, Reading, Source
from .diffusion import read_gradients
from .header import NrrdHeader, as_vectors

_C_TYPES = {"char": "int8", "short": "int16", "int": "int32", "longlong": "int64", "float": "f4", "double": "f8"}
_TO_LPS = {"right-anterior-superior": (-1, -1, 1), "ras": (-1, -1, 1), "left-anterior-superior": (1, -1, 1)}
_TO_LPS["las"] = _TO_LPS["left-anterior-superior"]
_SPACE_KINDS = ("domain", "space", "???", "none")
_FRAME_KINDS = (*_SPACE_KINDS, "list", "time")
_UNPACKERS: dict[str, Any] = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}
_ABOUT_THE_FRAMES = ("modality", "DWMRI_", "MultiVolume.")


def open_nrrd(path: Path, reading: Reading) -> Source:
    header = NrrdHeader.read(path)
    sizes = [int(word) for word in header.words("sizes")]
    if len(sizes) != int(header.fields["dimension"]):
        raise ValueError("the sizes do not match the dimension")
    roles = _roles(header, sizes, reading.name)
    axes = dict(zip(roles[::-1], sizes[::-1], strict=True))
    shape = [axes[name] for name in "kji" if name in axes]
    reading.check_size(shape, axes.get("frame", 1))
    in_space = [roles.index(name) for name in "ijk"]
    grid, notes = reading.grid_as_in_slicer(shape, _ijk_to_lps(header, in_space, reading))
    stated = _stated(header, in_space, reading)
    series = _series(header, roles.index("frame"), axes["frame"], reading.name) if "frame" in axes else {}
    return Source.of(_frames(path, header, axes, reading), grid, reading.name, stated, notes=notes, **series)


def _stated(header: NrrdHeader, axes: list[int], reading: Reading) -> Header:
    """`axes` are the file's i, j and k. Only the axis across the slices has a thickness."""
    thicknesses = np.array(header.words("thicknesses") or ["nan"] * int(header.fields["dimension"]), float)[axes[::-1]]
    stated = np.flatnonzero(np.isfinite(thicknesses) & (thicknesses > 0))
    modality = "MR" if header.pairs.get("modality") == "DWMRI" else ""
    if len(stated) != 1:
        return Header("NRRD header", modality)
    unit = reading.millimetres_per(next(iter(header.quoted("spaceunits")), ""))
    return Header("NRRD header", modality, thickness=float(thicknesses[stated[0]]) * unit, slice_axis=int(stated[0]))


def _roles(header: NrrdHeader, sizes: list[int], name: str) -> list[str]:
    """'i', 'j', 'k', 'frame' or a channel for each axis, fastest first."""
    kinds = header.words("kinds") or ["domain"] * len(sizes)
    if directions := header.vectors("spacedirections"):
        in_space = [vector is not None and bool(vector[:3].any()) for vector in directions]
    else:
        spacings = header.words("spacings") or [""] * len(sizes)
        in_space = [kind in _SPACE_KINDS for kind in kinds]
        if sum(in_space) > 3:
            in_space = [spatial and spacing != "nan" for spatial, spacing in zip(in_space, spacings, strict=True)]
    space, roles = ["i", "j", "k"], []
    for number, (spatial, kind, size) in enumerate(zip(in_space, kinds, sizes, strict=True)):
        holds_frames = kind in _FRAME_KINDS or (kind == "vector" and _is_labelled_as_series(header, number))
        if spatial and space:
            roles.append(space.pop(0))
        elif holds_frames and "frame" not in roles:
            roles.append("frame")
        elif (holds_frames or kind == "complex") and size > 1:
            raise SuperResolutionError(f"{name} has an axis of kind {kind} that cannot be enlarged; save its parts")
        else:
            roles.append(f"channel {number}")
    return roles


def _is_labelled_as_series(header: NrrdHeader, axis: int) -> bool:
    """ITK and some versions of Slicer call the axis of a sequence, of diffusion gradients or of layers a vector."""
    marks = {f"axis {axis} index values", "Segment0_Name"}
    return not marks.isdisjoint(header.pairs) or header.pairs.get("modality") == "DWMRI"


def _ijk_to_lps(header: NrrdHeader, axes: list[int], reading: Reading) -> np.ndarray | None:
    matrix = np.eye(4)
    if directions := header.vectors("spacedirections"):
        origin = next(iter(header.vectors("spaceorigin")), None)
        columns = [*(directions[axis] for axis in axes), origin]
        matrix[:3] = np.transpose([np.zeros(3) if column is None else column[:3] for column in columns])
        units = [reading.millimetres_per(unit) for unit in header.quoted("spaceunits")[:3] or [""]]
        matrix[:3] *= (_to_lps(header) * units)[:, None]
        return matrix
    count = int(header.fields["dimension"])
    spacing, starts = (np.array(header.words(key) or ["nan"] * count, float)[axes] for key in ("spacings", "axismins"))
    if not np.isfinite(spacing).all():
        return None
    centred = np.array(header.words("centerings") or header.words("centers") or ["cell"] * count)[axes] != "node"
    matrix[:3] = np.column_stack([np.diag(spacing), np.nan_to_num(starts + centred * spacing / 2)])
    matrix[:3] *= [[reading.millimetres_per((header.quoted("units") or [""] * count)[axis])] for axis in axes]
    return matrix


def _to_lps(header: NrrdHeader) -> np.ndarray:
    return np.array(_TO_LPS.get(re.sub("-time$|t$", "", header.fields.get("space", "").lower()), (1, 1, 1)))


def _series(header: NrrdHeader, axis: int, count: int, file_name: str) -> dict[str, Any]:
    """The fields of a `Source` that describe its frames."""

    def of_axis(values: list[Any], default: Any) -> Any:
        return values[axis] if axis < len(values) else default

    unit, step, start = of_axis(header.quoted("units"), ""), float(of_axis(header.words("spacings"), "nan")), 0.0
    if (direction := of_axis(header.vectors("spacedirections"), None)) is not None and len(direction) > 3:
        unit, step = "".join(header.quoted("spaceunits")[3:4]), direction[3]
        start = next((origin[3] for origin in header.vectors("spaceorigin") if origin is not None), 0.0)
    name, values = of_axis(header.quoted("labels"), ""), header.pairs.get(f"axis {axis} index values", "").split()
    frame_axis = None
    if len(values) == count:
        frame_axis = FrameAxis(name or "frame", unit, tuple(values))
    elif 0 < step < math.inf:
        frame_axis = FrameAxis.of(name or "time", unit or "s", start + step * np.arange(count))
    kept = {key: value for key, value in header.pairs.items() if key.startswith(_ABOUT_THE_FRAMES)}
    lines = [f"{key}:={value}" for key, value in kept.items()]
    gradients = None
    if kept:  # gradients are stated in the measurement frame, which by default is the file's own space
        vectors = np.array(header.vectors("measurementframe") or np.eye(3)) * _to_lps(header) + 0.0
        gradients = read_gradients(kept, vectors.T, count, file_name)
        lines.insert(0, f"measurement frame: {as_vectors(vectors)}")
    step = frame_axis.step if frame_axis else 1.0
    return {"frame_step": step, "frame_axis": frame_axis, "nrrd_lines": tuple(lines), "gradients": gradients}


def _frames(path: Path, header: NrrdHeader, axes: Axes, reading: Reading) -> list[LazyVoxels]:
    stored, encoding = _voxel_type(header), header.fields["encoding"].lower()
    files, start = header.data_files or [path], 0 if header.data_files else header.length
    count = math.prod(axes.values()) // len(files)
    line_skip, byte_skip = (int(header.fields.get(key, 0)) for key in ("lineskip", "byteskip"))
    if encoding not in (*_UNPACKERS, "raw", "hex", "ascii", "text", "txt"):
        raise SuperResolutionError(f"{reading.name} has the encoding {encoding!r}; save it as raw or gzip")
    if encoding == "raw" and len(files) == 1 and not line_skip and byte_skip >= 0:
        return frames_in_file(files[0], start + byte_skip, axes, stored, reading)

    def load(source: Path) -> np.ndarray:
        file: Any
        with source.open("rb") as file:
            file.seek(start)
            for _ in range(line_skip):
                file.readline()
            if encoding in _UNPACKERS:
                file = _UNPACKERS[encoding](BytesIO(file.read()))
            if byte_skip < 0:  # the voxels are the last bytes
                file.seek(file.seek(0, os.SEEK_END) - count * stored.itemsize)
            else:
                file.read(byte_skip)
            if encoding in ("ascii", "text", "txt"):
                return np.array(file.read().replace(b",", b" ").split()[:count]).astype(stored)
            data = BytesIO(bytes.fromhex("".join(file.read().decode().split()))) if encoding == "hex" else file
            return read_array(data, count, stored, reading.name)

    def load_all() -> np.ndarray:
        return load(files[0]) if len(files) == 1 else np.concatenate([load(file) for file in files])

    return frames_of_array(load_all, axes, stored, reading)


def _voxel_type(header: NrrdHeader) -> np.dtype:
    """From any of the spellings, such as 'ushort', 'unsigned short int' or 'uint16_t'."""
    name = "".join(header.words("type")).removesuffix("_t")
    base = re.sub("^(unsigned|signed|u)|(?<=short|glong)int$", "", name)
    stored = np.dtype(("u" if name.startswith("u") else "") + _C_TYPES.get(base, base))
    if stored.itemsize == 1 or header.fields["encoding"].lower() in ("ascii", "text", "txt"):
        return stored
    return stored.newbyteorder("<" if {"little": True, "big": False}[header.fields["endian"].lower()] else ">")
