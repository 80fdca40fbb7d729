"""The whole step, from the segmentations that were given to those on the result's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import SuperResolutionError
from ...result import Poses
from ...runtime.progress import Progress, part_of, silent
from ...volume.grid import Grid, as_box, whole_box
from ...volume.labels import Segmentation, labels_in
from ...volume.slices import AcquiredSlices
from ...volume.volume import Volume
from ...volume.warp import depth_within
from .consistency import consistent_winners, near_a_boundary, needed_for_half, undrawn_pieces
from .drawing import REACH, Drawing
from .edges import follow_edges
from .shapes import balance, contest_of_shapes, within_reach


def check_labels(segmentations: Sequence[Segmentation], target: Grid) -> None:
    """Refuse, before any work is done, what is no label map or would come out empty."""
    for segmentation in segmentations:
        drawings = [Drawing.around(target, layer, layer.grid.thick_axis) for layer in segmentation.layers]
        if not np.concatenate([labels_in(layer) for layer in segmentation.layers]).any() and any(drawings):
            raise SuperResolutionError(f"{segmentation.name} holds no labels: every voxel is 0; leave it out")
        within = sum(each.volumes_within(target)[each.values != 0].sum() for each in drawings if each)
        if not within:
            raise SuperResolutionError(
                f"every label of {segmentation.name} lies outside the output; give a map that was drawn on the "
                "input, and check its origin and any region"
            )
        if within < 0.5:
            raise _too_small(segmentation)


def carry_labels(
    segmentations: Sequence[Segmentation],
    target: Grid,
    progress: Progress = silent,
    *,
    sharp: Volume | None = None,
    scans: Sequence[Grid] = (),
    poses: Sequence[Poses] = (),
) -> tuple[tuple[Segmentation, ...], list[str]]:
    """The segmentations on the target, layer for layer, and notes. Where a map does not reach there is 0.

    `sharp` is the result, on the target. `scans` are the inputs' grids as they were given, and `poses` say how each
    was moved; labels move with the slices that they were drawn on.
    """
    count, done = sum(len(each.layers) for each in segmentations), 0
    carried, notes = [], list[str]()
    for segmentation in segmentations:
        layers, outside, too_small = [], [], []
        notes += segmentation.notes
        for layer in segmentation.layers:
            step, done = part_of(progress, done / count, (done + 1) / count), done + 1
            voxels, within, kept = _carried(_drawing(layer, target, scans, poses), target, sharp, step)
            dtype = np.dtype(layer.voxels.dtype).newbyteorder("=")
            layers.append(Volume(voxels.astype(dtype, copy=False), target, layer.name))
            outside += np.setdiff1d(labels_in(layer), [0, *within, *kept]).tolist()
            too_small += np.setdiff1d(within, [0, *kept]).tolist()
        if not any(layer.voxels.any() for layer in layers):
            raise _too_small(segmentation)
        for lost, cause in ((outside, "lie outside the output"), (too_small, "are too small for the output's voxels")):
            if lost:
                notes.append(f"{len(lost)} label(s) of {segmentation.name}, such as {lost[0]:.0f}, {cause}.")
        carried.append(replace(segmentation, layers=tuple(layers), notes=()))
    return tuple(carried), notes


def _too_small(segmentation: Segmentation) -> SuperResolutionError:
    return SuperResolutionError(
        f"the labels of {segmentation.name} would fill no voxel of the output; choose a finer spacing or a wider region"
    )


def _drawing(layer: Volume, target: Grid, scans: Sequence[Grid], poses: Sequence[Poses]) -> Drawing | None:
    """A map was drawn on the first scan whose slices are parallel to its own, and as far apart."""
    layer = _padded(layer, scans[0]) if scans else layer
    for scan, pose in zip(scans, poses, strict=True):
        *steps, offset = layer.grid.index_map_to(scan)[pose.axis if len(pose.slices) else scan.thick_axis]
        axis = int(np.argmax(np.abs(steps)))
        if np.allclose(np.abs(steps), np.arange(3) == axis, atol=2e-3):
            slices = None
            if len(pose.slices):
                numbers = np.rint(steps[axis] * np.arange(layer.grid.shape[axis]) + offset).astype(int)
                slices = pose.slices.take(numbers, axis=0, mode="clip") @ np.linalg.inv(pose.series)
            return Drawing.around(target, replace(layer, grid=layer.grid.moved(pose.series)), axis, slices)
    return Drawing.around(target, layer, layer.grid.thick_axis)


def _padded(layer: Volume, scan: Grid) -> Volume:
    """A map that was cropped to its labels, with some background again: they end there, while the scan goes on."""
    corners, margin = layer.grid.to_index(scan.corners_lps()), REACH * scan.spacing.max() / layer.grid.spacing
    room = np.array([-0.5 - corners.min(axis=0), corners.max(axis=0) + 0.5 - layer.grid.shape])
    before, after = np.rint(room.clip(0, margin)).astype(int)
    if not (before.any() or after.any()) or isinstance(layer.voxels, AcquiredSlices):
        return layer
    voxels = np.pad(layer.voxels[whole_box(layer.grid.shape)], np.transpose([before, after]))
    return replace(layer, voxels=voxels, grid=layer.grid.cropped(as_box(-before, layer.grid.shape + after)))


def _carried(
    drawing: Drawing | None, target: Grid, sharp: Volume | None, progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The voxels, the labels that were drawn within the target, and those that the voxels hold."""
    if drawing is None:
        return np.zeros(target.shape, np.uint8), np.zeros(0), np.zeros(0)
    covered, volumes = depth_within(target, drawing.grid) >= 0, drawing.volumes_within(target)
    if drawing.is_coarser_than(target):
        ranks = _refined(drawing, target, covered, volumes, sharp, progress)
    else:
        contest = contest_of_shapes(drawing, target, progress)
        balance(contest, drawing, covered, volumes)
        ranks = contest.winners
    voxels = drawing.values[ranks]
    voxels[~covered] = 0
    is_kept = np.zeros(len(volumes), bool)
    is_kept[ranks[covered]] = True
    return voxels, drawing.values[volumes > 0], drawing.values[is_kept]


def _refined(
    drawing: Drawing, target: Grid, covered: np.ndarray, volumes: np.ndarray, sharp: Volume | None, progress: Progress
) -> np.ndarray:
    """Ranks on a target on which each drawn voxel has several parts."""
    contest, owners = contest_of_shapes(drawing, target, part_of(progress, 0, 0.4)), drawing.owners(target)
    as_drawn, is_open = drawing.ranks.ravel()[owners], covered & near_a_boundary(drawing).ravel()[owners]
    contest, owners, drawn = contest[is_open], owners[is_open], as_drawn[is_open]
    needed = needed_for_half(contest, within_reach(contest, drawing), owners, drawn)
    contest.award(needed, drawn[needed])
    is_free = np.ones(len(owners), bool)
    is_free[needed] = False
    settled = np.bincount(np.append(as_drawn[covered & ~is_open], drawn[needed]), minlength=len(volumes))
    balance(contest, drawing, is_free, volumes - settled)
    if sharp is not None:
        intensities = sharp.voxels[whole_box(target.shape)][is_open]
        follow_edges(contest, drawing, owners, intensities, target.spacing.min(), part_of(progress, 0.5, 0.9))
    ranks = consistent_winners(contest, as_drawn, is_open, owners)
    np.copyto(ranks, as_drawn, where=undrawn_pieces(ranks, as_drawn))
    return ranks
