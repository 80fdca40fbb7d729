"""A pose and a gain for every slice, and a smooth deformation of every further series, from where slices cross.

Robust Gauss-Newton steps bring the series to agree along those lines, from coarse to fine.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import torch
from scipy import sparse
from scipy.spatial.transform import Rotation
from torch import Tensor

from ...physics.displacement import Displacement
from ...physics.operator import as_tensor
from ...physics.scan import Scan
from ...volume.grid import Grid, as_box, whole_box
from ..crossings import partners
from ..least_squares import LeastSquares, Prior
from ..region import Region, is_within
from .lines import Comparison, CrossedSlices, Lines
from .prior import SlicePrior

_POINTS = 12_000
"""For each series."""
_LEAST_POINTS = 300
_HELD_BACK = 6
"""One point in this many only judges the fit."""
_WORTHWHILE, _WORTHWHILE_LOOSE = 0.95, 0.7
"""As a share of the mismatch at the held-back points, below which a fit is kept.

With only two directions, slices can slide against each other in ways that lower it and distort the anatomy, so there
poses must earn much more.
"""
_LEAST_MOTION = 0.1
"""In slice spacings. Smaller poses or fields only fit the aliasing of a still patient, and they slow the solver."""
_POSE_SCHEDULE = ((1.0, 5, 3), (0.5, 4, 2), (0.25, 3, 1), (0.0, 3, 1))
_FIELD_SCHEDULE = ((0.3, 3, 2), (0.0, 4, 1))
"""Further blur within the slices, as a standard deviation in slice spacings; the steps taken with it; and the stride
through the points, of which blurred slices need fewer."""
_PIXELS_PER_SPACING = 4.5
"""Finer pixels than this add nothing to slices that are blurred by each other's profiles."""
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
_FIXED = 1e-5
"""The standard deviation of what may not vary."""
_MODEL_ERROR = 0.01
"""As a share of the intensity range: what interpolation and aliasing leave at the edges of a still patient.

Taking cleaner scans as more exact than this would turn the slices of anything round, to fit those errors.
"""
_OUTLIER = 2.0
_UNSOUND_TIMES = 3.0
_LONGEST_STEP = 0.5


@dataclass(frozen=True, eq=False)
class Motion:
    displacements: list[Displacement]
    gains: np.ndarray
    """The logarithm of each slice's, through all series."""

    @property
    def has_poses(self) -> bool:
        return any(each.poses.any() for each in self.displacements)

    @property
    def has_fields(self) -> bool:
        return any(each.field.any() for each in self.displacements)


def find_motion(
    scans: Sequence[Scan],
    priors: Sequence[SlicePrior],
    region: Region,
    device: torch.device,
    tick: Callable[[], object],
) -> list[tuple[Displacement | None, np.ndarray]] | None:
    """For scans that are rigidly aligned and on one intensity scale: each one's displacement, and the logarithms of its
    slices' gains. None if nothing better is found. Displacements that the scans already have are refined."""
    drawn = _drawn_points(scans, region)
    if not drawn:
        return None
    fit = _Fit(scans, priors, drawn, region, device, tick)
    best = fit.start
    if best.has_poses or best.has_fields:
        best = fit.with_poses(best, finest=True) if best.has_poses else best
        best = fit.with_fields(best, finest=True) if best.has_fields else best
    else:
        # The deformation comes first and keeps the first series as it is, so moving slices must beat it to be believed.
        best = fit.better(best, fit.with_fields(best), _WORTHWHILE)
        if any(prior.pose for prior in priors):
            worthwhile = _WORTHWHILE if _has_three_directions(scans) else _WORTHWHILE_LOOSE
            best = fit.better(best, fit.with_poses(fit.start), worthwhile)
        if best.has_poses:
            best = fit.better(best, fit.with_fields(best), _WORTHWHILE)
    if best is fit.start:
        return None
    gains = np.split(best.gains, fit.firsts[1:-1])
    return [(each if each.reach else None, own) for each, own in zip(best.displacements, gains, strict=True)]


def _has_three_directions(scans: Sequence[Scan]) -> bool:
    return any(all(a.crosses(b) for a, b in combinations(three, 2)) for three in combinations(scans, 3))


def _drawn_points(scans: Sequence[Scan], region: Region) -> dict[tuple[int, int], np.ndarray]:
    """For each pair of series that cross: points, in LPS, that both cover."""
    pairs, drawn = [(a, b) for a, b in partners(scans) if scans[a].crosses(scans[b])], {}
    count = _POINTS * max(len(scans), 3) // max(len(pairs), 1)
    pool = region.draw(min(len(pairs), 3) * count)
    for number, pair in enumerate(pairs):
        points = pool[number % 3 :: min(len(pairs), 3)]
        for n in pair:
            points = points[is_within(scans[n].grid, scans[n].grid.to_index(points))]
            points = points[region.marked_in(n, scans[n].motion, points)]
        if len(points) >= _LEAST_POINTS:
            drawn[pair] = points
    return drawn


class _Fit:
    def __init__(
        self,
        scans: Sequence[Scan],
        priors: Sequence[SlicePrior],
        drawn: dict[tuple[int, int], np.ndarray],
        region: Region,
        device: torch.device,
        tick: Callable[[], object],
    ) -> None:
        self._priors, self._region, self._device, self._tick = priors, region, device, tick
        self._spacing = max(scan.slice_spacing for scan in scans)
        self._crossed = CrossedSlices(list(map(_with_fewer_pixels, scans)), list(drawn), device)
        self.firsts = self._crossed.firsts

        extent = region.grid.spacing * region.grid.shape
        pitch = max(float(extent.prod()) ** (1 / 3) / _NODES_ACROSS, _LEAST_NODE_SLICES * self._spacing)
        nodes = region.grid.with_spacing(np.minimum(pitch, extent))
        self._nodes = nodes.cropped(as_box((-1, -1, -1), np.add(nodes.shape, 1)))
        displacements = [scan.displacement or _still(scan, region, self._nodes) for scan in scans]
        self.start = Motion(displacements, np.zeros(self.firsts[-1]))

        numbers = np.arange(max(map(len, drawn.values())))
        self._points = np.array([points[numbers % len(points)] for points in drawn.values()])
        self._drawn = np.array([numbers < len(points) for points in drawn.values()])
        self._fitted = np.flatnonzero(numbers % _HELD_BACK)
        self._held_back = self._lines(numbers[::_HELD_BACK])

    def better(self, best: Motion, found: Motion, worthwhile: float) -> Motion:
        """`found`, if it is large enough to matter and its mismatch is below that share of the best's."""
        if found.has_fields:
            size = max(each.deformation_mm for each in found.displacements)
        else:
            motions = (each.slice_motion for each in found.displacements)
            size = max(np.hypot(np.radians(degrees) * self._region.radius, shift) for degrees, shift in motions)
        is_large = size >= _LEAST_MOTION * self._spacing
        return found if is_large and self._mismatch(found) < worthwhile * self._mismatch(best) else best

    def with_poses(self, motion: Motion, finest: bool = False) -> Motion:
        lever = np.repeat([self._region.radius, 1.0], 3)  # turns a pose into six lengths
        for blur, steps, stride in _POSE_SCHEDULE[-finest:]:
            lines = self._lines(self._fitted[::stride])
            columns = lines.slices.reshape(2, -1).T
            mixtures = _mixtures(columns, np.broadcast_to([-1.0, 1.0], columns.shape), self.firsts[-1])
            problem = LeastSquares(mixtures, self._pose_prior(), self._device)
            for _ in range(steps):
                found = self._compare(lines, motion, blur)
                turning = torch.linalg.cross(found.points / self._region.radius, found.slope, dim=0)
                slopes = torch.cat([turning, found.slope, found.level[None]])
                poses = np.concatenate([each.poses for each in motion.displacements]) * lever
                roots = self._roots(lines, found, stride, _MODEL_ERROR)
                new = self._stepped(problem, np.column_stack([poses, motion.gains]), found, slopes, roots)
                parts = zip(motion.displacements, np.split(new[:, :6] / lever, self.firsts[1:-1]), strict=True)
                motion = Motion([replace(each, poses=own) for each, own in parts], new[:, 6])
        # The first series defines the result's place and its units.
        gains = (motion.gains - np.median(motion.gains[: self.firsts[1]])) * (self._pose_spreads()[:, 6] > _FIXED)
        return Motion(_centred(motion.displacements), gains)

    def with_fields(self, motion: Motion, finest: bool = False) -> Motion:
        count, sides = self._nodes.voxel_count, self._crossed.sides
        for blur, steps, stride in _FIELD_SCHEDULE[-finest:]:
            lines = self._lines(self._fitted[::stride])
            for step in range(steps):
                found = self._compare(lines, motion, blur)
                if not step:
                    nodes, shares = _corners(
                        self._nodes, found.points.movedim(0, -1).cpu().numpy() + self._region.centre
                    )
                    signs = np.array([[-1], [1]]) * (sides > 0)  # the first series is never deformed
                    columns = np.concatenate(nodes + count * sides[..., None, None], -1).reshape(-1, 16)
                    entries = np.concatenate(shares * signs[..., None, None], -1).reshape(-1, 16)
                    mixtures = _mixtures(columns, entries, count * len(self._priors))
                    problem = LeastSquares(mixtures, self._field_prior(), self._device)
                fields = np.array([each.field for each in motion.displacements])
                roots = self._roots(lines, found, stride, 0.0)
                new = self._stepped(problem, fields.reshape(-1, 3), found, found.slope, roots).reshape(fields.shape)
                parts = zip(motion.displacements, new, strict=True)
                motion = Motion([replace(each, field=own) for each, own in parts], motion.gains)
        return motion

    def _lines(self, chosen: np.ndarray) -> Lines:
        return Lines(self._crossed, self._points[:, chosen], self._drawn[:, chosen], self._region.centre)

    def _compare(self, lines: Lines, motion: Motion, blur: float) -> Comparison:
        self._tick()
        return lines.compare(motion.displacements, motion.gains, blur * self._spacing)

    def _mismatch(self, motion: Motion) -> float:
        """The mean absolute difference at the held-back points. Gains are left out, so that only motion can earn."""
        found = self._held_back.compare(motion.displacements, self.start.gains, 0.0)
        return float((found.difference.abs() * found.usable).sum() / found.usable.sum().clamp(min=1))

    def _stepped(
        self, problem: LeastSquares, unknowns: np.ndarray, found: Comparison, slopes: Tensor, roots: Tensor
    ) -> np.ndarray:
        rows = (slopes * roots).flatten(1).T.contiguous()
        change = problem.step(as_tensor(unknowns, self._device), (found.difference * roots).view(-1), rows)
        return unknowns + change.cpu().numpy().clip(-_LONGEST_STEP * self._spacing, _LONGEST_STEP * self._spacing)

    def _roots(self, lines: Lines, found: Comparison, stride: int, least_error: float) -> Tensor:
        """[pair, point]: the square roots of the weights, over the typical error."""
        weights = found.usable * self._soundness(lines, found)[lines.on_device].prod(0)
        sizes = found.difference.abs().where(weights > 0.5, torch.nan)[:, :: max(weights.shape[1] // 2000, 1)]
        # The quantile is high since half a head scan is empty air.
        scale = (sizes.nanquantile(0.85, 1, keepdim=True).nan_to_num_(1.0) / 1.44 + 1e-4).clamp_(min=least_error)
        weights *= stride * _INDEPENDENT_SHARE / (1 + (found.difference / (_OUTLIER * scale)).square_())
        return weights.sqrt_().div_(scale)

    def _soundness(self, lines: Lines, found: Comparison) -> Tensor:
        """For each slice, near 0 if it is much darker or brighter than all that cross it, which no pose would mend."""
        seen = found.usable.to(found.difference.dtype)
        difference = found.difference * seen
        terms = torch.stack([difference, -difference, seen, seen]).view(2, -1)
        sums, counts = terms.new_zeros(2, self.firsts[-1]).index_add_(1, lines.on_device.view(-1), terms)
        biases = (sums / (counts + 10)).abs_()
        return 1 / (1 + (biases / (_UNSOUND_TIMES * (biases.quantile(0.75) + 0.005))) ** 8)

    def _pose_spreads(self) -> np.ndarray:
        """[slice, 7]: standard deviations of the six lengths of a pose, and of the logarithm of a gain."""
        spreads = [[prior.pose * self._spacing] * 6 + [prior.flicker] for prior in self._priors]
        return np.repeat(np.maximum(spreads, _FIXED), np.diff(self.firsts), axis=0)

    def _pose_prior(self) -> Prior:
        differences = sparse.block_diag([_differences(count, 2) for count in np.diff(self.firsts)])
        return Prior(
            self._pose_spreads() ** -2, differences, np.append(np.full(6, _POSE_DRIFT * self._spacing) ** -2, 0)
        )

    def _field_prior(self) -> Prior:
        along = []
        for axis in range(3):
            k, j, i = (_differences(n, 1) if a == axis else sparse.eye(n) for a, n in enumerate(self._nodes.shape))
            along.append(sparse.kron(k, sparse.kron(j, i)))
        differences = sparse.block_diag([sparse.vstack(along)] * len(self._priors))
        sizes = np.full((differences.shape[1], 3), _FIELD_SPREAD * self._spacing) ** -2
        return Prior(sizes, differences, np.full(3, _FIELD_DRIFT * self._spacing) ** -2)


def _with_fewer_pixels(scan: Scan) -> Scan:
    fewer = scan.no_finer_than(scan.grid.with_spacing(scan.grid.spacing.clip(scan.slice_spacing / _PIXELS_PER_SPACING)))
    return fewer.cropped(whole_box(fewer.grid.shape))


def _still(scan: Scan, region: Region, nodes: Grid) -> Displacement:
    to_slice, count = np.linalg.inv(scan.grid.index_to_lps)[scan.slice_axis], scan.grid.shape[scan.slice_axis]
    radius = float(np.linalg.norm(scan.grid.corners_lps() - region.centre, axis=1).max())
    return Displacement(to_slice, region.centre, np.zeros((count, 6)), nodes, np.zeros((*nodes.shape, 3)), radius)


def _mixtures(columns: np.ndarray, entries: np.ndarray, width: int) -> sparse.csr_matrix:
    """From [row, n] of each."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    matrix = sparse.csr_matrix((entries.astype(np.float32).ravel(), columns.ravel(), starts), (len(columns), width))
    matrix.eliminate_zeros()
    return matrix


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
    """[..., 8] each: the flat indices of the nodes around each point, and their shares in linear interpolation."""
    indices = nodes.to_index(points).clip(0, np.subtract(nodes.shape, 1 + 1e-6))
    lower, corners = indices.astype(int), np.array(list(product((0, 1), repeat=3)))
    shares = np.where(corners, (indices - lower)[..., None, :], 1 - (indices - lower)[..., None, :]).prod(axis=-1)
    return np.ravel_multi_index(tuple(np.moveaxis(lower[..., None, :] + corners, -1, 0)), nodes.shape), shares
