"""Label maps and segmentations, and telling them from scans. Planning uses this, so it needs only numpy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .grid import as_box
from .volume import Volume

MAX_LABELS = 4096
_PLANES, _PLANE_EDGE = 24, 768
_FEW_LABELS = 4
_MASK_VALUES = 255
"""A map of few labels has one up to this. A drawn phantom of 0 and 1000 has none."""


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

    @property
    def name(self) -> str:
        return self.layers[0].name


def looks_like_labels(volume: Volume) -> bool:
    """Whole numbers from 0 or 1 up, in flat patches, with neither noise nor partial volumes between them."""
    if volume.header.modality in ("CT", "MR", "PT", "NM") or (planes := _whole_planes(volume)) is None:
        return False
    values, ranks = np.unique(planes, return_inverse=True)
    if not 2 <= len(values) <= MAX_LABELS or values[0] > 1 or (len(values) <= _FEW_LABELS and values[1] > _MASK_VALUES):
        return False
    ranks = ranks.reshape(planes.shape)
    here = np.concatenate([ranks[:, 1:].ravel(), ranks[:, :, 1:].ravel()])
    beside = np.concatenate([ranks[:, :-1].ravel(), ranks[:, :, :-1].ravel()])
    steps = np.abs(here - beside)
    flatness = np.bincount(here, steps == 0, len(values)) / np.bincount(here, minlength=len(values)).clip(1)
    if np.median(flatness) < 0.45 or flatness[1:].max() < 0.45:
        return False
    # A smooth scan of few grey levels has flat patches too, but it climbs through them one level at a time.
    return bool(len(values) <= 2 * _FEW_LABELS or (steps == 1).sum() < 0.8 * (steps > 0).sum())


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
        if not (is_whole(plane) and plane.min() >= 0):
            return None
        # A small structure may lie in only a few slices.
        if not number or plane.min() < plane.max():
            planes.append(plane)
        if len(planes) == _PLANES or (len(planes) > 2 and len(planes) * plane.size > 2**19):
            break
    return np.stack(planes)


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(np.isfinite(values).all() and (values == np.rint(values)).all())
