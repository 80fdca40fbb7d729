"""Which format a name stands for."""

from __future__ import annotations

from pathlib import Path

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


def is_hidden(name: str) -> bool:
    """Unfinished writes, and what macOS leaves beside files on foreign disks and in archives."""
    return name.startswith(".") or name == "__MACOSX"


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zgroup"))
