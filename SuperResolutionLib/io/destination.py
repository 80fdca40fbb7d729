"""Everything that can be known to be wrong with an output before any work is done."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ..errors import SuperResolutionError
from ..runtime.memory import describe_bytes
from ..volume.grid import Grid
from .formats import WRITTEN_SUFFIXES, format_of, is_zarr, suffix_of

PathLike = str | os.PathLike[str]

_OUR_SLICE = re.compile(r"superres-\d+\.dcm|\.DS_Store|Thumbs\.db")
_NIFTI_AXIS_VOXELS = 32767


def output_format(path: PathLike) -> str:
    """By the extension. A name that ends in a slash, or an existing folder, means DICOM."""
    suffix = suffix_of(Path(path))
    if format_of(Path(path)) == "OME-Zarr":
        return "OME-Zarr"
    if os.fspath(path).endswith(("/", os.sep)) or (not suffix and Path(path).is_dir()):
        return "DICOM"
    if suffix not in WRITTEN_SUFFIXES:
        raise SuperResolutionError(
            f"cannot tell the format of {os.fspath(path)!r}; end the output's name in .nii.gz, .nii, .nrrd, .mha, .tif "
            "or .ome.zarr, or in / for a DICOM folder"
        )
    return str(format_of(Path(path)))


def check_destination(path: PathLike, *, inputs: Iterable[PathLike] = (), overwrite: bool = False) -> None:
    """Refuse an output that has no known format, cannot be written, or would destroy something."""
    kind, target = output_format(path), Path(path).resolve()
    if target.exists():
        for source in (Path(source).resolve() for source in inputs if Path(source).exists()):
            is_part = source in target.parents and (kind == "TIFF" or is_zarr(source))
            if is_part or any(target.samefile(part) for part in (source, *source.parents)):
                raise SuperResolutionError(f"the output {path} is, or overlaps, an input; choose another name")
        if target.is_dir() != (kind in ("DICOM", "OME-Zarr")) or not (target.is_dir() or target.is_file()):
            raise SuperResolutionError(f"{path} exists and is not a {kind} output; choose another name")
        if target.is_dir():
            _check_folder(target, kind, path)
        if not overwrite and (target.is_file() or any(target.iterdir())):
            raise SuperResolutionError(f"{path} exists; choose another name, or replace it with --overwrite")
    try:
        tempfile.TemporaryFile(dir=_existing_parent(target)).close()
    except OSError as error:
        raise SuperResolutionError(f"cannot write in {_existing_parent(target)}: {error.strerror}") from error


def _check_folder(folder: Path, kind: str, shown: PathLike) -> None:
    """A folder is replaced whole, so it must hold nothing but an earlier output."""
    entries = list(folder.iterdir())
    ours = (
        (is_zarr(folder) or not entries) if kind == "OME-Zarr" else all(_OUR_SLICE.fullmatch(e.name) for e in entries)
    )
    if not ours or os.path.ismount(folder) or folder == Path.cwd().resolve():
        raise SuperResolutionError(
            f"{shown} is in use or holds other files, and a {kind} output takes a whole folder; name a new one"
        )


def check_capacity(path: PathLike, grid: Grid, dtype: DTypeLike, frame_count: int = 1, share: float = 1.0) -> list[str]:
    """Refuse a result that the format cannot hold, or whose unwritten `share` the disk cannot. Returns notes."""
    kind = output_format(path)
    directions = grid.ijk_to_lps[:3, :3] / grid.spacing_ijk
    if kind == "DICOM" and abs(directions[:, 0] @ directions[:, 1]) > 1e-4:
        raise SuperResolutionError("DICOM cannot hold slices that are sheared within their plane; write .nrrd or .mha")
    if grid.is_sheared and kind in ("NIfTI", "TIFF", "OME-Zarr"):
        raise SuperResolutionError(
            f"the grid is sheared, as by gantry tilt, and {kind} cannot hold that; write .nrrd, .mha or DICOM, "
            "or resample it to a rectangular grid with --straighten"
        )
    if kind == "NIfTI" and max(grid.shape) > _NIFTI_AXIS_VOXELS:
        raise SuperResolutionError(f"NIfTI holds at most {_NIFTI_AXIS_VOXELS} voxels an axis; write .nrrd or .ome.zarr")

    voxel_bytes = 2 if kind == "DICOM" else np.dtype(dtype).itemsize
    # A .nii.gz is packed from a plain file beside it, and OME-Zarr adds its coarser levels.
    extra = 2 if suffix_of(Path(path)) == ".nii.gz" else 8 / 7 if kind == "OME-Zarr" else 1
    check_free_disk(path, share * extra * frame_count * grid.voxel_count * voxel_bytes)
    if kind in ("TIFF", "OME-Zarr") and not np.allclose(directions, np.eye(3), atol=1e-4):
        return [f"{kind} has no standard field for the scan's orientation: other programs will see only its spacing."]
    return []


def check_free_disk(path: PathLike, needed_bytes: float) -> None:
    folder = _existing_parent(Path(path).resolve())
    if needed_bytes > (free := shutil.disk_usage(folder).free):
        raise SuperResolutionError(
            f"{path} needs up to {describe_bytes(needed_bytes)} of disk and {describe_bytes(free)} is free; "
            "make room, or choose a coarser spacing or a smaller region"
        )


def _existing_parent(path: Path) -> Path:
    return next((parent for parent in path.parents if parent.exists()), path)
