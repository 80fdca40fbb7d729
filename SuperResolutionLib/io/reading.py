"""Opening a file or folder with the reader for its format."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import SuperResolutionError
from ..volume.grid import whole_box
from ..volume.volume import Volume
from .bids.sidecar import describing, read_sidecar, sidecar_fields
from .finding import is_dicom
from .formats import format_of, is_zarr, nifti_pair
from .gradients import read_tables
from .lazy import failures_as_messages
from .nrrd.reading import open_nrrd
from .parts import data_files
from .source import Reading, Source
from .spaces import in_space_of
from .tiff.folder import open_tiff_folder, slice_stacks


def open_source(
    path: str | os.PathLike[str],
    *,
    input_spacing: float | Sequence[float] | None = None,
    series: str | int | None = None,
    channel: str | int | None = None,
    beside: Sequence[Source] = (),
) -> Source:
    """Read the header and leave the voxels on disk.

    `input_spacing` is in mm, one value or (i, j, k), and replaces what the file states. `series` chooses among several
    in a folder, and `channel` ('grey', or a number from 0) among the values of a colour image. `beside` are the
    scans of the same job, whose reading of sform and qform this file then shares.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    reading = Reading.of(path.name or path.resolve().name, input_spacing, series, channel)
    if not (path.is_dir() or (path.is_file() and path.stat().st_size)):
        raise SuperResolutionError(f"{reading.name} is empty, or not a plain file")
    with failures_as_messages(reading.name):
        source = _open(path, reading)
    if source.dicom is None:
        bval, bvec = (next(reversed(describing(path, end)), None) for end in (".bval", ".bvec"))
        gradients = source.gradients or read_tables(bval, bvec, source.grid, len(source.frames))
        source = replace(source, fields=sidecar_fields(path), gradients=gradients)
    own = source.frames[0].header
    header = read_sidecar(path, source.grid, own.slice_axis) or own
    if own.thickness and not header.thickness:
        header = replace(header, thickness=own.thickness, slice_axis=own.slice_axis)
    if reading.spacing_ijk:  # what was stated in millimetres is then in doubt too
        header = replace(header, thickness=None, sampled_band=None)
    return in_space_of(replace(source, frames=tuple(replace(frame, header=header) for frame in source.frames)), beside)


def read_volume(
    path: str | os.PathLike[str],
    *,
    input_spacing: float | Sequence[float] | None = None,
    series: str | int | None = None,
    channel: str | int | None = None,
    beside: Sequence[Source] = (),
) -> Volume:
    """One 3D volume as an array, with uneven slices interpolated. The options are those of `open_source`."""
    source = open_source(path, input_spacing=input_spacing, series=series, channel=channel, beside=beside)
    if len(source.frames) > 1:
        raise SuperResolutionError(f"{source.name} is 4D, with {len(source.frames)} frames; give a single 3D volume")
    return source.frames[0].cropped(whole_box(source.grid.shape))


def _open(path: Path, reading: Reading) -> Source:
    kind = format_of(path)
    if path.is_dir():
        if is_zarr(path) or kind == "OME-Zarr":
            from .zarr.ome import open_ome_zarr

            return open_ome_zarr(path, reading)
        stacks = slice_stacks(path)
        if stacks and not any(map(is_dicom, (file for file in path.iterdir() if format_of(file) != "TIFF"))):
            return open_tiff_folder(stacks, reading)
    elif kind == "TIFF":
        from .tiff.pages import open_tiff

        return open_tiff(path, reading)
    elif lost := [file for file in data_files(path) if not file.is_file()]:
        raise SuperResolutionError(f"{reading.name} keeps its voxels in {lost[0].name}, which is missing; copy it too")
    elif kind == "NIfTI" or nifti_pair(path):
        from .nifti.reading import open_nifti

        return open_nifti(path, reading)
    elif kind == "NRRD":
        return open_nrrd(path, reading)
    elif kind == "MetaImage":
        from .metaimage import open_metaimage

        return open_metaimage(path, reading)
    elif kind in ("MGH", "MINC"):
        from .mgh_minc import open_mgh, open_minc

        return (open_mgh if kind == "MGH" else open_minc)(path, reading)
    elif kind != "DICOM" and not is_dicom(path):
        raise SuperResolutionError(
            f"{reading.name} is in no known format; give NIfTI, NRRD, MHA, MGZ, MINC, TIFF, DICOM or OME-Zarr"
        )
    from .dicom.reading import open_dicom

    return open_dicom(path, reading)
