"""A label map on another grid, by shape-based interpolation.

Each label's signed distance is interpolated, and a voxel takes the label that it lies deepest in. The boundaries are
then moved, by about a voxel at most, until each label has its volume again.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..errors import SuperResolutionError
from ..runtime.progress import Progress, silent
from ..volume.grid import ANISOTROPY, Grid, widened
from ..volume.labels import MAX_LABELS, is_whole
from ..volume.resample import resample
from ..volume.slices import AcquiredSlices
from ..volume.volume import Volume
from ..volume.warp import depth_within, voxel_extent, warp

_REACH = 2.0
"""In slice spacings: how far a boundary may move from one slice to the next and still be joined up."""
_ROUNDING = 0.5
"""The blur that rounds off the corners of enlarged voxels: its standard deviation, in those voxels."""
_MOST_SHIFT = 1.5
"""In the map's finest spacing."""
_BALANCING_STEPS = 40


def resample_labels(volume: Volume, target: Grid, progress: Progress = silent) -> tuple[Volume, list[str]]:
    """The map on `target`, and notes. Where it does not reach there is 0."""
    values, ranks, grid, positions = _ranked(volume, target)
    faces = np.concatenate([[-0.5], (positions[1:] + positions[:-1]) / 2, [grid.shape[0] - 0.5]])
    pixel = float(grid.spacing.min())
    # For each voxel, the two labels that it lies deepest in, and how deep in mm.
    leaders = np.zeros((2, *target.shape), np.uint16)
    depths = np.full((2, *target.shape), -np.inf, np.float32)
    wanted = np.zeros(len(values))
    margin = _REACH * grid.spacing.max() / grid.spacing + 1
    for rank, bounds in enumerate(ndimage.find_objects(ranks + 1)):
        progress(rank / len(values), "Resampling labels")
        near = widened(bounds, margin, ranks.shape)
        ends = faces[near[0].start : near[0].stop + 1].clip(-0.5, grid.shape[0] - 0.5)
        planes = np.arange(int(ends[0] + 0.5), int(np.ceil(ends[-1] + 0.5)))
        part, inside = grid.cropped((slice(int(planes[0]), int(planes[-1]) + 1), *near[1:])), ranks[near] == rank
        if (box := target.box_around(part.corners_lps())) is None:
            continue
        share, mixing = (depth_within(part, target, voxel_extent(part, target)) + 0.5).clip(0, 1), None
        if isinstance(volume.voxels, AcquiredSlices):
            # A plane may lie partly in each of two slices. Giving it whole to either would shift every label.
            share = np.tensordot(np.diff((ends[:, None] - planes + 0.5).clip(0, 1), axis=0), share, 1)
            mixing = np.stack([np.interp(planes, positions[near[0]], row) for row in np.eye(len(inside))], axis=1)
        wanted[rank] = share[inside].sum(dtype=float) * abs(np.linalg.det(part.index_map_to(target)))
        depth = _depth_on(target.cropped(box), inside, part, mixing)
        (first, second), (deepest, next_deepest) = leaders[:, *box], depths[:, *box]
        np.copyto(second, np.uint16(rank), where=depth > next_deepest)
        np.copyto(second, first, where=depth > deepest)
        np.copyto(first, np.uint16(rank), where=depth > deepest)
        np.maximum(next_deepest, np.minimum(depth, deepest), out=next_deepest)
        np.maximum(deepest, depth, out=deepest)

    covered = depth_within(target, grid) >= 0
    chosen, lead = leaders[0], np.subtract(depths[0], depths[1], out=depths[0], where=covered)
    contested = covered & (lead < 2 * _MOST_SHIFT * pixel)
    owed = wanted - np.bincount(chosen[covered & ~contested], minlength=len(values))
    chosen[contested] = _balanced(
        chosen[contested], leaders[1][contested], lead[contested] / pixel, owed, free=values == 0
    )
    voxels = values[chosen]
    voxels[~covered] = 0
    lost = values[(wanted > 0) & (np.bincount(chosen[covered], minlength=len(values)) == 0) & (values != 0)]
    note = f"{len(lost)} label(s) of {volume.name}, such as {lost[:1].sum():g}, are too small for the output's voxels."
    return Volume(voxels, target, volume.name), [note] * bool(len(lost))


def _ranked(volume: Volume, target: Grid) -> tuple[np.ndarray, np.ndarray, Grid, np.ndarray]:
    """Of the part around the target: its labels in rising order, each voxel's place among them, its grid, and
    the k index there of each slice as it was acquired.
    """
    grid = volume.grid
    if (box := grid.box_around(target.corners_lps(), 2 * _REACH * grid.spacing.max() / grid.spacing)) is None:
        raise SuperResolutionError(f"the label map {volume.name} lies outside the output; give one drawn on the input")
    if isinstance(volume.voxels, AcquiredSlices):
        positions, box = volume.voxels.positions, (slice(0, grid.shape[0]), *box[1:])
        voxels = np.asarray(volume.acquired[slice(0, len(positions)), *box[1:]])
    else:
        voxels = np.asarray(volume.voxels[box])
        positions = np.arange(len(voxels))
    values = np.unique(voxels)
    if not is_whole(values) or len(values) > MAX_LABELS:
        raise SuperResolutionError(
            f"{volume.name} is no label map: that holds only whole numbers, and at most {MAX_LABELS} different ones"
        )
    native = values.astype(values.dtype.newbyteorder("="))
    return native, np.searchsorted(values, voxels).astype(np.uint16), grid.cropped(box), positions


def _depth_on(target: Grid, inside: np.ndarray, grid: Grid, mixing: np.ndarray | None) -> np.ndarray:
    """The signed distance in mm, positive inside, of a mask on `grid`, or on slices that `mixing` brings onto it."""
    spacing, axis = np.sort(grid.spacing), grid.thick_axis
    reach = _REACH * spacing[2]
    sigmas = _ROUNDING * (voxel_extent(target, grid) <= 1 / ANISOTROPY + 1e-6)
    if spacing[2] >= ANISOTROPY * spacing[1]:
        # Measured across thick slices, a distance would find the terraces that are to be removed.
        in_plane = np.delete(grid.spacing, axis)
        depth = np.stack([_signed_distance(plane, in_plane, reach) for plane in np.moveaxis(inside, axis, 0)], axis)
        # Where a structure ends, the next slice is no farther outside it than it is deep, or it would be flattened.
        # The same holds for a hole.
        size = np.where(np.arange(3) == axis, 3, 2 * (reach // grid.spacing) + 1).astype(int)
        deepest, farthest = (ndimage.maximum_filter(side, size) for side in (depth, -depth))
        np.clip(depth, -deepest, farthest, out=depth, where=(deepest > 0) & (farthest > 0))
        sigmas = sigmas.max() * (np.arange(3) != axis)
    else:
        depth = _signed_distance(inside, grid.spacing, reach)
    if mixing is not None:
        depth = np.tensordot(mixing.astype(np.float32), depth, 1)
    depth = ndimage.gaussian_filter(depth, sigmas)
    return resample(depth, grid, target, order=1) if grid.is_parallel_to(target) else warp(depth, grid, target, order=1)


def _signed_distance(inside: np.ndarray, spacing: np.ndarray, reach: float) -> np.ndarray:
    if inside.all() or not inside.any():
        return np.full(inside.shape, reach if inside.all() else -reach, np.float32)
    distance = sum(ndimage.distance_transform_edt(side, spacing) for side in (inside, ~inside)) - spacing.min() / 2
    return (np.minimum(distance, reach) * np.where(inside, 1, -1)).astype(np.float32)


def _balanced(
    first: np.ndarray, second: np.ndarray, lead: np.ndarray, owed: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """For each contested voxel, one of its two labels, so that each label but the `free` gets about what it is `owed`.

    Every label has a handicap, found by steps that halve when its volume passes the mark and grow otherwise.
    """
    lead = lead + np.linspace(0, 1e-2, len(lead))  # ties would go to one label all at once
    handicaps, steps, signs = np.zeros(len(owed)), np.full(len(owed), 0.08), np.zeros(len(owed))
    best, least_error = first, np.inf
    for _ in range(_BALANCING_STEPS):
        chosen = np.where(lead + handicaps[first] >= handicaps[second], first, second)
        missing = np.where(free, 0, np.rint(owed - np.bincount(chosen, minlength=len(owed))))
        if (error := (missing**2 / (np.abs(owed) + 1)).sum()) < least_error:
            best, least_error = chosen, error
        steps *= np.where(signs * missing < 0, 0.5, np.where(signs * missing > 0, 1.15, 1))
        signs = np.sign(missing)
        handicaps = (handicaps + steps * signs).clip(-_MOST_SHIFT, _MOST_SHIFT)
    return best
