"""Sorting the files of a folder or an archive into stacks of parallel DICOM slices."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pydicom

from ..errors import SuperResolutionError
from .finding import is_dicom
from .lazy import failures_as_messages

_NOT_SCANS = ("SEG", "RTDOSE", "RTIMAGE", "RTSTRUCT", "RTPLAN", "SR", "PR", "KO", "REG", "DOC")

logging.getLogger("pydicom").propagate = False  # its warnings quote the values of attributes


@dataclass(frozen=True, eq=False)
class Slice:
    file: Any
    """A Path or a zipfile.Path."""
    frame: int
    header: Any
    groups: tuple[Any, ...] = ()
    """Of an enhanced multi-frame file: the items of this frame's functional groups, then of the shared ones."""

    def get(self, keyword: str, default: Any = None) -> Any:
        tag = pydicom.datadict.tag_for_keyword(keyword)
        values = (item[tag].value for item in (*self.groups, self.header) if tag in item)
        return next((value for value in values if value is not None and value != ""), default)

    def numbers(self, keyword: str) -> np.ndarray:
        return np.array(self.get(keyword, ()), np.float64)


@dataclass(eq=False)
class Stack:
    plane: np.ndarray
    """The directions of i and j, then the spacing along j and i; empty if the slices do not state their place."""
    slices: list[Slice] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    """Names of broken files that belong to this series, or may."""

    @property
    def header(self) -> Any:
        return self.slices[0].header

    @property
    def description(self) -> str:
        """Nothing here identifies the patient."""
        words = [self.header.get("Modality"), self.header.get("SeriesDescription")]
        if self.plane.size:
            words.append(("sagittal", "coronal", "axial")[np.abs(np.cross(self.plane[:3], self.plane[3:6])).argmax()])
        return ", ".join([*(str(word) for word in words if word), f"{len(self.slices)} slices"])


def find_stacks(files: Iterable[Any]) -> dict[str, Stack]:
    """By label: the series number, with .1, .2 where it is shared. Scouts, reports and stray files are left out."""
    by_series: dict[tuple, list[Stack]] = {}
    damaged: list[tuple[str, Any]] = []
    seen = set()
    strays = {}
    for file in files:
        if not is_dicom(file):
            strays[_name_pattern(file)] = file.name
            continue
        series = None
        try:
            with failures_as_messages(file.name), file.open("rb") as handle:
                if (header := read_header(handle)) is None:
                    continue
                if "Rows" in header:  # so the series' UID, which comes earlier, is whole
                    series = header.get("SeriesInstanceUID")
                if not (handle.read(1) or _is_deflated(header)):
                    raise EOFError("no pixels follow the header")
                for piece in _slices(file, header):
                    # The position guards against anonymisers that give every file the same UID.
                    place = tuple(piece.numbers("ImagePositionPatient"))
                    identity = (series, header.get("SOPInstanceUID"), header.get("InstanceNumber"), piece.frame, place)
                    if identity not in seen:
                        seen.add(identity)
                        _add(piece, by_series)
        except SuperResolutionError:
            damaged.append((file.name, series))

    stacks = [part for stacks in by_series.values() for stack in stacks for part in _by_type(stack)]
    stacks = [stack for stack in stacks if len(stack.slices) > 1]
    stacks = [stack for stack in stacks if "LOCALIZER" not in stack.header.get("ImageType", ())] or stacks
    stacks = [stack for stack in stacks if stack.plane.size] or stacks
    if damaged and not stacks:
        raise damaged_file(damaged[0][0])
    for stack in stacks:
        stack.damaged = [name for name, series in damaged if series in (None, stack.header.get("SeriesInstanceUID"))]
        # A file that is named like the slices but is no DICOM was a slice, before a copy of it failed.
        stack.damaged += [strays[name] for name in {_name_pattern(piece.file) for piece in stack.slices} & set(strays)]
    return _labelled(stacks)


def _name_pattern(file: Any) -> tuple[str, str]:
    return str(file.parent), re.sub("[0-9]+", "0", file.name)


def damaged_file(name: str) -> SuperResolutionError:
    return SuperResolutionError(f"the DICOM file {name} is cut short or damaged; copy it again, or move it away")


def read_header(handle: Any) -> Any:
    """Everything before the pixels; None for a file that is no scan."""
    header = pydicom.dcmread(handle, stop_before_pixels=True, force=True)
    if not len(header):
        raise EOFError("the header ends before it says what it is")
    if header.get("Modality") in _NOT_SCANS:
        return None
    if "Rows" in header:
        return header
    return header if "Image" in (header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID).name else None


def _is_deflated(header: Any) -> bool:
    return bool(header.file_meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian)


def _slices(file: Any, header: Any) -> list[Slice]:
    def items(groups: Any) -> tuple[Any, ...]:
        return tuple(
            group.value[0] for group in groups if group.VR == "SQ" and not group.tag.is_private and group.value
        )

    count = int(header.get("NumberOfFrames") or 1)
    shared = items((header.get("SharedFunctionalGroupsSequence") or [()])[0])
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    if count > 2**20 or (per_frame and len(per_frame) != count):
        raise ValueError("the number of frames is wrong")
    return [Slice(file, n, header, (items(per_frame[n]) if per_frame else ()) + shared) for n in range(count)]


def _add(piece: Slice, by_series: dict[tuple, list[Stack]]) -> None:
    plane = np.concatenate([piece.numbers("ImageOrientationPatient"), piece.numbers("PixelSpacing")])
    one_place_for_all = not piece.groups and int(piece.header.get("NumberOfFrames") or 1) > 1
    if plane.size != 8 or piece.numbers("ImagePositionPatient").size != 3 or one_place_for_all:
        plane = np.empty(0)
    key = (piece.header.get("SeriesInstanceUID"), piece.header.Rows, piece.header.Columns, plane.size)
    stacks = by_series.setdefault(key, [])
    stack = next((stack for stack in stacks if np.abs(stack.plane - plane).max(initial=0) < 1e-3), None)
    if stack is None:
        stacks.append(stack := Stack(plane))
    stack.slices.append(piece)


def _by_type(stack: Stack) -> list[Stack]:
    """Magnitude and phase, or water and fat, can share a series and its positions, and differ only in their type."""
    if 3 * len({tuple(piece.numbers("ImagePositionPatient")) for piece in stack.slices}) > 2 * len(stack.slices):
        return [stack]  # scanners also change the type partway through one stack
    parts: dict[tuple, Stack] = {}
    for piece in stack.slices:
        kind = str(piece.get("FrameType") or piece.get("ImageType")), piece.get("ComplexImageComponent")
        parts.setdefault(kind, Stack(stack.plane)).slices.append(piece)
    return list(parts.values())


def _labelled(stacks: list[Stack]) -> dict[str, Stack]:
    numbers = [int(stack.header.get("SeriesNumber") or 0) for stack in stacks]
    totals, counts = Counter(numbers), Counter[int]()
    labelled = {}
    for number, stack in sorted(zip(numbers, stacks, strict=True), key=lambda pair: pair[0]):
        counts[number] += 1
        labelled[str(number) if totals[number] == 1 else f"{number}.{counts[number]}"] = stack
    return labelled
