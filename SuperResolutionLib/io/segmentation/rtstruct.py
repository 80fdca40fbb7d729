"""RTSTRUCT in: closed contours, filled at the pixel centres of the slices that they lie on, and points."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from ...errors import SuperResolutionError
from ...volume.grid import Grid
from ...volume.labels import Segment, Segmentation
from ..source import Source
from .planes import Layers, Slices, check_belongs

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")


def read_rtstruct(file: Path, name: str, scans: Sequence[Source]) -> Segmentation:
    dataset = pydicom.dcmread(file, force=True)
    is_of_another_series = check_belongs(dataset, scans, name)
    drawn = {int(item.ReferencedROINumber): item for item in dataset.ROIContourSequence}
    regions = [(roi, drawn.get(int(roi.ROINumber), pydicom.Dataset())) for roi in dataset.StructureSetROISequence]
    outlines = [_contours(item, _CLOSED) for _, item in regions]
    slices = _slices([each for some in outlines for each in some], is_of_another_series, scans, name)
    grid = _pixels(slices, scans[0].grid)
    layers, segments = Layers(slices, grid, len(regions), name), []
    for value, ((roi, item), closed) in enumerate(zip(regions, outlines, strict=True), 1):
        planes: dict[int, np.ndarray] = {}
        for points in (*closed, *_contours(item, ["POINT"])):
            if -0.5 <= slices.heights(points[0]) <= grid.shape[0] - 0.5:
                plane = planes.setdefault(int(slices.numbers(points[0])), np.zeros(grid.shape[1:], bool))
                _fill(plane, grid.to_index(points)[:, 1:])
        colour = tuple(int(part) / 255 for part in item.get("ROIDisplayColor") or ()) or None
        segments.append(Segment(layers.add(value, planes), value, str(roi.get("ROIName") or f"ROI {value}"), colour))
    lines = sum(len(_contours(item, ["OPEN_PLANAR", "OPEN_NONPLANAR"])) for _, item in regions)
    notes = (f"{lines} open contour(s) of {name} enclose nothing, and are left out.",) * bool(lines)
    return Segmentation(layers.volumes(), tuple(segments), notes)


def _contours(item: Any, kinds: Sequence[str]) -> list[np.ndarray]:
    """Each is [point, 3] in LPS mm."""
    contours = (each for each in item.get("ContourSequence", ()) if each.ContourGeometricType in kinds)
    return [np.array(each.ContourData, float).reshape(-1, 3) for each in contours if each.get("ContourData")]


def _slices(outlines: list[np.ndarray], is_of_another_series: bool, scans: Sequence[Source], name: str) -> Slices:
    areas = np.array([np.cross(each - each[0], np.roll(each, -1, 0) - each[0]).sum(axis=0) for each in outlines])
    if not areas.any():  # points have no plane of their own
        grid = scans[0].grid
        normal, points = np.linalg.inv(grid.index_to_lps)[grid.thick_axis, :3], grid.to_lps([[0, 0, 0]])
        if isinstance(positions := getattr(scans[0].frames[0].voxels, "positions", None), np.ndarray):
            normal, points = np.linalg.inv(grid.index_to_lps)[0, :3], grid.to_lps([[positions[0], 0, 0]])
        return Slices.through(points, normal / np.linalg.norm(normal), None, scans, name)
    normal = areas[np.linalg.norm(areas, axis=1).argmax()]
    normal, centres = normal / np.linalg.norm(normal), np.array([each.mean(axis=0) for each in outlines])
    if max(np.ptp(each @ normal) for each in outlines) > scans[0].grid.spacing.min():
        raise SuperResolutionError(f"the contours of {name} are not in parallel planes; export it as a label map")
    # A gap between planes is a gap in the structures, unless they were drawn on thicker slices than the scan's.
    gaps = np.diff(np.sort(centres @ normal))
    gaps = gaps[gaps > 0.1 * scans[0].grid.spacing.min()]
    steps = gaps / gaps.min(initial=np.inf)
    is_regular = len(gaps) > 0 and np.abs(steps - steps.round()).max() < 0.1
    has_spacing = is_regular and (is_of_another_series or np.count_nonzero(steps < 1.1) > 2)
    return Slices.through(centres, normal, gaps.min() if has_spacing else None, scans, name)


def _pixels(slices: Slices, scan: Grid) -> Grid:
    """Those of the scan whose slices these are; or else square ones that cover this scan, as fine as its own."""
    if own := slices.scan:
        in_plane = np.sort(np.argsort(np.abs(slices.normal @ own.index_to_lps[:3, :3]))[:2])
        return slices.grid(own.index_to_lps[:3, 3], own.index_to_lps[:3, in_plane].T, [own.shape[a] for a in in_plane])
    columns = min(scan.index_to_lps[:3, :3].T / scan.spacing[:, None], key=lambda axis: abs(axis @ slices.normal))
    rows = np.cross(slices.normal, columns)
    axes, pixel = np.array([rows, np.cross(rows, slices.normal)]) / np.linalg.norm(rows), scan.spacing.min()
    corners = scan.corners_lps() @ axes.T
    shape = np.ceil(np.ptp(corners, axis=0) / pixel - 1e-3).astype(int)
    return slices.grid((corners.min(axis=0) + pixel / 2) @ axes, axes * pixel, shape)


def _fill(plane: np.ndarray, outline: np.ndarray) -> None:
    """Invert the pixels within an outline of [point, (row, column)], so that one within another is a hole.

    An outline around no pixel's centre, or a point, marks the nearest pixel.
    """
    starts, ends = outline, np.roll(outline, -1, axis=0)
    low, high = (
        np.ceil(each(starts[:, 0], ends[:, 0])).clip(0, len(plane)).astype(int) for each in (np.minimum, np.maximum)
    )
    # Each side crosses the rows from low up to high, and inverts all that lies to the right of the crossing.
    sides = np.repeat(np.arange(len(outline)), high - low)
    rows = low[sides] + np.arange(len(sides)) - np.searchsorted(sides, sides)
    (top, left), (down, across) = starts[sides].T, (ends - starts)[sides].T
    columns = np.ceil(left + (rows - top) / down * across).clip(0, plane.shape[1]).astype(int)
    crossings = np.zeros((high.max() - low.min(), plane.shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows - low.min(), columns), True)
    within = np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
    plane[low.min() : high.max()] ^= within
    nearest = np.rint(outline.mean(axis=0)).astype(int)
    if not within.any() and (nearest >= 0).all() and (nearest < plane.shape).all():
        plane[tuple(nearest)] = True
