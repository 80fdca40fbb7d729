"""One reading of NIfTI's sform and qform for all the files of a job.

Programs choose between the two differently, and a file that one of them saves keeps only its choice. So a label map
or a reference that is read by itself can lie in another space than the scan that it belongs to.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ..volume.grid import LPS_TO_RAS, Grid
from .source import SCANNER_SPACE, Form, Source

_SAME_PLACE = 0.02
"""In voxels."""
_UNNAMED = Form("", 0, LPS_TO_RAS)
"""Stands for the one place that any other format gives a volume."""


def in_space_of(source: Source, scans: Sequence[Source]) -> Source:
    """`source`, placed by whichever of its forms is in the same space as a form of `scans`, which share one space."""
    choices = [
        (own, theirs, scan.grid, np.linalg.solve(theirs.lps_to_ras, own.lps_to_ras))
        for scan in scans
        for own, theirs in product(source.forms or [_UNNAMED], scan.forms or [_UNNAMED])
    ]

    def stays(move: np.ndarray) -> bool:
        return _is_at(source.grid.moved(move).corners_lps(), source.grid)

    def evidence(choice: tuple[Form, Form, Grid, np.ndarray]) -> tuple[bool, ...]:
        """The strongest first. A label map has its scan's voxels; codes only tell the scanner's space from others."""
        own, theirs, grid, move = choice
        moved, are_named = source.grid.moved(move), bool(own.code and theirs.code)
        has_extent = _is_at(moved.corners_lps(), grid)
        return (
            has_extent,
            has_extent or _is_on_lattice(moved, grid),
            has_extent and stays(move),
            are_named and (own.code == SCANNER_SPACE) == (theirs.code == SCANNER_SPACE),
            are_named and own.kind == theirs.kind,
            stays(move),
        )

    if not choices:
        return source
    own, theirs, _, move = max(choices, key=evidence)
    if stays(move):
        return source
    grid, back = source.grid.moved(move), np.linalg.inv(move)
    note = f"{source.name} is placed by its {own.kind or 'header'}, as the scan is by its {theirs.kind or 'header'}."
    return replace(
        source,
        frames=tuple(replace(frame, grid=grid) for frame in source.frames),
        forms=tuple(replace(form, lps_to_ras=form.lps_to_ras @ back) for form in source.forms),
        gradients=source.gradients and source.gradients.moved(move),
        notes=(*(note for note in source.notes if "as in Slicer" not in note), note),
    )


def _is_at(corners_lps: np.ndarray, grid: Grid) -> bool:
    """Whether these are the grid's corners, in any order."""
    distances = np.linalg.norm(corners_lps[:, None] - grid.corners_lps(), axis=-1)
    return bool(distances.min(axis=1).max() < _SAME_PLACE * grid.spacing.min())


def _is_on_lattice(part: Grid, grid: Grid) -> bool:
    """Whether the voxels of `part` are those of the grid continued, as after cropping or padding."""
    indices = grid.to_index(part.corners_lps()) + 0.5
    is_alike = np.allclose(np.sort(part.spacing), np.sort(grid.spacing), rtol=1e-3)
    return bool(is_alike and np.abs(indices - indices.round()).max() < _SAME_PLACE)
