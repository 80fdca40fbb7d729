"""What SEG and RTSTRUCT share: both state only the planes that hold something, one segment at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import SuperResolutionError
from ...volume.grid import Grid
from ...volume.slices import AcquiredSlices, nearest_sample
from ...volume.volume import Volume
from ..source import Reading, Source

_OFF_PLANE = 0.1
"""In slice spacings: how far a plane may lie from the slice that it is taken for."""
_SAME_PLANE_MM = 0.02


@dataclass(frozen=True, eq=False)
class Slices:
    """A stack of parallel slices, which is a scan's where the planes are."""

    first: np.ndarray
    """A point of the grid's first slice, in LPS mm."""
    step: np.ndarray
    """From one of the grid's slices to the next. With gantry tilt it is not along the normal."""
    normal: np.ndarray
    positions: np.ndarray
    """The positions of the slices, in steps from the first."""
    scan: Grid | None = None

    @classmethod
    def through(
        cls, points: np.ndarray, normal: np.ndarray, spacing: float | None, scans: Sequence[Source], name: str
    ) -> Slices:
        """Those that hold all the points, [n, 3]. `spacing` is the planes' along their normal, if it is known."""
        for scan in scans:
            slices = cls._of_scan(scan, points, normal)
            if slices and slices._holds(points) and (spacing is None or slices._has_spacing(spacing)):
                return slices
        heights = points @ normal
        gaps = np.diff(np.sort(heights))
        if not (spacing := spacing or gaps[gaps > _SAME_PLANE_MM].min(initial=np.inf)) < np.inf:
            raise SuperResolutionError(f"{name} is one plane, and none of the scan's; give the scan it was drawn on")
        extent = np.ptp(heights)
        count = round(extent / spacing)
        Reading(name).check_size((count + 1, 1, 1))
        step = normal * (extent / count if count else spacing)
        slices = cls(points[heights.argmin()], step, normal, np.arange(count + 1))
        if not slices._holds(points):
            raise SuperResolutionError(
                f"the planes of {name} are unevenly spaced, and are not the scan's; give the scan it was drawn on"
            )
        return slices

    @classmethod
    def _of_scan(cls, scan: Source, points: np.ndarray, normal: np.ndarray) -> Slices | None:
        grid, voxels = scan.grid, scan.frames[0].voxels
        normals = np.linalg.inv(grid.index_to_lps)[:3, :3]
        cosines = np.abs(normals @ normal) / np.linalg.norm(normals, axis=1)
        if cosines[axis := int(cosines.argmax())] < 1 - 1e-5:
            return None
        first, step = grid.index_to_lps[:3, 3], grid.index_to_lps[:3, axis]
        if isinstance(voxels, AcquiredSlices) and axis == 0:
            return cls(first, step, normals[axis], voxels.positions, grid)
        # The scan may be a part of the one that was drawn on.
        ends = np.rint([0, grid.shape[axis] - 1, *grid.to_index(points)[:, axis]])
        Reading(scan.name).check_size((int(np.ptp(ends)) + 1, 1, 1))
        return cls(first + ends.min() * step, step, normals[axis], np.arange(int(np.ptp(ends)) + 1), grid)

    def heights(self, points: np.ndarray) -> np.ndarray:
        """In steps from the first slice."""
        return (points - self.first) @ self.normal / (self.step @ self.normal)

    def numbers(self, points: np.ndarray) -> np.ndarray:
        return nearest_sample(self.positions, self.heights(points))

    def grid(self, corner: np.ndarray, axes: np.ndarray, shape: Sequence[int]) -> Grid:
        """With the first pixel of some slice at `corner`. `axes` are the steps to the next row and the next column."""
        matrix = np.eye(4)
        matrix[:3] = np.transpose([self.step, *axes, corner - self.heights(corner) * self.step])
        return Grid((self._depth, shape[0], shape[1]), matrix)

    @property
    def _depth(self) -> int:
        return round(self.positions[-1]) + 1

    @property
    def _is_even(self) -> bool:
        return np.array_equal(self.positions, np.arange(self._depth))

    def _holds(self, points: np.ndarray) -> bool:
        return bool(np.abs(self.heights(points) - self.positions[self.numbers(points)]).max() < _OFF_PLANE)

    def _has_spacing(self, spacing: float) -> bool:
        own = abs(self.step @ self.normal) / np.linalg.norm(self.normal)
        return not self._is_even or abs(own / spacing - 1) < 0.25


class Layers:
    """Segments, each put in the first layer where it overlaps no other."""

    def __init__(self, slices: Slices, grid: Grid, highest_value: int, name: str) -> None:
        Reading(name).check_size(grid.shape)
        self._slices, self._grid, self._name = slices, grid, name
        self._layers = [np.zeros((len(slices.positions), *grid.shape[1:]), np.min_scalar_type(highest_value))]

    def add(self, value: int, planes: Mapping[int, np.ndarray]) -> int:
        """`planes` are masks by their slice's number. Returns the layer's number."""
        is_free = [not any(layer[k][mask].any() for k, mask in planes.items()) for layer in self._layers]
        if not any(is_free):
            self._layers.append(np.zeros(self._layers[0].shape, self._layers[0].dtype))
        number = [*is_free, True].index(True)
        for k, mask in planes.items():
            self._layers[number][k][mask] = value
        return number

    def volumes(self) -> tuple[Volume, ...]:
        positions, depth = self._slices.positions, self._grid.shape[0]
        is_even = np.array_equal(positions, np.arange(depth))
        voxels = (layer if is_even else AcquiredSlices(layer, positions, depth) for layer in self._layers)
        return tuple(Volume(each, self._grid, self._name) for each in voxels)


def check_belongs(dataset: Any, scans: Sequence[Source], name: str) -> bool:
    """Refuse what was drawn in another frame of reference. Returns whether it names only other series than these."""
    headers = [scan.dicom for scan in scans if scan.dicom is not None]
    references = [*dataset.get("ReferencedSeriesSequence", ()), *dataset.get("ReferencedFrameOfReferenceSequence", ())]
    named = [element for item in references for element in item.iterall()]
    series = {element.value for element in named if element.keyword == "SeriesInstanceUID"}
    frames = {element.value for element in named if element.keyword == "FrameOfReferenceUID"}
    frames = {*frames, dataset.get("FrameOfReferenceUID")} - {None, ""}
    if not headers or series & {header.get("SeriesInstanceUID") for header in headers}:
        return False
    theirs = {header.get("FrameOfReferenceUID") for header in headers} - {None, ""}
    if frames and theirs and not frames & theirs:
        raise SuperResolutionError(
            f"{name} was drawn on another exam, in another frame of reference; give the scan that it was drawn on"
        )
    return bool(series)
