"""Finding the volumes in a folder."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from .formats import format_of, is_hidden, is_zarr, nifti_pair, suffix_of
from .lazy import failures_as_messages
from .tiff.folder import natural_order, slice_stacks

UNFINISHED_SUFFIX = ".unfinished"
"""The suffix of the folder in which a block-wise run builds its output."""


def find_volumes(folder: str | os.PathLike[str], *, with_reports: bool = False) -> list[Path]:
    """Every volume in or below `folder`, in natural order. A folder of DICOM or TIFF slices is one volume.

    `with_reports` adds the folders whose DICOM files are no images.
    """
    folder = Path(folder)
    if not folder.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(folder))
    return sorted(_volumes_in(folder, set(), with_reports), key=natural_order) if folder.is_dir() else [folder]


def _volumes_in(folder: Path, visited: set[Path], with_reports: bool) -> Iterator[Path]:
    if folder.resolve() in visited or folder.name.endswith(UNFINISHED_SUFFIX):
        return
    visited.add(folder.resolve())
    if is_zarr(folder):
        yield folder
        return
    entries = [entry for entry in folder.iterdir() if not is_hidden(entry.name)]
    files = [entry for entry in entries if not entry.is_dir()]  # a broken link too: it is reported when it is read
    has_slices = bool(slice_stacks(folder))
    candidates = (file for file in files if suffix_of(file) in ("", ".dcm") and file.name.upper() != "DICOMDIR")
    whole_files, has_reports = [], False
    for file in filter(is_dicom, candidates):
        if not (frame_count := _frame_count(file)):
            has_reports = True
            continue
        if frame_count == 1:
            yield folder
            break
        whole_files.append(file)
    else:
        yield from [folder] if has_slices or (with_reports and has_reports and not whole_files) else whole_files
    for file in files:
        if suffix_of(file) == ".zip":
            if _may_hold_dicom(file):
                yield file
        elif suffix_of(file).startswith(".hdr"):
            if nifti_pair(file):
                yield file
        elif format_of(file) not in (None, "DICOM", "TIFF" if has_slices else None):
            yield file
    for entry in entries:
        if entry.is_dir():
            yield from _volumes_in(entry, visited, with_reports)


def _frame_count(file: Path) -> int:
    """0 for a DICOM file that is not an image, such as a report; 1 for a damaged one, which reading will report."""
    from .dicom.slices import read_header

    try:
        with failures_as_messages(file.name), file.open("rb") as handle:
            header, is_image = read_header(handle)
            return int(header.get("NumberOfFrames") or 1) * is_image
    except SuperResolutionError:
        return 1


def _may_hold_dicom(archive: Path) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            return any(map(is_dicom, visible_files(zipfile.Path(opened), below=True)))
    except (zipfile.BadZipFile, OSError, RuntimeError):
        return True  # reading it says what is wrong


def visible_files(folder: Any, *, below: bool = False) -> Iterator[Any]:
    """The files of a Path or zipfile.Path, by name. Links to folders are not followed."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        if entry.is_file():
            yield entry
        elif below and entry.is_dir() and not (isinstance(entry, Path) and entry.is_symlink()):
            yield from visible_files(entry, below=True)


def is_dicom(file: Any) -> bool:
    """By the extension or the first bytes; files from old scanners start straight with group 8."""
    if file.name.lower().endswith(".dcm"):
        return True
    if not file.is_file():
        return False
    with file.open("rb") as handle:
        start = handle.read(132)
    return bool(start[128:] == b"DICM" or start[:4] in (b"\x08\x00\x00\x00", b"\x08\x00\x05\x00", b"\x08\x00\x08\x00"))
