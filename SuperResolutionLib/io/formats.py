"""Which format a name stands for."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_FORMATS = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".nrrd": "NRRD",
    ".nhdr": "NRRD",
    ".mha": "MetaImage",
    ".mhd": "MetaImage",
    ".mgz": "MGH",
    ".mgh": "MGH",
    ".mnc": "MINC",
    ".mnc.gz": "MINC",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".ome.zarr": "OME-Zarr",
    ".zarr": "OME-Zarr",
    ".dcm": "DICOM",
    ".zip": "DICOM",
}
WRITTEN_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".tiff", ".ome.zarr", ".zarr")


def suffix_of(path: Path) -> str:
    """The known extension in lower case, or ''."""
    return next((suffix for suffix in _FORMATS if path.name.lower().endswith(suffix)), "")


def format_of(path: Path) -> str | None:
    return _FORMATS.get(suffix_of(path))


def open_unpacked(path: Path, mode: str = "rb") -> Any:
    """A binary file, through gzip if its extension says so. ISA-L is several times faster than zlib."""
    if not suffix_of(path).endswith((".gz", ".mgz")):
        return path.open(mode)
    return import_module("isal.igzip" if find_spec("isal") else "gzip").open(path, mode, compresslevel=1)


def is_hidden(name: str) -> bool:
    """Unfinished writes, and what macOS leaves beside files on foreign disks and in archives."""
    return name.startswith(".") or name == "__MACOSX"


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zgroup"))
