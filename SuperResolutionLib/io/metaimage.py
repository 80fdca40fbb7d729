"""MetaImage in and out, through ITK."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..volume.grid import Box, as_shape, box_shape
from .images import frame_step_of, ijk_to_lps_of, to_image
from .itk_calls import itk_call
from .lazy import LazyVoxels, frames_read_whole, rescaled
from .parts import metaimage_header
from .source import Reading, Source


def open_metaimage(path: Path, reading: Reading) -> Source:
    header, (fields, _) = _reader(path), metaimage_header(path)
    with itk_call():
        header.ReadImageInformation()
    size, channel_count = header.GetSize(), header.GetNumberOfComponents()
    shape, frame_count = size[2::-1], math.prod(size[3:])
    reading.check_size(shape, frame_count)
    dtype = reading.voxel_type(sitk.GetArrayFromImage(sitk.Image([1, 1], header.GetPixelID())).dtype, channel_count)
    whole = (frame_count, *shape)

    def load() -> np.ndarray:
        with itk_call():
            return reading.one_channel(sitk.GetArrayFromImage(header.Execute()).reshape(*whole, channel_count))

    frames = frames_read_whole(load, whole, dtype, reading.name, channel_count)
    if len(size) == 3 and channel_count == 1 and not fields.get("CompressedData", "").startswith(("T", "t", "1")):
        read = partial(_read_box, path.absolute())
        frames = [LazyVoxels(as_shape(shape), dtype, reading.name, read, random_access=True)]

    # ITK passes over the calibration and the unit, and takes a missing spacing for 1 mm.
    slope = float(fields.get("ElementToIntensityFunctionSlope", 1)) or 1.0
    if (calibration := (slope, float(fields.get("ElementToIntensityFunctionOffset", 0)))) != (1, 0):
        frames = [rescaled(frame, *calibration) for frame in frames]
    ijk_to_lps = None
    if "ElementSpacing" in fields or "ElementSize" in fields:
        ijk_to_lps = ijk_to_lps_of(header)
        ijk_to_lps[:3] *= reading.millimetres_per(fields.get("DistanceUnits", ""))
    grid, notes = reading.grid_as_in_slicer(shape, ijk_to_lps)
    return Source.of(frames, grid, reading.name, frame_step=frame_step_of(header), notes=notes)


def write_metaimage(source: Source, path: Path) -> None:
    """`path` lies in a scratch folder of its own."""
    plain = path.with_name("plain.mha")  # ITK trips over upper-case extensions
    image = to_image(source if len(source.frames) > 1 else replace(source, frame_step=None))
    try:
        with itk_call():
            sitk.WriteImage(image, str(plain))
    except RuntimeError as error:
        raise OSError("ITK does not say why") from error
    if plain.stat().st_size <= len(source.frames) * source.grid.voxel_count * source.dtype.itemsize:
        raise OSError("ITK does not notice every short write")
    plain.replace(path)


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    return reader


def _read_box(path: Path, box: Box) -> np.ndarray:
    reader = _reader(path)
    reader.SetExtractIndex([side.start for side in box[::-1]])
    reader.SetExtractSize(box_shape(box)[::-1])
    with itk_call():
        return sitk.GetArrayFromImage(reader.Execute())
