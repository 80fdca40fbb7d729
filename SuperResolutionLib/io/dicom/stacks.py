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
from .cine import joined_cines
from .passes import separate_passes
from .slices import NoPixelsError, Slice, read_header, slices_of
from .stack import Stack

logging.getLogger("pydicom").propagate = False  # its warnings quote the values of attributes


@dataclass(frozen=True, eq=False)
class Contents:
    """What a set of DICOM files holds."""

    stacks: dict[str, Stack] = field(default_factory=dict)
    """The volumes, by label: the series number, with .1, .2 where it is shared."""
    planes: list[Stack] = field(default_factory=list)
    """Films of a single slice, whose neighbours may lie in other files."""
    others: list[tuple[Any, str]] = field(default_factory=list)
    """A header of each series that gives none of those, and what it is."""


def find_stacks(files: Iterable[Any]) -> dict[str, Stack]:
    """The volumes by label. Scouts, reports and stray files are left out."""
    return sort_files(files).stacks


def sort_files(files: Iterable[Any]) -> Contents:
    by_series: dict[tuple, list[Stack]] = {}
    damaged: list[tuple[str, Any]] = []
    seen = set()
    strays, reports = {}, {}
    for file in files:
        if not is_dicom(file):
            strays[_name_pattern(file)] = file.name
            continue
        header = None
        try:
            with failures_as_messages(file.name), file.open("rb") as handle:
                header, is_image = read_header(handle)
                series = header.get("SeriesInstanceUID")
                if not is_image:
                    reports[series] = header
                    continue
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
        return Contents(_labelled(stacks[:1]))  # to be refused by name; motion correction makes each volume a stack
    every = [part for stack in stacks for part in _by_pass(stack)]
    stacks = [stack for stack in every if len(stack.slices) > 1]
    stacks = [stack for stack in stacks if "LOCALIZER" not in stack.header.get("ImageType", ())] or stacks
    stacks = [stack for stack in stacks if stack.plane.size] or stacks
    if damaged and not stacks:
        raise damaged_file(damaged[0][0])
    for stack in stacks:
        stack.damaged = [name for name, header in damaged if _may_belong(header, stack)]
        # A file that is named like the slices but is no DICOM was a slice, before a copy of it failed.
        stack.damaged += [strays[name] for name in {_name_pattern(piece.file) for piece in stack.slices} & set(strays)]
    cines, planes = joined_cines(stack for stack in stacks if stack.is_one_plane)
    used = {stack.header.get("SeriesInstanceUID") for stack in stacks}
    rest = {stack.header.get("SeriesInstanceUID"): stack.header for stack in every}
    others = [(header, "single images") for series, header in rest.items() if series not in used]
    others += [(header, "not an image") for series, header in reports.items() if series and series not in rest]
    return Contents(_labelled([*cines, *(stack for stack in stacks if not stack.is_one_plane)]), planes, others)


def _may_belong(header: Any, stack: Stack) -> bool:
    """Whether the stack may be that of a broken file.

    The series' UID and the position come before the rows, so with those they are whole.
    """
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
        parts.setdefault(piece.kind, Stack(stack.plane)).slices.append(piece)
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
