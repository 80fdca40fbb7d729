"""What the sharp image says about the label of a voxel.

Around each node of a coarse lattice, the intensities of the drawn voxels just inside a label's boundary are compared
with those just outside it: two histograms, as in a bilateral grid. Where they differ by more than chance, the boundary
was drawn along an edge, and their likelihood ratio tells on which side of it a sharp voxel lies. Elsewhere it is 1.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ...runtime.cores import in_threads
from ...runtime.progress import Progress
from ...volume.grid import as_shape, widened
from .drawing import REACH, Drawing
from .shapes import Contest

_NODE_STEP = 2.0
"""In slice spacings. The histograms are blurred by one step, so they pool a few centimetres of boundary."""
_BINS, _BIN_BLUR = 32, 1.0
_RIM = 0.4
"""In slice spacings: voxels this far apart across a boundary are compared too, since few are drawn to the pixel."""
_NO_EDGE, _CLEAR_EDGE = 0.2, 0.45
"""Total variation distances between the two histograms, beyond what chance gives."""
_CHANCE = 1.7
"""The distance that chance gives, times the square root of the number of pairs."""
_DEPTH_PER_LOG_RATIO = 0.25
"""In slice spacings: the depth within a label's shape that weighs as much as a likelihood ratio of e."""
_CHUNK = 2**17


def follow_edges(
    contest: Contest, drawing: Drawing, owners: np.ndarray, sharp: np.ndarray, pixel: float, progress: Progress
) -> None:
    """Add the image's evidence to the leads. The contest's voxels lie in the drawn voxels `owners` and hold `sharp`.

    `pixel` is the sharp image's finest spacing, in mm.
    """
    ranks, spacing = drawing.ranks, drawing.grid.spacing
    with np.errstate(invalid="ignore", over="ignore"):  # NaN where the sharp image does not reach
        means = np.bincount(owners, sharp, ranks.size) / np.bincount(owners, minlength=ranks.size)
        thick = means.astype(np.float32).reshape(ranks.shape)
    bounds = ndimage.find_objects(ranks + 1)
    leading, trailing = (_by_rank(each, len(drawing.values)) for each in (contest.first, contest.second))

    def evidence_for(rank: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Voxels of the contest, and what to add to their leads."""
        box = widened(bounds[rank], REACH * spacing.max() / spacing, as_shape(ranks.shape))
        inside, found = ranks[box] == rank, list[tuple[np.ndarray, np.ndarray]]()
        if not (edge := _Edge.fit(inside, thick[box], spacing, pixel)):
            return found
        weights = edge.heeded(inside, thick[box], spacing) * np.float32(_DEPTH_PER_LOG_RATIO * spacing.max())
        corner = np.array([[side.start] for side in box])
        for sign, voxels, rivals in ((1, leading[rank], contest.second), (-1, trailing[rank], contest.first)):
            for start in range(0, len(voxels), _CHUNK):
                part = voxels[start : start + _CHUNK]
                places = np.array(np.unravel_index(owners[part], ranks.shape)) - corner
                weight = weights.take(np.ravel_multi_index(tuple(places), inside.shape, mode="clip"))
                counts = (weight > 0) & np.isfinite(sharp[part])
                part, evidence = part[counts], weight[counts] * edge.log_ratio(places[:, counts], sharp[part[counts]])
                # The background has no evidence of its own: what speaks for its rival speaks against it.
                found.append((part, sign * evidence * np.where(drawing.values[rivals[part]] == 0, 2, 1)))
        return found

    progress(0.0, "Carrying labels")
    for done, found in enumerate(in_threads(evidence_for, np.flatnonzero(drawing.values).tolist()), 1):
        for part, evidence in found:
            contest.lead[part] += evidence
        progress(done / len(drawing.values), "Carrying labels")


class _Edge:
    """For one label, the log-likelihood ratio of inside to outside, by place and intensity."""

    def __init__(self, table: np.ndarray, step: np.ndarray, levels: np.ndarray) -> None:
        self._table, self._step, self._levels = table, step[:, None], levels

    @classmethod
    def fit(cls, inside: np.ndarray, thick: np.ndarray, spacing: np.ndarray, pixel: float) -> _Edge | None:
        """None if no part of the boundary lies on an edge."""
        *sides, weights = (np.concatenate(each) for each in zip(*_pairs(inside, thick, spacing, pixel), strict=True))
        if not len(weights):
            return None
        # Levels that are half even and half quantiles resolve a faint edge beside a strong one.
        levels = np.quantile(thick.flat[np.concatenate(sides)].astype(float), np.linspace(0.002, 0.998, _BINS))
        if levels[0] == levels[-1]:
            return None
        levels = (levels + np.linspace(levels[0], levels[-1], _BINS)) / 2
        step = _NODE_STEP * spacing.max() / spacing
        shape = np.rint(np.subtract(inside.shape, 1) / step).astype(int) + 1
        counts = []
        for side in sides:
            nodes = np.rint(np.array(np.unravel_index(side, inside.shape)) / step[:, None]).astype(int)
            bins = np.interp(thick.flat[side], levels, np.arange(_BINS))
            counts.append(_histograms(nodes, shape, bins, weights))
        pairs = counts[0].sum(axis=-1, keepdims=True) + 1e-9
        inner, outer = (ndimage.gaussian_filter1d(each / pairs, _BIN_BLUR, mode="nearest") for each in counts)
        distance = np.abs(inner - outer).sum(axis=-1, keepdims=True) / 2 - _CHANCE / np.sqrt(pairs)
        if not (belief := ((distance - _NO_EDGE) / (_CLEAR_EDGE - _NO_EDGE)).clip(0, 1)).any():
            return None
        # Wide tails give an intensity that no thick voxel had to the side whose intensities are nearer.
        inner, outer = (
            each + 0.1 * ndimage.gaussian_filter1d(each, _BINS / 5, mode="nearest") + 0.02 / _BINS
            for each in (inner, outer)
        )
        return cls(belief * np.log(inner / outer), step, levels)

    def log_ratio(self, places: np.ndarray, intensities: np.ndarray) -> np.ndarray:
        """`places` are [3, n] indices of the fitted box."""
        bins = np.interp(intensities, self._levels, np.arange(_BINS))
        return ndimage.map_coordinates(self._table, [*places / self._step, bins], order=1, mode="nearest")

    def heeded(self, inside: np.ndarray, thick: np.ndarray, spacing: np.ndarray) -> np.ndarray:
        """From 0 to 1 for each drawn voxel. Whoever left out a patch that looks like the label meant to."""
        # Most of a box lies between nodes that have no evidence, and is spared the interpolation.
        speaks = ndimage.maximum_filter(self._table.any(axis=-1), 2, origin=-1)
        below = ((np.arange(size) / step).astype(int) for size, step in zip(inside.shape, self._step, strict=True))
        is_near = speaks[np.ix_(*below)]
        is_known, contradicted = is_near & np.isfinite(thick), np.zeros(inside.shape, np.float32)
        log_ratio = self.log_ratio(np.array(np.nonzero(is_known)), thick[is_known])
        contradicted[is_known] = np.where(inside[is_known], -log_ratio, log_ratio).clip(0, 2)
        patches = ndimage.gaussian_filter(contradicted, _RIM * spacing.max() / spacing, truncate=2)
        return is_near * (1 - ndimage.maximum_filter(patches, 3)).clip(0)  # a patch has a fringe of partial volumes


def _pairs(
    inside: np.ndarray, thick: np.ndarray, spacing: np.ndarray, pixel: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Flat indices of voxels inside, of those that face them across the boundary, and each pair's weight."""
    is_known, finest = np.isfinite(thick), max(float(spacing.min()), pixel)
    # Neighbouring pairs in a slice of very small pixels are not independent.
    share = min(2 * finest / (_RIM * spacing.max()), 1)
    for axis in range(3):
        flat_step = int(np.prod(inside.shape[axis + 1 :]))
        for distance in {max(round(mm / spacing[axis]), 1) for mm in (pixel, _RIM * spacing.max())}:
            low, high = ((slice(None),) * axis + (side,) for side in (slice(-distance), slice(distance, None)))
            crosses = np.zeros(inside.shape, bool)
            crosses[low] = (inside[low] != inside[high]) & is_known[low] & is_known[high]
            lower = np.flatnonzero(crosses)
            to_inner = distance * flat_step * ~inside.flat[lower]
            weight = share * min(finest / spacing[axis], 1)
            yield lower + to_inner, lower + distance * flat_step - to_inner, np.full(len(lower), weight)


def _histograms(nodes: np.ndarray, shape: np.ndarray, bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[*shape, bin]: the weights at each node, in full, and at those around it, less with their distance."""
    lower, size = np.minimum(bins.astype(int), _BINS - 2), int(shape.prod()) * _BINS
    index, upper_share = np.ravel_multi_index(tuple(nodes), tuple(shape)) * _BINS + lower, bins - lower
    counts = np.bincount(index, weights * (1 - upper_share), size) + np.bincount(index + 1, weights * upper_share, size)
    blurred = ndimage.gaussian_filter(counts.reshape(*shape, _BINS).astype(np.float32), (1, 1, 1, 0), mode="constant")
    return blurred * np.float32((2 * np.pi) ** 1.5)


def _by_rank(ranks: np.ndarray, count: int) -> list[np.ndarray]:
    """For each rank, where it stands in `ranks`."""
    return np.split(np.argsort(ranks, kind="stable"), np.cumsum(np.bincount(ranks, minlength=count))[:-1])
