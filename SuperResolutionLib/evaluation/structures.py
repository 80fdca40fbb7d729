"""What users measure: a structure's surface and volume, segmented by one threshold in the truth and in an estimate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, spatial

from ..volume.grid import Box, whole_box, widened
from ..volume.volume import Volume

BONE_HU = 300.0
_RIM_VOXELS = (1.5, 3.5)
"""The distances from a label between which its surroundings are read, clear of its partial volume."""
_MOST_POINTS = 50_000
"""The most points of a surface, whose distances to the other are measured."""


class Agreement(NamedTuple):
    """The agreement of a structure in an estimate with that in the truth.

    Distances are NaN where the estimate has lost it.
    """

    surface_mm: float
    """The mean distance from each surface to the other."""
    surface_95_mm: float
    dice: float
    volume_error: float
    """In percent, as are the next two."""
    absolute_volume_error: float
    found: float


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    """Structures of one name are reported as their mean."""
    box: Box
    level: float
    sign: float = 1.0
    """-1 if it is darker than its surroundings."""
    label: np.ndarray | None = None
    """On the box. Only the parts that touch it count."""
    near: np.ndarray | None = None
    """On the box: where it is looked for."""

    def depth(self, voxels: np.ndarray) -> np.ndarray:
        """On the box: how far each voxel's value lies within the structure's, and at most 0 outside it."""
        depth = np.float32(self.sign) * (voxels[self.box] - np.float32(self.level))
        if self.label is None:
            return depth
        parts, _ = ndimage.label((depth > 0) & self.near)
        return np.where(np.isin(parts, parts[self.label]) & (parts > 0), depth, -np.abs(depth))


def above(name: str, truth: Volume, level: float) -> Structure:
    return Structure(name, whole_box(truth.grid.shape), level)


def labelled(truth: Volume, labels: np.ndarray, names: dict[int, str], reach_mm: float) -> Iterator[Structure]:
    """Each is cut halfway between its label's median and that of its surroundings, within `reach_mm` of the label."""
    spacing = truth.grid.spacing
    margin = np.maximum(reach_mm / spacing, _RIM_VOXELS[1]) + 1
    values = np.union1d(labels, [0])
    for value, tight in zip(values[1:], ndimage.find_objects(np.searchsorted(values, labels)), strict=True):
        box = widened(tight, margin, truth.grid.shape)
        label, voxels = labels[box] == value, truth.voxels[box]
        steps = ndimage.distance_transform_edt(~label)
        rim = (steps > _RIM_VOXELS[0]) & (steps < _RIM_VOXELS[1])
        inside, outside = (float(np.median(voxels[part])) if part.any() else math.nan for part in (label, rim))
        if abs(inside - outside) > 0:
            near = ndimage.distance_transform_edt(~label, spacing) <= reach_mm
            name = names.get(int(value), f"label {int(value)}")
            yield Structure(name, box, (inside + outside) / 2, np.sign(inside - outside), label, near)


class Reference:
    """A structure as the truth shows it, among the `scored` voxels."""

    def __init__(self, structure: Structure, truth: Volume, scored: np.ndarray) -> None:
        self.structure, self._spacing, self._scored = structure, truth.grid.spacing, scored[structure.box]
        self._inside, self._surface = self._segmented(truth.voxels)

    @property
    def is_measurable(self) -> bool:
        return bool(self._surface.n)

    def agreement(self, estimate: np.ndarray) -> Agreement:
        inside, surface = self._segmented(estimate)
        size, true_size, shared = (np.count_nonzero(each) for each in (inside, self._inside, inside & self._inside))
        mean = worst = math.nan
        if surface.n:
            both = [_distances(surface, self._surface), _distances(self._surface, surface)]
            mean = float(np.mean([each.mean() for each in both]))
            worst = max(float(np.quantile(each, 0.95)) for each in both)
        error = 100 * (size / true_size - 1)
        return Agreement(mean, worst, 2 * shared / (size + true_size), error, abs(error), 100.0 * (shared > 0))

    def _segmented(self, voxels: np.ndarray) -> tuple[np.ndarray, spatial.KDTree]:
        depth = self.structure.depth(voxels)
        points = _crossings(depth, self._scored) * self._spacing
        return (depth > 0) & self._scored, spatial.KDTree(points, balanced_tree=False)


def _crossings(depth: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """[point, 3]: the continuous indices at which `depth` passes 0 between neighbours, as in marching cubes."""
    inside, found = depth > 0, []
    for step in np.eye(3, dtype=int):
        before = tuple(slice(None, -1 if along else None) for along in step)
        after = tuple(slice(along, None) for along in step)
        starts = np.argwhere((inside[before] != inside[after]) & scored[before] & scored[after])
        first, second = depth[tuple(starts.T)], depth[tuple((starts + step).T)]
        found.append(starts + np.outer(first / (first - second), step))
    return np.concatenate(found)


def _distances(source: spatial.KDTree, target: spatial.KDTree) -> np.ndarray:
    return target.query(source.data[:: source.n // _MOST_POINTS + 1])[0]
