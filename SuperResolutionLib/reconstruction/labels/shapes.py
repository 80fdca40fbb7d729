"""Where labels lie on another grid, going by their shapes alone.

Each label's signed distance is interpolated, and a voxel leans to the label that it lies deepest in. The boundaries are
then moved, by about a voxel at most, until each label has its volume again.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...runtime.cores import in_threads
from ...runtime.progress import Progress
from ...volume.grid import ANISOTROPY, Grid
from ...volume.warp import voxel_extent
from .drawing import REACH, Drawing

_ROUNDING = 0.5
"""The blur that rounds off the corners of enlarged voxels: its standard deviation, in those voxels."""
_MOST_SHIFT = 1.5
"""In the map's finest spacing."""
_BALANCING_STEPS = 40


@dataclass(eq=False)
class Contest:
    """For each of some voxels, the ranks of the two labels that it may take."""

    first: np.ndarray
    second: np.ndarray
    lead: np.ndarray
    """The lead of the first over the second, in mm of depth. The second wins where this is negative."""

    def __getitem__(self, which: np.ndarray) -> Contest:
        return Contest(self.first[which], self.second[which], self.lead[which])

    @property
    def winners(self) -> np.ndarray:
        return np.where(self.lead < 0, self.second, self.first)

    def award(self, voxels: np.ndarray, ranks: np.ndarray) -> None:
        """Let these labels win at these voxels, if only just."""
        winners = self[voxels].winners
        voxels, ranks, winners = (each[winners != ranks] for each in (voxels, ranks, winners))
        self.first[voxels], self.second[voxels], self.lead[voxels] = ranks, winners, 0

    def shortfall(self, ranks: np.ndarray) -> np.ndarray:
        """By how much a label for each voxel loses there; negative where it wins."""
        return np.where(self.first == ranks, -self.lead, np.where(self.second == ranks, self.lead, np.inf))


def contest_of_shapes(drawing: Drawing, target: Grid, progress: Progress) -> Contest:
    """For every voxel of the target, the two labels that it lies deepest in."""
    leaders = np.zeros((2, *target.shape), np.uint16)
    depths = np.full((2, *target.shape), -np.finfo(np.float16).max, np.float32)
    nears = list(map(drawing.near, ndimage.find_objects(drawing.ranks + 1)))
    as_drawn = in_threads(
        lambda rank: _depth(drawing.ranks[nears[rank]] == rank, drawing.grid, target), range(len(nears))
    )
    for rank, (near, depth) in enumerate(zip(nears, as_drawn, strict=True)):
        progress(rank / len(drawing.values), "Carrying labels")
        if (box := target.box_around(drawing.extent(near).corners_lps())) is None:
            continue
        depth = drawing.placed(depth, near, target.cropped(box))
        (first, second), (deepest, next_deepest) = leaders[:, *box], depths[:, *box]
        is_deepest = depth > deepest
        np.copyto(second, np.uint16(rank), where=depth > next_deepest)
        np.copyto(second, first, where=is_deepest)
        np.copyto(first, np.uint16(rank), where=is_deepest)
        np.maximum(next_deepest, np.minimum(depth, deepest), out=next_deepest)
        np.maximum(deepest, depth, out=deepest)
    return Contest(leaders[0], leaders[1], depths[0] - depths[1])


def within_reach(contest: Contest, drawing: Drawing) -> np.ndarray:
    """The voxels whose winner `balance` may change."""
    return np.abs(contest.lead) < 2 * _MOST_SHIFT * drawing.grid.spacing.min()


def balance(contest: Contest, drawing: Drawing, counted: np.ndarray, volumes: np.ndarray) -> None:
    """Shift the leads so that, among the `counted` voxels, each label but 0 wins about as many as `volumes` says."""
    is_close = counted & within_reach(contest, drawing)
    owed = volumes - np.bincount(contest.winners[counted & ~is_close], minlength=len(volumes))
    contest.lead[is_close] = _balanced(contest[is_close], owed, drawing.values == 0, float(drawing.grid.spacing.min()))


def _depth(inside: np.ndarray, grid: Grid, target: Grid) -> np.ndarray:
    """The signed distance in mm, positive inside, of a mask with the grid's spacing."""
    spacing, axis = np.sort(grid.spacing), grid.thick_axis
    reach = REACH * spacing[2]
    sigmas = _ROUNDING * (voxel_extent(target, grid) <= 1 / ANISOTROPY + 1e-6)
    if spacing[2] >= ANISOTROPY * spacing[1]:
        # Measured across thick slices, a distance would find the terraces that are to be removed.
        in_plane = np.delete(grid.spacing, axis)
        depth = np.stack([_signed_distance(plane, in_plane, reach) for plane in np.moveaxis(inside, axis, 0)], axis)
        # Where a structure ends, the next slice is no farther outside it than it is deep, or it would be flattened.
        # The same holds for a hole.
        size = np.where(np.arange(3) == axis, 3, 2 * (reach // grid.spacing) + 1).astype(int)
        deepest, farthest = (ndimage.maximum_filter(side, size) for side in (depth, -depth))
        # Beside the structure the distance goes on growing, or a small label would be a close second far around.
        highest, lowest = (each(depth, 3, axis) for each in (ndimage.maximum_filter1d, ndimage.minimum_filter1d))
        limits = np.minimum(-deepest, highest), np.maximum(farthest, lowest)
        np.clip(depth, *limits, out=depth, where=(deepest > 0) & (farthest > 0))
        sigmas = sigmas.max() * (np.arange(3) != axis)
    else:
        depth = _signed_distance(inside, grid.spacing, reach)
    return ndimage.gaussian_filter(depth, sigmas)


def _signed_distance(inside: np.ndarray, spacing: np.ndarray, reach: float) -> np.ndarray:
    if inside.all() or not inside.any():
        return np.full(inside.shape, reach if inside.all() else -reach, np.float32)
    distance = sum(ndimage.distance_transform_edt(side, spacing) for side in (inside, ~inside)) - spacing.min() / 2
    return (np.minimum(distance, reach) * np.where(inside, 1, -1)).astype(np.float32)


def _balanced(contest: Contest, owed: np.ndarray, free: np.ndarray, pixel: float) -> np.ndarray:
    """Leads with which each label but the `free` wins about as many voxels as it is `owed`.

    Every label has a handicap, found by steps that halve when its volume passes the mark and grow otherwise.
    """
    # Ties would go to one label all at once.
    plain = contest.lead + np.linspace(0, 1e-2 * pixel, len(contest.lead), dtype=np.float32)
    handicaps, steps, signs = np.zeros(len(owed), np.float32), np.full(len(owed), 0.08), np.zeros(len(owed))
    best, least_error = plain, np.inf
    for _ in range(_BALANCING_STEPS):
        contest.lead = plain + pixel * (handicaps[contest.first] - handicaps[contest.second])
        missing = np.where(free, 0, np.rint(owed - np.bincount(contest.winners, minlength=len(owed))))
        if (error := (missing**2 / (np.abs(owed) + 1)).sum()) < least_error:
            best, least_error = contest.lead, error
        if not error:
            break
        steps *= np.where(signs * missing < 0, 0.5, np.where(signs * missing > 0, 1.15, 1))
        signs = np.sign(missing)
        handicaps[:] = (handicaps + steps * signs).clip(-_MOST_SHIFT, _MOST_SHIFT)
    return best
