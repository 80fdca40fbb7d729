"""Opening a file of labels with the reader for its format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ...volume.labels import Segment, Segmentation
from ..finding import is_dicom, visible_files
from ..formats import format_of
from ..lazy import failures_as_messages
from ..reading import open_source
from ..source import Source
from .seg_nrrd import read_segments


def open_segmentation(
    path: str | os.PathLike[str], scans: Sequence[Source], input_spacing: float | Sequence[float] | None = None
) -> Segmentation:
    """`scans` are those of the job. `input_spacing` is the first one's, and holds for a map of its size too."""
    path = Path(path)
    if found := dicom_object(path):
        from .dicom_seg import read_seg
        from .rtstruct import read_rtstruct

        with failures_as_messages(path.name):
            return {"SEG": read_seg, "RTSTRUCT": read_rtstruct}[found[1]](found[0], path.name, scans)
    source = None if input_spacing is None else open_source(path, input_spacing=input_spacing, beside=scans)
    if source is None or source.grid.shape != scans[0].grid.shape:
        source = open_source(path, beside=scans)
    return segmentation_of(source, segments_in(path))


def segmentation_of(source: Source, segments: Sequence[Segment] = ()) -> Segmentation:
    """The frames of a 4D map are its layers."""
    return Segmentation(source.frames, tuple(segments), source.notes)


def segments_in(path: str | os.PathLike[str]) -> tuple[Segment, ...]:
    """Those of a .seg.nrrd file, under whatever name it was saved; none for any other."""
    if format_of(path := Path(path)) != "NRRD" or not path.is_file():
        return ()
    with failures_as_messages(path.name):
        return read_segments(path)


def dicom_object(path: Path) -> tuple[Path, str] | None:
    """The file and its modality, if it is a SEG or an RTSTRUCT. Archives give each a folder of its own."""
    files = list(islice(visible_files(path), 2)) if path.is_dir() else [path]
    if len(files) != 1 or not files[0].is_file() or not is_dicom(files[0]):
        return None
    import pydicom

    with failures_as_messages(path.name):
        modality = pydicom.dcmread(files[0], force=True, specific_tags=["Modality"]).get("Modality")
    return (files[0], modality) if modality in ("SEG", "RTSTRUCT") else None
