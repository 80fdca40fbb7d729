"""A pose for every slice, and a smooth deformation of every further series, from where slices cross.

Each series is blurred once, within its slices, by the profile of the series that crosses it. The two must then be equal
along every line where two slices meet, which robust Gauss-Newton steps bring about, from coarse to fine.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.transform import Rotation

from ..physics.displacement import Displacement
from ..physics.scan import Scan
from ..volume.grid import Grid, as_box
from .crossings import are_crossing, blurred_across, on_slices
from .outliers import robust_weights
from .region import Region, is_within
from .slices.prior import SlicePrior

_POINTS = 36_000
"""Shared among the pairs of series."""
_HELD_BACK = 6
"""One point in this many only judges the fit."""
_WORTHWHILE, _WORTHWHILE_LOOSE = 0.95, 0.7
"""Of the mismatch at the held-back points, below which a fit is kept. With only two directions, slices can slide
against each other in ways that lower it and distort the anatomy, so there poses must earn much more."""
_LEAST_MOTION = 0.1
"""In slice spacings. Smaller poses or fields only fit the aliasing of a still patient, and they slow the solver."""
_POSE_SCHEDULE = ((1.0, 5), (0.5, 4), (0.25, 3), (0.0, 3))
_FIELD_SCHEDULE = ((0.3, 3), (0.0, 4))
"""Further blur within the slices, as a standard deviation in slice spacings, and the steps taken with it."""
_NODES_ACROSS = 9
_LEAST_NODE_SLICES = 2.5
_INDEPENDENT_SHARE = 0.15
"""Neighbouring points share their errors, so they count as this many independent ones."""
# Standard deviations, in slice spacings.
_POSE_DRIFT = 0.3
"""From a slice to the next but one, which is taken next if they are interleaved."""
_FIELD_SPREAD = 1.0
_FIELD_DRIFT = 0.3
"""From a node to the next."""
_MODEL_ERROR = 0.01
"""Of the intensity range: what interpolation and aliasing leave at the edges of a still patient. Taking cleaner scans
as more exact than this would turn the slices of anything round, to fit those errors."""
_OUTLIER = 2.0
_UNSOUND_TIMES = 3.0
_LONGEST_STEP = 0.5


def find_displacements(
    scans: Sequence[Scan], priors: Sequence[SlicePrior], region: Region, tick: Callable[[], object]
) -> list[Displacement | None]:
    """For scans that are rigidly aligned and on one intensity scale. None where nothing better is found."""
    fit = _Fit(scans, priors, region, tick)
    if not fit.pairs:
        return [None] * len(scans)
    best = still = [_still(scan, region, fit.nodes) for scan in scans]
    if any(scan.displacement for scan in scans):
        return _refined(fit, [scan.displacement or each for scan, each in zip(scans, still, strict=True)])
    least = fit.mismatch(still)
    # The deformation comes first and keeps the first series as it is, so moving slices must beat it to be believed.
    for kind, start in (("field", still), ("poses", still), ("field", None)):
        if start is None and not any(each.poses.any() for each in best):
            break
        if kind == "poses" and not any(prior.pose for prior in priors):
            break
        found = fit.improved(start or best, kind)
        if max(_size(each, kind, region) for each in found) < _LEAST_MOTION * max(s.slice_spacing for s in scans):
            continue
        is_loose = kind == "poses" and not fit.has_three_directions
        if (mismatch := fit.mismatch(found)) < (_WORTHWHILE_LOOSE if is_loose else _WORTHWHILE) * least:
            best, least = found, mismatch
    return [each if each.reach else None for each in best]


def _size(moved: Displacement, kind: str, region: Region) -> float:
    """About how far the poses or the field take a typical point, in mm."""
    degrees, shift = moved.slice_motion
    return moved.deformation_mm if kind == "field" else float(np.hypot(np.radians(degrees) * region.radius, shift))


def _refined(fit: _Fit, moved: list[Displacement]) -> list[Displacement | None]:
    if any(each.poses.any() for each in moved):
        moved = fit.improved(moved, "poses", finest=True)
    if any(each.field.any() for each in moved):
        moved = fit.improved(moved, "field", finest=True)
    return [each if each.reach else None for each in moved]


def _still(scan: Scan, region: Region, nodes: Grid) -> Displacement:
    to_slice, count = np.linalg.inv(scan.grid.index_to_lps)[scan.slice_axis], scan.grid.shape[scan.slice_axis]
    radius = float(np.linalg.norm(scan.grid.corners_lps() - region.centre, axis=1).max())
    return Displacement(to_slice, region.centre, np.zeros((count, 6)), nodes, np.zeros((*nodes.shape, 3)), radius)


@dataclass(eq=False)
class _Pair:
    numbers: tuple[int, int]
    points: np.ndarray
    slices: list[np.ndarray]
    blurred: list[np.ndarray]
    """Each series' voxels, through the other's profile."""

    @property
    def fitted(self) -> np.ndarray:
        return np.flatnonzero(np.arange(len(self.points)) % _HELD_BACK)


class _Fit:
    def __init__(
        self, scans: Sequence[Scan], priors: Sequence[SlicePrior], region: Region, tick: Callable[[], object]
    ) -> None:
        self._spreads = [max(prior.pose, 1e-6) for prior in priors]
        self._scans, self._region, self._tick = scans, region, tick
        self._spacing = max(scan.slice_spacing for scan in scans)
        extent = region.grid.spacing * region.grid.shape
        pitch = max(float(extent.prod()) ** (1 / 3) / _NODES_ACROSS, _LEAST_NODE_SLICES * self._spacing)
        nodes = region.grid.with_spacing(np.minimum(pitch, extent))
        self.nodes = nodes.cropped(as_box((-1, -1, -1), np.add(nodes.shape, 1)))
        numbers = [pair for pair in combinations(range(len(scans)), 2) if are_crossing(*(scans[n] for n in pair))]
        self.pairs = []
        for pair in numbers:
            both, points = [scans[n] for n in pair], region.draw(_POINTS // len(numbers))
            for number, scan in zip(pair, both, strict=True):
                points = points[is_within(scan.grid, scan.grid.to_index(points))]
                points = points[region.marked_in(number, scan.motion, points)]
            if len(points) >= 50 * _HELD_BACK:
                blurred = [blurred_across(scan, other) for scan, other in (both, both[::-1])]
                self.pairs.append(_Pair(pair, points, [scan.slice_at(points) for scan in both], blurred))

    @property
    def has_three_directions(self) -> bool:
        crossing = {pair.numbers for pair in self.pairs}
        return any({*combinations(three, 2)} <= crossing for three in combinations(range(len(self._scans)), 3))

    def mismatch(self, moved: Sequence[Displacement]) -> float:
        """The mean absolute difference at the held-back points."""
        compared = [self._compare(pair, pair.blurred, moved, slice(0, None, _HELD_BACK)) for pair in self.pairs]
        return float(np.abs(np.concatenate([difference[usable] for _, difference, _, usable in compared])).mean())

    def improved(self, moved: Sequence[Displacement], kind: str, finest: bool = False) -> list[Displacement]:
        moved, poses = list(moved), kind == "poses"
        prior = sparse.block_diag(
            [self._prior(each, poses, spread) for each, spread in zip(moved, self._spreads, strict=True)], format="csr"
        )
        for blur, steps in (_POSE_SCHEDULE if poses else _FIELD_SCHEDULE)[-finest:]:
            images = [
                [
                    self._smoothed(image, self._scans[n], blur)
                    for image, n in zip(pair.blurred, pair.numbers, strict=True)
                ]
                for pair in self.pairs
            ]
            for _ in range(steps):
                self._tick()
                moved = self._step(moved, images, prior, poses)
        return _centred(moved) if poses else moved

    def _smoothed(self, image: np.ndarray, scan: Scan, blur: float) -> np.ndarray:
        sigmas = np.where(np.arange(3) == scan.slice_axis, 0, blur * self._spacing / scan.grid.spacing)
        return ndimage.gaussian_filter(image, sigmas, truncate=2.5) if blur else image

    def _compare(
        self, pair: _Pair, images: Sequence[np.ndarray], moved: Sequence[Displacement], chosen: slice | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Where the slices now cross, the first's value less the second's, its slope in LPS, and where both exist."""
        scans = [replace(self._scans[n], displacement=moved[n]) for n in pair.numbers]
        slices = [each[chosen] for each in pair.slices]
        points = on_slices(pair.points[chosen], scans, slices)
        values, gradients, usable = [], [], np.ones(len(points), bool)
        for scan, image, numbers in zip(scans, images, slices, strict=True):
            indices = scan.to_index(points, numbers)
            usable &= is_within(scan.grid, indices)
            value, gradient = _bilinear(image, indices, scan.slice_axis, numbers)
            values.append(value)
            gradients.append(gradient @ np.linalg.inv(scan.grid.index_to_lps[:3, :3]))
        # Moving one series along its own normal moves the crossing within the other's slice, and so changes that value.
        a, b = (scan.normal for scan in scans)
        along = np.cross(a, b) / np.linalg.norm(np.cross(a, b))
        in_a, in_b = np.cross(along, a), np.cross(along, b)
        known = np.column_stack([gradients[0] @ in_a, gradients[1] @ in_b, (gradients[0] + gradients[1]) @ along / 2])
        return points, values[0] - values[1], known @ np.linalg.inv([in_a, in_b, along]).T, usable

    def _step(
        self, moved: list[Displacement], images: list[list[np.ndarray]], prior: sparse.csr_matrix, poses: bool
    ) -> list[Displacement]:
        unknowns = [self._unknowns(each, poses) for each in moved]
        firsts, blocks, targets = np.cumsum([0, *map(len, unknowns)]), [], []
        compared = [
            self._compare(pair, both, moved, pair.fitted) for pair, both in zip(self.pairs, images, strict=True)
        ]
        soundness = self._soundness([np.where(usable, difference, np.nan) for _, difference, _, usable in compared])
        for pair, (points, difference, slope, usable) in zip(self.pairs, compared, strict=True):
            fitted = pair.fitted
            usable = usable * np.prod(
                [soundness[n][s[fitted]] for n, s in zip(pair.numbers, pair.slices, strict=True)], 0
            )
            scale = robust_weights(difference[usable > 0.5])[1] if (usable > 0.5).any() else 1.0
            scale = max(scale, _MODEL_ERROR) if poses else scale
            root = np.sqrt(usable * _INDEPENDENT_SHARE / (1 + (difference / (_OUTLIER * scale)) ** 2)) / scale
            entries, columns = [], []
            for sign, n, slices in zip((-1, 1), pair.numbers, pair.slices, strict=True):
                if poses:
                    entries.append(sign * self._region.motion_slopes(points, slope))
                    columns.append(firsts[n] + 6 * slices[fitted, None] + np.arange(6))
                elif n:
                    nodes, shares = _corners(self.nodes, points)
                    entries.append(sign * (shares[..., None] * slope[:, None]).reshape(len(points), -1))
                    columns.append(firsts[n] + (3 * nodes[..., None] + np.arange(3)).reshape(len(points), -1))
            rows = np.hstack(entries) * root[:, None]
            starts = np.arange(len(rows) + 1) * rows.shape[1]
            blocks.append(
                sparse.csr_matrix((rows.ravel(), np.hstack(columns).ravel(), starts), (len(rows), firsts[-1]))
            )
            targets.append(difference * root)
        slopes, current = sparse.vstack(blocks, format="csr"), np.concatenate(unknowns)
        normal = LinearOperator(prior.shape, lambda v: slopes.T @ (slopes @ v) + prior @ v)
        diagonal = np.bincount(slopes.indices, slopes.data**2, len(current)) + prior.diagonal()
        change = cg(
            normal, -slopes.T @ np.concatenate(targets) - prior @ current, maxiter=40, M=sparse.diags(1 / diagonal)
        )[0]
        new = np.split(
            current + change.clip(-_LONGEST_STEP * self._spacing, _LONGEST_STEP * self._spacing), firsts[1:-1]
        )
        if poses:
            return [replace(each, poses=v.reshape(-1, 6) / self._lever) for each, v in zip(moved, new, strict=True)]
        return [replace(each, field=v.reshape(each.field.shape)) for each, v in zip(moved, new, strict=True)]

    def _soundness(self, differences: list[np.ndarray]) -> list[np.ndarray]:
        """For each slice, near 0 if it is darker or brighter than all that cross it, which no pose would mend."""
        biases = []
        for number, scan in enumerate(self._scans):
            sums, counts = np.zeros((2, scan.grid.shape[scan.slice_axis]))
            for pair, difference in zip(self.pairs, differences, strict=True):
                if number in pair.numbers:
                    side, seen = pair.numbers.index(number), np.isfinite(difference)
                    slices = pair.slices[side][pair.fitted][seen]
                    sums += np.bincount(slices, (1 - 2 * side) * difference[seen], len(sums))
                    counts += np.bincount(slices, minlength=len(sums))
            biases.append(sums / (counts + 10))
        usual = np.quantile(np.abs(np.concatenate(biases)), 0.75) + 0.005
        return [1 / (1 + (bias / (_UNSOUND_TIMES * usual)) ** 8) for bias in biases]

    @property
    def _lever(self) -> np.ndarray:
        """Turns a pose into six lengths."""
        return np.repeat([self._region.radius, 1.0], 3)

    def _unknowns(self, moved: Displacement, poses: bool) -> np.ndarray:
        return (moved.poses * self._lever if poses else moved.field).ravel()

    def _prior(self, moved: Displacement, poses: bool, spread: float) -> sparse.spmatrix:
        """The inverse covariance of one series' unknowns."""
        if poses:
            count = len(moved.poses)
            drift = _differences(count, 2) / _POSE_DRIFT
            return sparse.kron(sparse.eye(count) / spread**2 + drift.T @ drift, sparse.eye(6)) / self._spacing**2
        total = sparse.eye(self.nodes.voxel_count) / _FIELD_SPREAD**2
        for axis in range(3):
            k, j, i = (_differences(n, 1) if a == axis else sparse.eye(n) for a, n in enumerate(self.nodes.shape))
            drift = sparse.kron(k, sparse.kron(j, i)) / _FIELD_DRIFT
            total = total + drift.T @ drift
        return sparse.kron(total, sparse.eye(3)) / self._spacing**2


def _differences(count: int, stride: int) -> sparse.spmatrix:
    identity = sparse.eye(count, format="csr")
    return identity[stride:] - identity[: max(count - stride, 0)]


def _centred(moved: list[Displacement]) -> list[Displacement]:
    """The first series' mean pose defines the result's place."""
    mean = _mean_pose(moved[0].poses)
    back = Rotation.from_rotvec(mean[:3]).inv()
    poses = (
        np.hstack(
            [(back * Rotation.from_rotvec(each.poses[:, :3])).as_rotvec(), back.apply(each.poses[:, 3:] - mean[3:])]
        )
        for each in moved
    )
    return [replace(each, poses=new) for each, new in zip(moved, poses, strict=True)]


def _mean_pose(poses: np.ndarray) -> np.ndarray:
    """The outermost slices may have left what the others cover, so their poses count only as far as they are likely."""
    if len(poses) < 10:
        return poses.mean(axis=0)
    inner, poses = poses[1:-1], poses.copy()
    usual = 1.5 * np.median(np.abs(inner[4:] - 2 * inner[2:-2] + inner[:-4]), axis=0)
    for end, inward in ((0, 2), (-1, -2)):
        expected = poses[end + inward] + 0.7 * (poses[end + inward] - poses[end + 2 * inward])
        if (np.abs(poses[end] - expected) > 4 * usual).any():
            poses[end] = expected
    return poses.mean(axis=0)


def _corners(nodes: Grid, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[n, 8] each: the flat indices of the nodes around each point, and their shares in linear interpolation."""
    indices = nodes.to_index(points).clip(0, np.subtract(nodes.shape, 1 + 1e-6))
    lower, corners = indices.astype(int), np.array(list(product((0, 1), repeat=3)))
    shares = np.where(corners, (indices - lower)[:, None], 1 - (indices - lower)[:, None]).prod(axis=-1)
    return np.ravel_multi_index(tuple(np.moveaxis(lower[:, None] + corners, -1, 0)), nodes.shape), shares


def _bilinear(image: np.ndarray, indices: np.ndarray, axis: int, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values within the given slices, and [n, 3] their slopes along the array's axes."""
    planes, sides = np.moveaxis(image, axis, 0), [a for a in range(3) if a != axis]
    at = indices[:, sides].clip(0, np.subtract(planes.shape[1:], 1 + 1e-6))
    (row, column), (down, across) = at.astype(int).T, (at % 1).T
    a, b, c, d = (planes[slices, row + r, column + c] for r, c in product((0, 1), repeat=2))
    upper, lower, gradient = a + across * (b - a), c + across * (d - c), np.zeros_like(indices)
    gradient[:, sides[0]], gradient[:, sides[1]] = lower - upper, b - a + down * (d - c - b + a)
    return upper + down * (lower - upper), gradient
