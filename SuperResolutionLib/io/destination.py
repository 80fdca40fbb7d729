"""Everything that can be known to be wrong with an output before any work is done."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ..errors import SuperResolutionError
from ..runtime.atomic import SCRATCH_PREFIX, new_folder
from ..runtime.memory import describe_bytes
from ..volume.grid import Grid
from .formats import WRITTEN_SUFFIXES, format_of, is_zarr, suffix_of
from .source import Form

PathLike = str | os.PathLike[str]

_OUR_SLICE = re.compile(r"superres-\d+\.dcm|\.DS_Store|Thumbs\.db")
_NIFTI_AXIS_VOXELS = 32767
_HAIR = 2e-3
"""The cosine between axes a tenth of a degree off square, which is what rounding in headers leaves."""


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


def check_destination(
    path: PathLike, *, inputs: Iterable[PathLike] = (), overwrite: bool = False, kind: str | None = None
) -> None:
    """Refuse an output that has no known format, cannot be written, or would destroy something.

    `kind` names a format that no scan is written in, and that the name therefore does not tell.
    """
    kind, target = kind or output_format(path), Path(path).resolve()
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
        new_folder(_existing_parent(target), SCRATCH_PREFIX).rmdir()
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


def holds_grid(path: PathLike, grid: Grid, forms: Sequence[Form] = ()) -> bool:
    """A sheared sform goes back into NIfTI as it came, but none is made: most programs would ignore its shear."""
    kind, directions = output_format(path), grid.ijk_to_lps[:3, :3] / grid.spacing_ijk
    skew = np.abs(directions.T @ directions - np.eye(3))
    if kind == "DICOM":
        return bool(skew[0, 1] <= _HAIR)
    return bool(kind in ("NRRD", "MetaImage") or (kind == "NIfTI" and forms) or skew.max() <= _HAIR)


def check_capacity(
    path: PathLike, grid: Grid, dtype: DTypeLike, frame_count: int = 1, share: float = 1.0, forms: Sequence[Form] = ()
) -> list[str]:
    """Refuse a result that the format cannot hold, or whose unwritten `share` the disk cannot. Returns notes."""
    kind = output_format(path)
    if kind == "DICOM" and not holds_grid(path, grid):
        raise SuperResolutionError("DICOM cannot hold slices that are sheared within their plane; write .nrrd or .mha")
    if not holds_grid(path, grid, forms):
        raise SuperResolutionError(
            f"the grid is sheared, as by gantry tilt, and {kind} cannot hold that; write .nrrd, .mha or DICOM, "
            "or leave --keep-tilt out"
        )
    if kind == "NIfTI" and max(grid.shape) > _NIFTI_AXIS_VOXELS:
        raise SuperResolutionError(f"NIfTI holds at most {_NIFTI_AXIS_VOXELS} voxels an axis; write .nrrd or .ome.zarr")

    voxel_bytes = 2 if kind == "DICOM" else np.dtype(dtype).itemsize
    extra = 8 / 7 if kind == "OME-Zarr" else 1  # for its coarser levels
    check_free_disk(path, share * extra * frame_count * grid.voxel_count * voxel_bytes)
    notes, directions = [], grid.ijk_to_lps[:3, :3] / grid.spacing_ijk
    if kind in ("TIFF", "OME-Zarr") and not np.allclose(directions, np.eye(3), atol=1e-4):
        notes += [f"{kind} has no standard field for the scan's orientation: other programs will see only its spacing."]
    if kind == "TIFF" and np.dtype(dtype).name not in ("uint8", "int16", "uint16", "int32", "uint32", "float32"):
        notes += [f"ImageJ may refuse or misread {np.dtype(dtype).name} voxels in a TIFF; NRRD and NIfTI hold them."]
    return notes


def check_free_disk(path: PathLike, needed_bytes: float) -> None:
    folder = _existing_parent(Path(path).resolve())
    if needed_bytes > (free := shutil.disk_usage(folder).free):
        raise SuperResolutionError(
            f"{path} needs up to {describe_bytes(needed_bytes)} of disk and {describe_bytes(free)} is free; "
            "make room, or choose a coarser spacing or a smaller region"
        )


def _existing_parent(path: Path) -> Path:
    return next((parent for parent in path.parents if parent.exists()), path)
