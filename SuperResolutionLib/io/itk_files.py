"""NRRD and MetaImage in and out, NIfTI out, and NIfTI in where nibabel is missing, as it is in Slicer."""

from __future__ import annotations

import errno
import math
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..volume.grid import Box, as_shape, box_shape
from .formats import format_of, open_unpacked, suffix_of
from .images import frame_step_of, ijk_to_lps_of, to_image
from .lazy import LazyVoxels, check_length, frames_read_whole, uncompressed_frames
from .source import Reading, Source

_IMAGE_IO = {"NIfTI": "NiftiImageIO", "NRRD": "NrrdImageIO", "MetaImage": "MetaImageIO"}
_PIECE_BYTES = 2**22
_ONE_REDIRECTION = threading.RLock()


def open_itk(path: Path, reading: Reading) -> Source:
    header = _reader(path)
    with native_errors():
        header.ReadImageInformation()
    size = header.GetSize()
    shape, frame_count, frame_step = size[2::-1], math.prod(size[3:]), frame_step_of(header)
    channel_count = header.GetNumberOfComponents()
    nrrd_header = _nrrd_header(path)
    # Slicer saves a sequence as a list at each voxel, and ITK shows that as channels.
    listed = channel_count > 1 and bool({"list", "time"} & set(nrrd_header.get("kinds", ())))
    if listed:
        frame_count, frame_step = channel_count, 1.0
    reading.check_size(shape, frame_count)
    stored = sitk.GetArrayFromImage(sitk.Image([1, 1], header.GetPixelID())).dtype
    channel_count = 1 if listed or stored.kind == "c" else channel_count
    dtype = reading.voxel_type(stored, channel_count)
    whole = (frame_count, *shape)

    def load() -> np.ndarray:
        if format_of(path) == "NIfTI":
            _check_nifti_length(path, header, reading.name)
        with native_errors():
            values = sitk.GetArrayFromImage(header.Execute())
        return np.moveaxis(values, -1, 0) if listed else reading.one_channel(values.reshape(*whole, channel_count))

    frames = frames_read_whole(load, whole, dtype, reading.name, channel_count)
    if header.GetNumberOfComponents() == 1:
        if place := _place_of_raw_nrrd(path, nrrd_header):
            on_disk = stored.newbyteorder(nrrd_header.get("endian", "little"))
            frames = uncompressed_frames(*place, whole, on_disk, reading.name)
        elif len(size) == 3 and _is_raw_metaimage(path):
            read = partial(_read_box, path.absolute())
            frames = [LazyVoxels(as_shape(shape), dtype, reading.name, read, random_access=True)]
    return Source.of(frames, reading.grid(shape, ijk_to_lps_of(header)), reading.name, frame_step=frame_step)


def write_itk(source: Source, path: Path) -> None:
    """`path` lies in a scratch folder of its own."""
    if len(source.frames) == 1 and format_of(path) != "NIfTI":
        source = replace(source, frame_step=None)  # Slicer opens a one-frame 4D NIfTI as 3D, but no such NRRD
    plain = path.with_name("plain" + suffix_of(path).removesuffix(".gz"))  # ITK trips over upper-case extensions
    image = to_image(source)
    try:
        with native_errors():
            sitk.WriteImage(image, str(plain))
        if plain.stat().st_size <= len(source.frames) * source.grid.voxel_count * source.dtype.itemsize:
            raise RuntimeError("ITK does not notice every short write")
    except RuntimeError as error:
        raise OSError(errno.EIO, "could not be written; the disk may be full", path.name) from error
    if suffix_of(path).endswith(".gz"):
        with plain.open("rb") as unpacked, open_unpacked(path, "wb") as packed:
            shutil.copyfileobj(unpacked, packed, _PIECE_BYTES)
    else:
        plain.replace(path)


@contextmanager
def native_errors() -> Iterator[None]:
    """ITK's C libraries print their complaints, and after some they carry on with wrong voxels. This raises instead."""
    with _ONE_REDIRECTION, tempfile.TemporaryFile() as printed:
        terminal = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
        printed.seek(0)
        if re.search(rb"not read completely|Uncompress failed|Corrupt JPEG|Premature end", text := printed.read()):
            raise RuntimeError(text.decode(errors="replace"))


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_IMAGE_IO[format_of(path) or ""])
    reader.SetFileName(str(path))
    return reader


def _read_box(path: Path, box: Box) -> np.ndarray:
    reader = _reader(path)
    reader.SetExtractIndex([side.start for side in box[::-1]])
    reader.SetExtractSize(box_shape(box)[::-1])
    with native_errors():
        return sitk.GetArrayFromImage(reader.Execute())


def _is_raw_metaimage(path: Path) -> bool:
    """ITK reads a box of such a file without the rest, but does not say which files they are."""
    with path.open("rb") as file:
        return format_of(path) == "MetaImage" and not re.search(rb"CompressedData\s*=\s*[Tt1]", file.read(2**16))


def _nrrd_header(path: Path) -> dict[str, Any]:
    """What ITK does not tell: the kinds of axes, and where the voxels lie. Without pynrrd, files are read whole."""
    if format_of(path) != "NRRD" or not find_spec("nrrd"):
        return {}
    import nrrd

    with path.open("rb") as file:
        return {**nrrd.read_header(file), "header bytes": file.tell()}


def _place_of_raw_nrrd(path: Path, header: dict[str, Any]) -> tuple[Path, int] | None:
    skips = (header.get(key) for key in ("byte skip", "byteskip", "line skip", "lineskip"))
    if header.get("encoding") != "raw" or any(skips):
        return None
    if (detached := header.get("data file", header.get("datafile"))) is None:
        return path, header["header bytes"]
    return (path.parent / detached, 0) if (path.parent / detached).is_file() else None


def _check_nifti_length(path: Path, header: sitk.ImageFileReader, name: str) -> None:
    """ITK fills what is missing from a NIfTI file with zeros."""
    voxel_bytes = math.prod(header.GetSize()) * header.GetNumberOfComponents() * int(header.GetMetaData("bitpix")) // 8
    if header.GetMetaData("datatype") in ("128", "2304"):  # RGB and RGBA count all channels in bitpix
        voxel_bytes //= header.GetNumberOfComponents()
    with open_unpacked(path) as file:
        check_length(name, file.seek(0, os.SEEK_END), int(float(header.GetMetaData("vox_offset"))) + voxel_bytes)
