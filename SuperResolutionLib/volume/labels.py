"""Label maps and segmentations, and telling them from scans. Planning uses this, so it needs only numpy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import SuperResolutionError
from .grid import as_box
from .volume import Volume

MAX_LABELS = 4096
_PLANES, _PLANE_EDGE = 24, 768
_SLAB_VOXELS = 2**24
_FEW_LABELS = 8
_POINTS = 0.01
"""The share of a slice that single points, such as landmarks, may fill."""


@dataclass(frozen=True)
class Segment:
    layer: int
    value: int
    name: str
    colour: tuple[float, ...] | None = None
    """Red, green and blue in sRGB, from 0 to 1."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """What else a .seg.nrrd file says of it, such as its 'ID', and the 'Tags' that hold its terminology."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What one file or node holds. Segments that overlap lie in different layers, and a plain label map has one."""

    layers: tuple[Volume, ...]
    segments: tuple[Segment, ...] = ()
    """Empty where the labels are only numbers."""
    notes: tuple[str, ...] = ()
    """On how its file was read."""

    @property
    def name(self) -> str:
        return self.layers[0].name


def labels_in(volume: Volume) -> np.ndarray:
    """In rising order. Refuses what is no label map. A large map on disk is read a slab at a time."""
    depth, *plane = volume.acquired.shape
    step, labels = max(_SLAB_VOXELS // int(np.prod(plane)), 1), np.zeros(0, volume.voxels.dtype)
    for start in range(0, depth, step):
        slab = volume.acquired[as_box((start, 0, 0), (min(start + step, depth), *plane))]
        labels = _as_labels(np.union1d(labels, _as_labels(np.unique(slab), volume.name)), volume.name)
    return labels


def ranked(voxels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The labels in rising order, and each voxel's place among them. Refuses what is no label map."""
    labels = _as_labels(np.unique(voxels), name)
    return labels, np.searchsorted(labels, _rounded(voxels)).astype(np.uint16)


def _as_labels(values: np.ndarray, name: str) -> np.ndarray:
    if not _stand_for_whole_numbers(values) or len(labels := np.unique(_rounded(values))) > MAX_LABELS:
        raise SuperResolutionError(
            f"{name} is no label map: that holds only whole numbers, and at most {MAX_LABELS} different ones"
        )
    return labels.astype(labels.dtype.newbyteorder("="))


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.rint(values) + 0 if values.dtype.kind == "f" else values  # adding 0 turns -0 into 0


def _stand_for_whole_numbers(values: np.ndarray) -> bool:
    """Whether distinct values are whole but for rounding, or are whole numbers that were stored with a slope.

    A slope moves each label by a little, to one value. Blended labels and probabilities have many near each number.
    """
    if values.dtype.kind != "f":
        return True
    if not np.isfinite(values).all():
        return False
    error = np.abs(values - np.rint(values)).max()
    return bool(error < 1e-4 or (error < 0.25 and len(np.unique(np.rint(values))) == len(values)))


def looks_like_labels(volume: Volume) -> bool:
    """Whole numbers from 0 or 1 up, in flat patches or single points, with neither noise nor partial volumes."""
    if volume.header.modality in ("CT", "MR", "PT", "NM") or (planes := _whole_planes(volume)) is None:
        return False
    values, ranks = np.unique(planes, return_inverse=True)
    if not 2 <= len(values) <= MAX_LABELS or values[0] > 1:
        return False
    ranks = ranks.reshape(planes.shape)
    here = np.concatenate([ranks[:, 1:].ravel(), ranks[:, :, 1:].ravel()])
    beside = np.concatenate([ranks[:, :-1].ravel(), ranks[:, :, :-1].ravel()])
    steps = np.abs(here - beside)
    flatness = np.bincount(here, steps == 0, len(values)) / np.bincount(here, minlength=len(values)).clip(1)
    if np.mean(ranks > 0) < _POINTS and not ((here > 0) & (beside > 0)).any():
        return True
    if np.median(flatness) < 0.45 or flatness[1:].max() < 0.45:
        return False
    # A smooth scan of few grey levels has flat patches too, but it climbs through them one level at a time.
    return bool(len(values) <= _FEW_LABELS or (steps == 1).sum() < 0.8 * (steps > 0).sum())


def _whole_planes(volume: Volume) -> np.ndarray | None:
    """[plane, row, column]: a sample of the slices; None as soon as one holds a fraction or a negative number."""
    voxels = volume.acquired
    if not any(getattr(voxels, "strides", [1])):  # one value, broadcast: the panel plans with such a stand-in
        return None
    shape = np.array(voxels.shape)
    # Large volumes on disk are quick to read only across their first axis.
    axis = 0 if shape.prod() > 2**27 else volume.grid.thick_axis
    size = np.where(np.arange(3) == axis, 1, np.minimum(shape, _PLANE_EDGE))
    starts, planes = (shape - size) // 2, []
    for number, index in enumerate(np.argsort(np.arange(shape[axis]) * 0.618 % 1)):  # spread evenly at any count
        starts[axis] = index
        plane = np.asarray(voxels[as_box(starts, starts + size)]).squeeze(axis)
        if not (_stand_for_whole_numbers(np.unique(plane)) and plane.min() > -0.5):
            return None
        # A small structure may lie in only a few slices.
        if not number or plane.min() < plane.max():
            planes.append(_rounded(plane))
        if len(planes) == _PLANES or (len(planes) > 2 and len(planes) * plane.size > 2**19):
            break
    return np.stack(planes)
