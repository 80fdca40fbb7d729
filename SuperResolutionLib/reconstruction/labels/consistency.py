"""Holding finer labels to what was drawn."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ...volume.grid import ANISOTROPY
from .drawing import REACH, Drawing
from .shapes import Contest


def near_a_boundary(drawing: Drawing) -> np.ndarray:
    """The drawn voxels that have another label in the next slice, or within reach in their own."""
    spacing = drawing.grid.spacing
    reach = np.where(spacing > spacing.max() / ANISOTROPY, 1, np.ceil(REACH * spacing.max() / spacing)).astype(int)
    size = 2 * reach + 1
    return ndimage.maximum_filter(drawing.ranks, size) != ndimage.minimum_filter(drawing.ranks, size)


def needed_for_half(contest: Contest, at_risk: np.ndarray, owners: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The fewest voxels that leave each drawn voxel half of its parts, were it to lose all others that are at risk.

    `owners` number the drawn voxel that each voxel of the contest is a part of, and `drawn` is the rank there.
    """
    lost, excess = _beyond_half(np.flatnonzero(at_risk | (contest.winners != drawn)), contest, owners, drawn)
    return lost[_places_among_equals(owners[lost]) < excess[owners[lost]]]


def consistent_winners(contest: Contest, as_drawn: np.ndarray, is_open: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Ranks on the target: the winners, but every drawn voxel has its label in at least half of its parts.

    `as_drawn` has the rank of the drawn voxel that each voxel is a part of. The contest is for those that are open, and
    `owners` number their drawn voxels. A label grows back from where it remains, so that no holes are punched.
    """
    ranks, voxels, drawn = as_drawn.copy(), np.flatnonzero(is_open), as_drawn[is_open]
    ranks[is_open] = winners = contest.winners
    lost = np.flatnonzero(winners != drawn)
    lost, excess = _beyond_half(lost, contest, owners, drawn)
    while len(lost):
        touches = _touches(ranks, voxels[lost], drawn[lost])
        candidates = np.flatnonzero(touches) if touches.any() else np.arange(len(lost))
        # Each drawn voxel gets back one part a round, or a tenth of what it lacks: those that it lost by least.
        cells = owners[lost[candidates]]
        restored = candidates[_places_among_equals(cells) < excess[cells] / 10]
        ranks.flat[voxels[lost[restored]]] = drawn[lost[restored]]
        np.subtract.at(excess, owners[lost[restored]], 1)
        lost = np.delete(lost, restored)
        lost = lost[excess[owners[lost]] > 0]
    return ranks


def _beyond_half(
    lost: np.ndarray, contest: Contest, owners: np.ndarray, drawn: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Among the `lost` parts, those of drawn voxels that lose more than half; and how many more each drawn voxel loses.

    They are in the order of their drawn voxels, and within one, of how narrowly they were lost.
    """
    parts = np.bincount(owners)
    # One part alone is no sample of a drawn voxel: the target is not finer there.
    excess = np.where(parts > 1, np.bincount(owners[lost], minlength=len(parts)) - parts // 2, 0)
    lost = lost[excess[owners[lost]] > 0]
    return lost[np.lexsort((contest[lost].shortfall(drawn[lost]), owners[lost]))], excess


def _places_among_equals(rising: np.ndarray) -> np.ndarray:
    return np.arange(len(rising)) - np.searchsorted(rising, rising)


def _touches(ranks: np.ndarray, voxels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Whether each voxel shares a face with one of the wanted rank."""
    indices, steps = np.array(np.unravel_index(voxels, ranks.shape)), np.vstack([np.eye(3), -np.eye(3)]).astype(int)
    beside = (np.ravel_multi_index(tuple(indices + step[:, None]), ranks.shape, mode="clip") for step in steps)
    return np.logical_or.reduce([ranks.flat[each] == wanted for each in beside])


def undrawn_pieces(ranks: np.ndarray, as_drawn: np.ndarray) -> np.ndarray:
    """The connected pieces of each label that hold no voxel that was drawn so."""
    found = np.zeros(ranks.shape, bool)
    for rank, box in enumerate(ndimage.find_objects(ranks + 1)):
        if box is None:
            continue
        inside = ranks[box] == rank
        pieces, count = ndimage.label(inside, np.ones((3, 3, 3)))
        is_undrawn = np.arange(count + 1) > 0
        is_undrawn[pieces[inside & (as_drawn[box] == rank)]] = False
        if is_undrawn.any():
            found[box] |= is_undrawn[pieces]
    return found
