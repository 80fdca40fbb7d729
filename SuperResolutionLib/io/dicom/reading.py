"""DICOM in: folders, zip archives, enhanced multi-frame files, or one file that stands for its series."""

from __future__ import annotations

import tempfile
import zipfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from ...errors import SuperResolutionError
from ...volume.header import Header
from ...volume.slices import AcquiredSlices
from ..finding import visible_files
from ..formats import suffix_of
from ..lazy import failures_as_messages, frames_read_whole
from ..source import Reading, Source
from .fields import bids_fields, gradients_of
from .geometry import Layout, lay_out
from .slices import Slice
from .stack import Stack
from .stacks import Contents, damaged_file, sort_files
from .timing import frame_timing

# JPEG extended and lossless, for which pydicom has no decoder without further packages.
_DECODED_BY_ITK = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")
# Uncompressed, deflate and RLE; then baseline JPEG, JPEG-LS and JPEG 2000.
_DECODED_BY_PYDICOM = tuple(
    f"1.2.840.10008.1.2{end}" for end in ("", ".1", ".2", ".1.99", ".5", ".4.50", ".4.80", ".4.81", ".4.90", ".4.91")
)
_NOT_SLICES = ("STATIC", "DYNAMIC", "GATED", "WHOLE BODY", "TOMO", "GATED TOMO")
_PIXEL_FORMAT = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")


def open_dicom(path: Path, reading: Reading) -> Source:
    contents, notes = contents_at(path)
    if contents.planes and not contents.stacks:
        raise SuperResolutionError(f"all the images of {reading.name} lie in one plane, so it is not a volume")
    if not (stacks := contents.stacks):
        raise SuperResolutionError(
            f"{reading.name} holds no series of DICOM or TIFF slices; name a file, or use --each for all of them"
            if path.is_dir()
            else f"{reading.name} holds no series of DICOM slices; a single 2D image cannot be enlarged"
        )
    stack = reading.one_series({label: (stack.description, stack) for label, stack in stacks.items()})
    name = reading.name if reading.series is None else f"{reading.name} (series {reading.series})"
    return open_stack(stack, name, reading, notes)


def open_stack(stack: Stack, name: str, reading: Reading, notes: tuple[str, ...] = ()) -> Source:
    header = stack.header
    if (count := len({piece.header.get("SeriesInstanceUID") for piece in stack.slices})) > 1:
        notes += (f"The {count} series of {name} are the slices of one cine, and are read together.",)
    _check_supported(stack, name)
    layout = lay_out(stack, name)
    shape = (layout.depth, int(header.Rows), int(header.Columns))
    reading.check_size(shape, len(layout.frames))
    channel_count = int(header.get("SamplesPerPixel", 1))
    dtype = reading.voxel_type(_rescaled_type(stack), channel_count)
    grid = reading.grid(shape, layout.ijk_to_lps)
    whole = (len(layout.frames), len(layout.frames[0]), *shape[1:])
    frames: list[Any] = frames_read_whole(lambda: _load(layout, dtype, reading), whole, dtype, name, channel_count)
    thicknesses = layout.thicknesses if reading.spacing_ijk is None else None
    if layout.uneven_k is not None or (thicknesses is not None and np.ptp(thicknesses) > 0.01 * thicknesses.max()):
        positions = np.arange(layout.depth) if layout.uneven_k is None else layout.uneven_k
        frames = [AcquiredSlices(frame, positions, layout.depth, thicknesses) for frame in frames]
    stated = replace(
        Header.from_fields("DICOM header", layout.frames[0][0].get, grid.spacing[0]),
        thickness=None if thicknesses is None else float(thicknesses.min()),
    )
    stated = replace(stated, sampled_band=None) if reading.spacing_ijk else stated
    frame_step, frame_axis, timing_notes = frame_timing(layout.frames, name) if len(frames) > 1 else (None, None, ())
    notes += layout.notes + timing_notes
    if header.get("PhotometricInterpretation") == "MONOCHROME1":
        notes += (f"{name} is meant to be shown with low values white. Its values are kept, where ITK inverts them.",)
    described = {"frame_step": frame_step, "frame_axis": frame_axis, "dicom": header, "dicom_slices": layout.frames}
    gradients = gradients_of(layout.frames)
    if gradients and gradients.directions_lps is None and len(frames) > 6:
        notes += (f"{name} states b-values, and no gradient directions that can be read; dcm2niix may find them.",)
    described |= {"fields": bids_fields(layout.frames), "gradients": gradients}
    return Source.of(frames, grid, name, stated, notes=notes, **described)


def contents_at(path: Path, *, nearby: bool = True) -> tuple[Contents, tuple[str, ...]]:
    """With notes. If `path` holds no volume, `nearby` looks below a folder, and beside a file for its series."""
    if path.is_dir():
        contents = sort_files(visible_files(path))
        return contents if contents.stacks or not nearby else sort_files(visible_files(path, below=True)), ()
    if suffix_of(path) == ".zip":
        return sort_files(visible_files(zipfile.Path(path), below=True)), ()
    if path.name.upper() == "DICOMDIR":
        return sort_files(visible_files(path.parent, below=True)), ()
    contents = sort_files([path])
    if any(len(stack.slices) > 1 for stack in contents.stacks.values()) or not nearby:
        return contents, ()
    beside = sort_files(visible_files(path.parent))
    stacks = {label: one for label, one in beside.stacks.items() if any(piece.file == path for piece in one.slices)}
    planes = [one for one in beside.planes if any(piece.file == path for piece in one.slices)]
    return Contents(stacks, planes), (f"{path.name} is one slice; its whole series is read from the same folder.",)


def _check_supported(stack: Stack, name: str) -> None:
    if stack.damaged:
        raise damaged_file(stack.damaged[0])
    syntax = stack.header.file_meta.get("TransferSyntaxUID")
    if syntax and syntax not in (*_DECODED_BY_ITK, *_DECODED_BY_PYDICOM):
        raise SuperResolutionError(f"{name} is encoded as {syntax.name}, which cannot be read; export it uncompressed")
    if stack.is_mosaic:
        raise SuperResolutionError(
            f"{name} is a mosaic, with a volume's slices tiled in each image; convert it to NIfTI first, with dcm2niix"
        )
    if stack.header.get("Modality") == "NM" and set(stack.header.get("ImageType", ())) & set(_NOT_SLICES):
        raise SuperResolutionError(f"{name} holds a gamma camera's projections; give the reconstructed series")
    if stack.header.get("PhotometricInterpretation") == "PALETTE COLOR" or "ModalityLUTSequence" in stack.header:
        raise SuperResolutionError(
            f"{name} stores its colours or values through a look-up table; export it as grey values"
        )


def _rescale(piece: Slice) -> tuple[float, float]:
    return float(piece.get("RescaleSlope", 1)) or 1.0, float(piece.get("RescaleIntercept", 0))


def _rescaled_type(stack: Stack) -> np.dtype:
    """The narrowest integer type that holds every value that the stored bits allow, or float32 for fractions."""
    header, rescales = stack.header, np.array([_rescale(piece) for piece in stack.slices])
    if "BitsStored" not in header or (rescales % 1).any():
        return np.dtype(np.float32)
    count = 2 ** int(header.BitsStored)
    stored = np.array([0, count - 1]) - (count // 2 if header.PixelRepresentation else 0)
    values = rescales[:, :1] * stored + rescales[:, 1:]
    for kind in (np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32):
        if np.iinfo(kind).min <= values.min() and values.max() <= np.iinfo(kind).max:
            return np.dtype(kind)
    return np.dtype(np.float64)


def _load(layout: Layout, dtype: np.dtype, reading: Reading) -> np.ndarray:
    header = layout.frames[0][0].header
    voxels = np.empty((len(layout.frames), len(layout.frames[0]), header.Rows, header.Columns), dtype)
    by_file = defaultdict(list)
    for frame, slices in zip(voxels, layout.frames, strict=True):
        for plane, piece in zip(frame, slices, strict=True):
            by_file[id(piece.header)].append((plane, piece))
    for planes in by_file.values():
        file = planes[0][1].file
        with failures_as_messages(f"the DICOM file {file.name}"):
            stored = _stored_values(file).reshape(-1, header.Rows, header.Columns, header.get("SamplesPerPixel", 1))
            for plane, piece in planes:
                slope, intercept = _rescale(piece)
                plane[:] = reading.one_channel(stored[piece.frame]) * np.float64(slope) + intercept
    return voxels


def _stored_values(file: Any) -> np.ndarray:
    with file.open("rb") as handle:
        dataset = pydicom.dcmread(handle, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # old files have no file header
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    if dataset.file_meta.TransferSyntaxUID in _DECODED_BY_ITK and dataset.SamplesPerPixel == 1:
        return _decoded_by_itk(dataset)
    return np.asarray(dataset.pixel_array)


def _decoded_by_itk(dataset: Any) -> np.ndarray:
    """ITK gets the pixels alone, so that it neither rescales nor inverts them, and no identifier reaches the disk."""
    import SimpleITK as sitk

    from ..itk_calls import itk_call
    from .writing import save_dataset

    bare = pydicom.Dataset()
    for keyword in (*_PIXEL_FORMAT, "PixelData"):
        bare.add(dataset[keyword])
    bare.NumberOfFrames = dataset.get("NumberOfFrames") or 1
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = pydicom.uid.generate_uid()
    with tempfile.TemporaryDirectory() as folder:
        save_dataset(bare, Path(folder, "pixels.dcm"), dataset.file_meta.TransferSyntaxUID)
        with itk_call():
            return sitk.GetArrayFromImage(sitk.ReadImage(str(Path(folder, "pixels.dcm")), imageIO="GDCMImageIO"))
