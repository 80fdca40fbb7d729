"""Sorting the files of a folder or an archive into stacks of parallel DICOM slices."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import SuperResolutionError
from ..finding import is_dicom
from ..lazy import DamagedError, failures_as_messages
from .passes import separate_passes
from .slices import NoPixelsError, Slice, private_value, read_header, slices_of

logging.getLogger("pydicom").propagate = False  # its warnings quote the values of attributes


@dataclass(eq=False)
class Stack:
    plane: np.ndarray
    """The directions of i and j, then the spacing along j and i; empty if the slices do not state their place."""
    slices: list[Slice] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    """Names of broken files that belong to this series, or may."""
    part: str = ""
    """What tells it from other stacks of its series."""

    @property
    def header(self) -> Any:
        return self.slices[0].header

    @property
    def normal(self) -> np.ndarray:
        return np.cross(self.plane[:3], self.plane[3:6])

    @property
    def is_mosaic(self) -> bool:
        """Whether each image is a volume laid out in tiles. Unpacked slices keep the label, but lie a slice apart."""
        stated = private_value(self.header, 0x0019, 0x0A, "SIEMENS MR HEADER")
        tile_count = int.from_bytes(stated, "little") if isinstance(stated, bytes) else int(stated or 0)
        kinds = self.slices[0].get("ImageType", ())
        if not ("MOSAIC" in kinds or "VFRAME" in kinds or tile_count > 1):
            return False
        if not self.plane.size:
            return True
        heights = np.array([piece.numbers("ImagePositionPatient") for piece in self.slices]) @ self.normal
        gaps, thickness = np.diff(np.unique(heights.round(2))), float(self.slices[0].get("SliceThickness", 1))
        return len(gaps) + 1 < max(tile_count, 2) or bool(np.median(gaps) < 0.4 * thickness)

    @property
    def description(self) -> str:
        """Nothing here identifies the patient."""
        words = [self.header.get("Modality"), self.header.get("SeriesDescription"), self.part]
        if self.plane.size:
            words.append(("sagittal", "coronal", "axial")[np.abs(self.normal).argmax()])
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
        header = None
        try:
            with failures_as_messages(file.name), file.open("rb") as handle:
                if (header := read_header(handle)) is None:
                    continue
                series = header.get("SeriesInstanceUID")
                for piece in slices_of(file, header):
                    # The position guards against anonymisers that give every file the same UID.
                    place = tuple(piece.numbers("ImagePositionPatient"))
                    identity = (series, header.get("SOPInstanceUID"), header.get("InstanceNumber"), piece.frame, place)
                    if identity not in seen:
                        seen.add(identity)
                        _add(piece, by_series)
        except DamagedError as error:
            cause = error.__cause__
            damaged.append((file.name, cause.args[0] if isinstance(cause, NoPixelsError) else header))

    stacks = [part for stacks in by_series.values() for stack in stacks for part in _by_type(stack)]
    if stacks and all(stack.is_mosaic for stack in stacks):
        return _labelled(stacks[:1])  # to be refused by name; motion correction makes each volume a stack of its own
    stacks = [part for stack in stacks for part in _by_pass(stack) if len(part.slices) > 1]
    stacks = [stack for stack in stacks if "LOCALIZER" not in stack.header.get("ImageType", ())] or stacks
    stacks = [stack for stack in stacks if stack.plane.size] or stacks
    if damaged and not stacks:
        raise damaged_file(damaged[0][0])
    for stack in stacks:
        stack.damaged = [name for name, header in damaged if _may_belong(header, stack)]
        # A file that is named like the slices but is no DICOM was a slice, before a copy of it failed.
        stack.damaged += [strays[name] for name in {_name_pattern(piece.file) for piece in stack.slices} & set(strays)]
    return _labelled(stacks)


def _may_belong(header: Any, stack: Stack) -> bool:
    """Of a broken file. The series' UID and the position come before the rows, so with those they are whole."""
    if header is None or "Rows" not in header:
        return True
    is_placed = "ImagePositionPatient" in header or "NumberOfFrames" in header
    return header.get("SeriesInstanceUID") == stack.header.get("SeriesInstanceUID") and (
        is_placed or not stack.plane.size
    )


def _name_pattern(file: Any) -> tuple[str, str]:
    return str(file.parent), re.sub("[0-9]+", "0", file.name)


def damaged_file(name: str) -> SuperResolutionError:
    return SuperResolutionError(f"the DICOM file {name} is cut short or damaged; copy it again, or move it away")


def _add(piece: Slice, by_series: dict[tuple, list[Stack]]) -> None:
    plane = np.concatenate([piece.numbers("ImageOrientationPatient"), piece.numbers("PixelSpacing")])
    if plane.size != 8 or piece.numbers("ImagePositionPatient").size != 3:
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


def _by_pass(stack: Stack) -> list[Stack]:
    if not stack.plane.size or stack.is_mosaic or len(passes := separate_passes(stack.slices, stack.normal)) == 1:
        return [stack]
    numbers = [slices[0].get("AcquisitionNumber") for slices in passes]
    names = numbers if len(set(numbers) - {None}) == len(passes) else range(1, len(passes) + 1)
    return [Stack(stack.plane, slices, part=f"acquisition {name}") for name, slices in zip(names, passes, strict=True)]


def _labelled(stacks: list[Stack]) -> dict[str, Stack]:
    numbers = [int(stack.header.get("SeriesNumber") or 0) for stack in stacks]
    totals, counts = Counter(numbers), Counter[int]()
    labelled = {}
    for number, stack in sorted(zip(numbers, stacks, strict=True), key=lambda pair: pair[0]):
        counts[number] += 1
        labelled[str(number) if totals[number] == 1 else f"{number}.{counts[number]}"] = stack
    return labelled
