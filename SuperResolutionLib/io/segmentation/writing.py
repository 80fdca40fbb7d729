"""Writing labels beside a result, in a format that holds their names if they have any."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...runtime.atomic import atomic_path
from ...runtime.locks import claimed
from ...volume.labels import Segment, Segmentation, labels_in
from ..destination import PathLike, check_destination, output_format
from ..formats import suffix_of
from ..lazy import missing_package
from ..source import Form, Source
from ..writing import write_source
from .reading import dicom_object, segments_in
from .seg_nrrd import write_seg_nrrd

_SEG_NRRD = ".seg.nrrd"


def output_ending(file: PathLike, result: PathLike) -> str:
    """What the labels in a file are called beside a result, after the result's own stem."""
    path = Path(file)
    name = path.name if path.name not in ("", "..") else path.resolve().name
    stem = name[: len(name) - len(suffix_of(path))]
    if output_format(result) == "DICOM":
        suffix = ".dcm"
    elif segments_in(path) or dicom_object(path):
        suffix = _SEG_NRRD
    else:
        return f"_{stem}{suffix_of(Path(result))}"
    return f"_{stem[:-4] if stem.lower().endswith('.seg') else stem}{suffix}"


def check_labels_destination(path: Path, *, inputs: Iterable[PathLike] = (), overwrite: bool = False) -> None:
    check_destination(path, inputs=inputs, overwrite=overwrite, kind="DICOM SEG" if path.suffix == ".dcm" else None)


def write_segmentation(
    segmentation: Segmentation, path: Path, result: PathLike, *, forms: tuple[Form, ...] = (), overwrite: bool = False
) -> None:
    """Its layers are on the grid of `result`, which is written already; a SEG refers to its images."""
    if path.suffix != ".dcm" and not path.name.lower().endswith(_SEG_NRRD):
        step = 1.0 if len(segmentation.layers) > 1 else None
        write_source(Source(segmentation.layers, step, forms=forms), path, overwrite=overwrite)
        return
    check_labels_destination(path, overwrite=overwrite)
    try:
        with claimed(path), atomic_path(path) as partial:
            if path.suffix == ".dcm":
                from .dicom_seg import write_seg

                write_seg(_described(segmentation), partial, Path(result))
            else:
                write_seg_nrrd(_described(segmentation), partial)
            check_labels_destination(path, overwrite=overwrite)  # something may have appeared there meanwhile
    except ModuleNotFoundError as error:
        raise missing_package(error, f"writing {path.name}") from error


def _described(segmentation: Segmentation) -> Segmentation:
    """With a segment for every label, and a colour for every segment."""
    known = {(segment.layer, segment.value) for segment in segmentation.segments}
    unnamed = [
        Segment(number, value, f"Label {value}" + (f", layer {number + 1}" if number else ""))
        for number, layer in enumerate(segmentation.layers)
        for value in map(int, labels_in(layer))
        if value and (number, value) not in known
    ]
    coloured = (
        replace(segment, colour=segment.colour or colorsys.hsv_to_rgb(0.618 * number % 1, 0.6, 0.9))
        for number, segment in enumerate((*segmentation.segments, *unnamed))
    )
    return replace(segmentation, segments=tuple(coloured))
