"""Which format a name stands for."""

from __future__ import annotations

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_FORMATS = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".hdr": "NIfTI",
    ".hdr.gz": "NIfTI",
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


def sidecar_path(path: Path) -> Path:
    return path.with_name(path.name[: len(path.name) - len(suffix_of(path))] + ".json")


def nifti_pair(path: Path) -> tuple[Path, Path] | None:
    """The header and the image, if `path` is one of the two and both exist. Either extension alone has other uses."""
    if not (match := re.fullmatch(r"(.*)\.(hdr|img)(\.gz)?", path.name, re.IGNORECASE)):
        return None
    is_header = match[2].lower() == "hdr"
    end = ".img" if is_header else ".hdr"
    names = (match[1] + case(end + packing) for packing in ("", ".gz") for case in (str.lower, str.upper))
    partner = next(filter(Path.is_file, map(path.with_name, names)), None)
    return None if partner is None else (path, partner) if is_header else (partner, path)


def is_packed(path: Path) -> bool:
    return path.name.lower().endswith((".gz", ".mgz"))


def open_unpacked(path: Path, mode: str = "rb") -> Any:
    """A binary file, through gzip if its extension says so. ISA-L is several times faster than zlib."""
    if not is_packed(path):
        return path.open(mode)
    return import_module("isal.igzip" if find_spec("isal") else "gzip").open(path, mode, compresslevel=1)


def is_hidden(name: str) -> bool:
    """Unfinished writes, and what macOS leaves beside files on foreign disks and in archives."""
    return name.startswith(".") or name == "__MACOSX"


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zgroup"))
