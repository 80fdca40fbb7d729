"""NIfTI 1 and 2, MGH and MINC in."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ..errors import SuperResolutionError
from ..volume.grid import LPS_TO_RAS, Box
from .formats import format_of, open_unpacked, suffix_of
from .lazy import LazyVoxels, check_length, frames_read_whole, uncompressed_frames
from .source import Reading, Source, millimetres_per

_MOST_THAT_GZIP_SHRINKS = 1032
_SECONDS = {"msec": 1e-3, "usec": 1e-6}
_SCANNER_SPACE = 1

nib.imageglobals.logger.setLevel(logging.CRITICAL + 1)  # it prints each header field that it repairs or rejects


def open_nibabel(path: Path, reading: Reading) -> Source:
    if format_of(path) == "MINC":
        return _open_minc(path, reading)
    packed = suffix_of(path).endswith("z")
    with open_unpacked(path) as file:
        kind: Any = nib.MGHImage
        if format_of(path) == "NIfTI":
            kind = nib.Nifti2Image if nib.Nifti2Header.may_contain_header(file.read(540)) else nib.Nifti1Image
            file.seek(0)
        image = kind.from_stream(file)
    proxy, size = image.dataobj, tuple(map(int, image.shape))
    shape, frame_count, vector_count = size[2::-1], math.prod(size[3:4]), math.prod(size[4:])
    reading.check_size(shape, frame_count)
    declared = int(proxy.offset) + math.prod(size) * proxy.dtype.itemsize
    check_length(reading.name, path.stat().st_size * (_MOST_THAT_GZIP_SHRINKS if packed else 1), declared)

    colour_count = len(proxy.dtype.names or "-")
    stored = proxy.dtype[0] if proxy.dtype.names else proxy.dtype
    dtype = reading.voxel_type(stored, colour_count * vector_count)
    whole = (frame_count, *shape)

    def load() -> np.ndarray:
        with open_unpacked(path) as file:
            values = nib.volumeutils.array_from_file(size, proxy.dtype, file, proxy.offset, mmap=False).T
            while file.read(2**20):  # gzip checks its checksum only at the end
                pass
        if proxy.dtype.names:
            return reading.one_channel(values.view(stored).reshape(*whole, colour_count))
        return reading.one_channel(np.moveaxis(values.reshape(vector_count, *whole), 0, -1))

    if packed or colour_count * vector_count > 1:
        frames = frames_read_whole(load, whole, dtype, reading.name, colour_count * vector_count)
    else:
        frames = uncompressed_frames(path, int(proxy.offset), whole, stored, reading.name)
    if (proxy.slope, proxy.inter) != (1, 0) and dtype.kind != "c":
        frames = [_rescaled(frame, float(proxy.slope), float(proxy.inter)) for frame in frames]

    notes: tuple[str, ...] = ()
    if kind is nib.MGHImage:
        ijk_to_lps, step = LPS_TO_RAS @ image.affine, float(image.header["tr"]) / 1000
    else:
        ijk_to_lps, notes = _nifti_geometry(image.header, reading.name)
        step = float(image.header["pixdim"][4]) * _SECONDS.get(_units(image.header)[1], 1)
    frame_step = None if len(size) < 4 else step if 0 < step < math.inf else 1.0
    return Source.of(frames, reading.grid(shape, ijk_to_lps), reading.name, frame_step=frame_step, notes=notes)


def _rescaled(voxels: LazyVoxels, slope: float, intercept: float) -> LazyVoxels:
    dtype = np.result_type(voxels.dtype, np.float32)
    return replace(voxels, dtype=dtype, read=partial(_read_rescaled, voxels, dtype, slope, intercept))


def _read_rescaled(voxels: LazyVoxels, dtype: np.dtype, slope: float, intercept: float, box: Box) -> np.ndarray:
    values = np.multiply(voxels.read(box), slope, dtype=dtype)
    values += intercept
    return values


def _units(header: Any) -> tuple[str, str]:
    labels, code = nib.nifti1.unit_codes.label, int(header["xyzt_units"])
    return str(labels.get(code & 0o07, "mm")), str(labels.get(code & 0o70, "sec"))


def _nifti_geometry(header: Any, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """ijk to LPS, chosen between the sform and the qform as ITK, and so Slicer, chooses."""
    spacing = np.abs(header["pixdim"][1:4].astype(np.float64))
    sform = header.get_sform() if header["sform_code"] else None
    notes: tuple[str, ...] = ()
    if sform is not None:
        directions = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0)
        square = np.allclose(directions @ directions.T, np.eye(3), rtol=0, atol=1e-4)
        if square:
            sform[:3, :3] = directions * spacing
    if sform is not None and (not header["qform_code"] or (square and header["sform_code"] == _SCANNER_SPACE)):
        ijk_to_ras, used = sform, "sform"
    elif header["qform_code"]:
        ijk_to_ras, used = header.get_qform(), "qform"
    else:
        ijk_to_ras = LPS_TO_RAS @ np.diag([*spacing, 1])
    if sform is not None and header["qform_code"] and not np.allclose(sform, header.get_qform(), rtol=0, atol=0.01):
        notes = (f"The sform and qform of {name} differ; the {used} is used, as in Slicer.",)
    unit = millimetres_per(_units(header)[0]) or 1.0
    return np.diag([unit, unit, unit, 1]) @ LPS_TO_RAS @ ijk_to_ras, notes


def _open_minc(path: Path, reading: Reading) -> Source:
    with open_unpacked(path) as file:
        kind = nib.Minc1Image if nib.minc1.Minc1Header.may_contain_header(file.read(4)) else nib.Minc2Image
    image = kind.from_file_map(kind.make_file_map({"image": str(path)}))
    if len(image.shape) > 4:
        raise SuperResolutionError(f"{reading.name} has {len(image.shape)} dimensions; only 3D and 4D MINC is read")
    # nibabel keeps MINC's own order, slowest axis first, which is this library's too.
    shape, frame_count = image.shape[-3:], math.prod(image.shape[:-3])
    reading.check_size(shape, frame_count)
    dtype = np.dtype(np.float32)
    frames = frames_read_whole(lambda: np.asarray(image.dataobj, dtype), (frame_count, *shape), dtype, reading.name)
    grid = reading.grid(shape, (LPS_TO_RAS @ image.affine)[:, [2, 1, 0, 3]])
    return Source.of(frames, grid, reading.name, frame_step=1.0 if len(image.shape) == 4 else None)
