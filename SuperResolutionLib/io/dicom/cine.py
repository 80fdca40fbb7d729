"""A cine that the scanner stored as one series for each slice, as Siemens does with a heart's short axis."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from .slices import Slice
from .stack import Stack

_FEWEST_SLICES = 3
"""Two parallel cines are more often one view that was acquired again, a little apart."""


def joined_cines(planes: Iterable[Stack]) -> tuple[list[Stack], list[Stack]]:
    """The 4D stacks that these single planes make up, and the planes that belong to none."""
    groups: list[list[Stack]] = []
    for plane in sorted(planes, key=_order):
        group = next((group for group in groups if _continues(group[0], plane)), None)
        groups.append([plane]) if group is None else group.append(plane)
    joined, left = [], []
    for group in groups:
        # A slice is acquired again when the breath was not held, so the last at each place counts.
        used = [one for n, one in enumerate(group) if not any(_is_repeat(one, later) for later in group[n + 1 :])]
        if len(used) < _FEWEST_SLICES:
            left += group
            continue
        left += [one for one in group if one not in used]
        slices: list[Slice] = [piece for one in used for piece in one.slices]
        part = f"series {_order(used[0])[0]} to {_order(used[-1])[0]}"
        joined.append(Stack(used[0].plane, slices, [name for one in used for name in one.damaged], part))
    return joined, left


def _order(stack: Stack) -> tuple[int, float]:
    return int(stack.header.get("SeriesNumber") or 0), stack.slices[0].acquired or 0


def _continues(first: Stack, other: Stack) -> bool:
    """Scanners number the slices in the description, as in 'cine_sa_b1' and 'cine_sa_b2'."""

    def protocol(stack: Stack) -> list[object]:
        keywords = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "Rows", "Columns", "SequenceName")
        name = re.sub(r"\d+", "", str(stack.header.get("SeriesDescription") or ""))
        return [name, stack.slices[0].kind, *map(stack.header.get, keywords)]

    return protocol(first) == protocol(other) and np.abs(first.plane - other.plane).max() < 1e-3


def _is_repeat(first: Stack, other: Stack) -> bool:
    return bool(
        abs(first.heights[0] - other.heights[0]) < max(0.05, 0.1 * float(first.slices[0].get("SliceThickness", 0)))
    )
