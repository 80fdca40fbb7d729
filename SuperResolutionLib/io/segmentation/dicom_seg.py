"""DICOM SEG: read in its binary, fractional and label map forms, and written as binary, which every viewer shows."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pydicom
from pydicom import uid
from pydicom.sr.coding import Code

from ... import __version__
from ...errors import SuperResolutionError
from ...volume.labels import Segment, Segmentation
from ..dicom.slices import slices_of
from ..source import Source
from .planes import Layers, Slices, check_belongs
from .terminology import codes_of, tags_of

_MAKER = "SuperResolution"


def read_seg(file: Path, name: str, scans: Sequence[Source]) -> Segmentation:
    dataset = pydicom.dcmread(file)
    check_belongs(dataset, scans, name)
    frames = slices_of(file, dataset)
    corners = np.array([frame.numbers("ImagePositionPatient") for frame in frames])
    orientations = np.array([frame.numbers("ImageOrientationPatient") for frame in frames])
    if corners.shape[1] != 3 or orientations.shape[1] != 6 or np.ptp(orientations, axis=0).max() > 1e-3:
        raise SuperResolutionError(f"the frames of {name} are no stack of parallel slices; export it as a label map")
    along_i, along_j = orientations[0].reshape(2, 3)
    spacing = abs(float(frames[0].get("SpacingBetweenSlices", 0))) or None
    slices = Slices.through(corners, np.cross(along_i, along_j), spacing, scans, name)
    axes = np.array([along_j, along_i]) * frames[0].numbers("PixelSpacing")[:, None]
    grid = slices.grid(corners[0], axes, (dataset.Rows, dataset.Columns))
    if np.abs(grid.to_index(corners)[:, 1:]).max() > 0.5:
        raise SuperResolutionError(
            f"the frames of {name} are shifted against each other; give the scan it was drawn on"
        )

    described = {int(item.SegmentNumber): item for item in dataset.SegmentSequence if int(item.SegmentNumber)}
    is_label_map, least = dataset.SegmentationType == "LABELMAP", dataset.get("MaximumFractionalValue", 1) / 2
    frames_of: dict[int | None, list[int]] = defaultdict(list)
    for frame in frames:
        frames_of[None if is_label_map else int(frame.get("ReferencedSegmentNumber"))].append(frame.frame)
    layers, numbers, segments = Layers(slices, grid, max(described), name), slices.numbers(corners), []
    for value, item in described.items():
        planes: dict[int, np.ndarray] = {}
        for index in frames_of[None if is_label_map else value]:
            pixels = _pixels(dataset, index)
            mask = pixels == value if is_label_map else pixels >= least
            planes[numbers[index]] = mask | planes.get(numbers[index], False)
        label, tags = str(item.get("SegmentLabel") or f"Segment {value}"), {"Tags": tags_of(item)}
        segments.append(Segment(layers.add(value, planes), value, label, _colour(item), tags))
    notes = (f"{name} holds fractions; a voxel of half or more counts.",) * (dataset.SegmentationType == "FRACTIONAL")
    return Segmentation(layers.volumes(), tuple(segments), notes)


def _pixels(dataset: Any, index: int) -> np.ndarray:
    """One frame. Those of single bits are unpacked one at a time, since there may be thousands."""
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)[index]
    count = dataset.Rows * dataset.Columns
    start, skipped = divmod(index * count, 8)
    bits = np.unpackbits(
        np.frombuffer(dataset.PixelData, np.uint8, (skipped + count + 7) // 8, start), bitorder="little"
    )
    return bits[skipped : skipped + count].reshape(dataset.Rows, dataset.Columns)


def _colour(item: Any) -> tuple[float, ...] | None:
    if not (value := item.get("RecommendedDisplayCIELabValue")):
        return None
    return tuple(part / 255 for part in highdicom.color.CIELabColor.from_dicom_value(value).to_rgb(clip=True))


def write_seg(segmentation: Segmentation, path: Path, series: Path) -> None:
    """`series` is the folder of the result, whose images are in order along k. Segments are numbered from 1."""
    depth = segmentation.layers[0].grid.shape[0]
    with warnings.catch_warnings(action="ignore"):  # the libraries quote copied values that break their rules
        images = [pydicom.dcmread(file, stop_before_pixels=True) for file in sorted(series.glob("*.dcm"))[:depth]]
        descriptions = [_description(number, each) for number, each in enumerate(segmentation.segments, 1)]
        parts = []
        # highdicom takes overlapping segments only as a whole volume each, which for a structure set is gigabytes.
        for layer_number, layer in enumerate(segmentation.layers):
            numbers = np.zeros(layer.grid.shape, np.min_scalar_type(len(descriptions)))
            own = {each.value: n for n, each in enumerate(segmentation.segments, 1) if each.layer == layer_number}
            values, renumbered = np.array(sorted({0: 0, **own}.items())).T
            for plane, labels in zip(numbers, layer.voxels, strict=True):
                plane[:] = renumbered[np.searchsorted(values, labels)]
            if numbers.any():
                parts.append(_binary_seg(images, numbers, descriptions))
        dataset = _joined(parts)
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.save_as(path)


def _description(number: int, segment: Segment) -> Any:
    category, kind, modifier, region, side = codes_of(segment)
    rgb = (round(255 * min(max(part, 0), 1)) for part in segment.colour or ())
    # A label holds 64 bytes, and neither a backslash nor a control character.
    label = re.sub(r"[\\\x00-\x1f]", " ", segment.name).encode("utf-8", "replace")[:64].decode("utf-8", "ignore")
    description = highdicom.seg.SegmentDescription(
        number,
        label.strip() or f"Segment {number}",
        category,
        kind,
        "SEMIAUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(_MAKER, Code("123105", "DCM", "Histogram Analysis"), __version__),
        anatomic_regions=[region] if region else None,
        display_color=highdicom.color.CIELabColor.from_rgb(*rgb),
    )
    coded = highdicom.sr.CodedConcept.from_code
    if modifier:
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [coded(modifier)]
    if region and side:
        description.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [coded(side)]
    return description


def _binary_seg(images: list[Any], numbers: np.ndarray, descriptions: list[Any]) -> Any:
    return highdicom.seg.Segmentation(
        images,
        numbers,
        "BINARY",
        descriptions,
        series_instance_uid=uid.generate_uid(None),
        series_number=(int(images[0].SeriesNumber) + 1000) % 2**31,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=1,
        manufacturer=_MAKER,
        manufacturer_model_name=_MAKER,
        software_versions=__version__,
        device_serial_number="none",
        content_label="SEGMENTATION",
        series_description="Super-resolution labels",
    )


def _joined(parts: list[Any]) -> Any:
    """The first, with the frames of all, in the order of their segments and then of their places."""
    first = parts[0]
    if len(parts) == 1:
        return first
    normal = np.cross(*slices_of(None, first)[0].numbers("ImageOrientationPatient").reshape(2, 3))
    frames = [frame for part in parts for frame in slices_of(None, part)]
    places = np.unique([frame.numbers("ImagePositionPatient") @ -normal for frame in frames], return_inverse=True)[1]
    indices = [[int(frame.get("ReferencedSegmentNumber")), int(k) + 1] for frame, k in zip(frames, places, strict=True)]
    ordered = sorted(zip(indices, frames, strict=True), key=lambda pair: pair[0])
    groups, data = [], bytearray()
    for start in range(0, len(ordered), 8):  # eight frames fill whole bytes
        bits = [_pixels(frame.header, frame.frame) for _, frame in ordered[start : start + 8]]
        data += np.packbits(bits, bitorder="little").tobytes()
    for index, frame in ordered:
        groups.append(frame.header.PerFrameFunctionalGroupsSequence[frame.frame])
        groups[-1].FrameContentSequence[0].DimensionIndexValues = index
    first.PerFrameFunctionalGroupsSequence, first.NumberOfFrames = groups, len(groups)
    first.PixelData, first.SegmentsOverlap = bytes(data) + b"\0" * (len(data) % 2), "UNDEFINED"
    return first
