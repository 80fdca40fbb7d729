"""A volume node as it was acquired: where its slices really lie, how thick they are, and what its header states.

A node's slices are evenly spaced and square to its axes. Slicer loads a tilted or uneven series as if it were so, and
either adds a grid transform that moves each slice to its place, or leaves it wrong. Either way the voxels are the
scanner's, so the job takes them as they are, laid out as the command line lays out that series.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.slices import POSITION_ROUNDING, even_lattice

from . import bids, dicom, geometry

_SAME_PLACE = 0.02
"""In pixels."""


@dataclass(frozen=True, eq=False)
class Acquired:
    grid: Grid
    parent: Any
    """The transform node under which `grid` lies; None for the world."""
    header: Header
    positions: np.ndarray | None = None
    """With `thicknesses`, as in `AcquiredSlices`; None if the node's slices are the grid's, and alike."""
    thicknesses: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    is_shown_wrongly: bool = False
    """Whether the views show the slices elsewhere than where they were acquired."""


def acquisition_of(volume: Any) -> Acquired:
    """The acquisition of a node with voxels."""
    grid = geometry.own_grid(volume)
    stated = dicom.header(volume, float(grid.spacing[0])) or bids.header(volume, grid) or Header()
    plain = Acquired(grid, volume.GetParentTransformNode(), stated)
    thicknesses = dicom.per_slice(volume, "SliceThickness", 1)
    shown = _Planes(grid.to_lps(np.outer(range(grid.shape[0]), (1, 0, 0))), grid.ijk_to_lps[:3, :2].T)
    planes = _stated_slices(volume, shown) or shown
    if moved := _moved_slices(grid, plain.parent):
        # DICOM's own figures are free of the transform's rounding, and so give the command line's result to the digit.
        is_as_stated = np.abs(moved.origins - planes.origins).max() < _SAME_PLACE * grid.spacing.min()
        is_as_stated &= np.allclose(moved.steps, planes.steps, atol=1e-4)
        unwarped = replace(plain, parent=plain.parent.GetParentTransformNode())
        return _laid_out(volume, unwarped, planes if is_as_stated else moved, thicknesses)

    offsets = np.linalg.norm(planes.origins - shown.origins, axis=1)
    # A series that is even and upright is left as the node has it, since the user may have corrected its spacing.
    if offsets.max() > _SAME_PLACE * grid.spacing.min() and planes.form_grid() and not planes.are_regular():
        if not dicom.holds_its_file(volume, int(offsets.argmax())):
            return replace(plain, header=dicom.as_resampled(stated))
        return replace(_laid_out(volume, plain, planes, thicknesses), is_shown_wrongly=True)
    return _laid_out(volume, plain, shown, thicknesses) if _differ(thicknesses) and shown.form_grid() else plain


@dataclass(frozen=True, eq=False)
class _Planes:
    """Parallel slices, in LPS."""

    origins: np.ndarray
    """[slice, 3]: the centre of each one's first pixel."""
    steps: np.ndarray
    """[2, 3]: from one pixel to the next along i, and along j."""

    @property
    def pixel(self) -> np.ndarray:
        return np.linalg.norm(self.steps, axis=1)

    @property
    def axes(self) -> np.ndarray:
        return _with_normal(self.steps / self.pixel[:, None])

    @property
    def offsets(self) -> np.ndarray:
        """[slice, 3]: from the first slice, along i, j and the normal."""
        return (self.origins - self.origins[0]) @ self.axes.T

    def form_grid(self) -> bool:
        """Whether they have square corners and rise along one straight line."""
        offsets, gaps = self.offsets, np.diff(self.offsets[:, 2])
        if not gaps.size or gaps.min() <= 0.01 * gaps.max() or abs(self.axes[0] @ self.axes[1]) > 1e-3:
            return False
        astray = offsets - np.outer(offsets[:, 2] / offsets[-1, 2], offsets[-1])
        return bool(np.linalg.norm(astray, axis=1).max() < self.pixel.min() / 2)

    def are_regular(self) -> bool:
        """Whether they are evenly spaced and untilted, as far as rounded positions can tell."""
        is_tilted = np.linalg.norm(self.offsets[-1, :2]) >= 2 * POSITION_ROUNDING * self.pixel.min()
        return not (is_tilted or even_lattice(self.offsets[:, 2])[3])


def _with_normal(directions: np.ndarray) -> np.ndarray:
    return np.vstack([directions, np.cross(*directions)])


def _differ(thicknesses: np.ndarray | None) -> bool:
    return thicknesses is not None and np.ptp(thicknesses) > 0.01 * thicknesses.max()


def _moved_slices(grid: Grid, parent: Any) -> _Planes | None:
    """Where a non-linear parent puts the slices, if it moves each as a whole. This needs no DICOM database."""
    if parent is None or parent.IsLinear() or min(grid.shape) < 2:
        return None
    across = [np.linspace(0, size - 1, 4) for size in grid.shape[1:]]
    indices = np.stack(np.meshgrid(range(grid.shape[0]), *across, indexing="ij"), axis=-1)
    points = geometry.map_points(grid.to_lps(indices).reshape(-1, 3), parent, parent.GetParentTransformNode())
    points = points.reshape(indices.shape)
    steps = (points[0, [0, -1], [-1, 0]] - points[0, 0, 0]) / (np.array(grid.size_ijk[:2])[:, None] - 1)
    planes = _Planes(points[:, 0, 0], steps)
    if_whole = planes.origins[:, None, None] + indices[..., [2, 1]] @ steps
    return planes if np.abs(points - if_whole).max() < _SAME_PLACE * grid.spacing.min() and planes.form_grid() else None


def _stated_slices(volume: Any, shown: _Planes) -> _Planes | None:
    """Where DICOM puts the slices; if the node has been moved since, they move with it."""
    positions = dicom.per_slice(volume, "ImagePositionPatient", 3)
    if positions is None or (directions := dicom.orientation(volume)) is None:
        return None
    # The loader gets one end right: the first slice, or the last if it had to reverse them.
    end = -1 if np.allclose(positions[-1], shown.origins[-1], atol=1e-2) else 0
    offsets = (positions - positions[end]) @ _with_normal(directions).T @ shown.axes
    return replace(shown, origins=shown.origins[end] + offsets)


def _laid_out(volume: Any, plain: Acquired, planes: _Planes, thicknesses: np.ndarray | None) -> Acquired:
    from pydicom import Dataset  # slow to load, and of no use for most volumes

    from SuperResolutionLib.io.dicom.geometry import lay_out
    from SuperResolutionLib.io.dicom.stacks import Slice, Stack

    stack = Stack(np.concatenate([*planes.axes[:2], planes.pixel[::-1]]))
    for k, origin in enumerate(planes.origins):
        fields = Dataset()
        fields.add_new("ImagePositionPatient", "FD", origin.tolist())
        fields.add_new("SliceThickness", "FD", 0.0 if thicknesses is None else thicknesses[k].item())
        stack.slices.append(Slice(None, 0, fields))
    layout = lay_out(stack, volume.GetName())
    assert layout.ijk_to_lps is not None
    grid = Grid.from_ijk((*plain.grid.size_ijk[:2], layout.depth), layout.ijk_to_lps)
    along_k = layout.thicknesses
    stated = plain.header if along_k is None else replace(plain.header, thickness=float(along_k.min()))
    acquired = replace(plain, grid=grid, header=stated, notes=layout.notes)
    if layout.uneven_k is None and not _differ(along_k):
        return acquired
    positions = np.arange(layout.depth) if layout.uneven_k is None else layout.uneven_k
    return replace(acquired, positions=positions, thicknesses=along_k)
