"""All the files that one scan is read from, so that a change to any of them is noticed and none is overwritten."""

from __future__ import annotations

from pathlib import Path

from .bids.layout import ASL_CONTEXT
from .bids.sidecar import describing
from .finding import is_dicom, visible_files
from .formats import format_of, is_zarr, nifti_pair, suffix_of
from .lazy import failures_as_messages
from .nrrd.header import NrrdHeader, numbered_names


def files_of(path: Path) -> list[Path]:
    """Only headers are read, and no DICOM header unless `path` is one slice of a series."""
    if not path.is_dir():
        others = [*data_files(path), *describing_files(path), *_series_around(path)]
        return [path, *(file for file in others if file.is_file())]
    if is_zarr(path):  # version 2 keeps its headers in hidden files
        return sorted(file for file in path.rglob("*") if file.is_file() and file.name != ".DS_Store")
    # The output may lie in or below the folder, so only what could be a slice counts, and the nearest of those.
    return _slices(path, below=False) or _slices(path, below=True)


def describing_files(path: Path) -> list[Path]:
    """A volume file's sidecars and tables, inherited ones too."""
    return [file for ending in (".json", ".bval", ".bvec", ASL_CONTEXT) for file in describing(path, ending)]


def stamps(files: list[Path]) -> list[tuple[int, int]]:
    """Sizes and times: what tells a changed file without reading it."""
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


def data_files(path: Path) -> list[Path]:
    """Where a detached header says that its voxels are, whether or not they are there."""
    with failures_as_messages(path.name):
        if format_of(path) == "NRRD":
            return NrrdHeader.read(path).data_files
        if format_of(path) == "MetaImage":
            return metaimage_header(path)[1]
    return [file for file in nifti_pair(path) or () if file != path]


def metaimage_header(path: Path) -> tuple[dict[str, str], list[Path]]:
    """The fields, and the files that hold the voxels if this one does not."""
    fields: dict[str, str] = {}
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        while "ElementDataFile" not in fields and (line := file.readline(2**16)):
            key, _, value = line.partition("=")
            fields[key.strip()] = value.strip()
        place = fields["ElementDataFile"]
        names = file.read().splitlines() if place.startswith("LIST") else numbered_names(place)
    return fields, [path.parent / name.strip() for name in names if name.strip().upper() not in ("", "LOCAL")]


def _slices(folder: Path, *, below: bool) -> list[Path]:
    def is_slice(file: Path) -> bool:
        return file.name.upper() != "DICOMDIR" and (format_of(file) == "TIFF" or is_dicom(file))

    return list(filter(is_slice, visible_files(folder, below=below)))


def _series_around(path: Path) -> list[Path]:
    if path.name.upper() == "DICOMDIR":
        return _slices(path.parent, below=True)
    if suffix_of(path) not in ("", ".dcm") or not is_dicom(path):
        return []
    from .dicom.reading import contents_at

    files = {piece.file for stack in contents_at(path)[0].stacks.values() for piece in stack.slices}
    return sorted(files - {path})
