"""Bring several scans into one frame and one intensity scale, and refuse those that cannot belong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch

from ..errors import SuperResolutionError
from ..physics.scan import Scan
from ..runtime.progress import Progress, part_of
from ..volume.grid import Grid, whole_box
from ..volume.header import Header
from .bias_field import BIAS_SPREAD, BiasField
from .contrast import is_one_protocol
from .crossings import Crossings, find_crossings, partners, spline_coefficients
from .erased import erased_parts
from .outliers import check_belonging, robust_weights, slice_weights, telling_slices
from .profiles import estimate_profiles, first_guesses
from .region import Region
from .slices.motion import find_motion
from .slices.prior import SlicePrior

_CROSSINGS = 9000
"""Shared among the pairs."""
_MOST_SHARES = 8
_LEAST_CROSSINGS = 30
_MOST_ROUNDS = 12
_SETTLED = 0.02
"""As a share of an output voxel."""
_STALLED = 0.95
"""As a share of the mismatch a round before."""
_STILL = 0.06
"""A motion below this share of an output voxel is taken as none, which spares the scan from being resampled."""
_CHANCE = 12.0
"""So is one whose chi-square, of six degrees of freedom, is below this: any turn fits a round thing about as well."""
_DRIFT = 2.0
"""A step with a smaller chi-square only drifts with the noise, and further rounds would add such steps up."""
_MOTION_SPREAD = 2.0
"""In output voxels, for one round."""
_STILL_MISMATCH = 0.008
"""As a share of the intensity range.

Scans that agree this well once rigidly aligned are not searched for further motion.
"""
_PROFILE_MISMATCH = 0.04
"""Beyond it, what is measured of a profile is mostly the mismatch, and the profile stays as it was assumed."""
_DISPLACING_ROUNDS = 2
_FADE_VOXELS = 6
_UNKNOWNS = 6 + len(BIAS_SPREAD)


@dataclass(frozen=True, eq=False)
class Alignment:
    scans: list[Scan]
    """In memory, with their motions, bias fields, profiles and weights."""
    slice_gains: list[np.ndarray]
    """The logarithms of what their slices were divided by."""
    notes: list[str]


def align(
    given: list[Scan],
    headers: Sequence[Header],
    priors: Sequence[SlicePrior],
    target: Grid,
    region: Region,
    device: torch.device | str,
    progress: Progress,
) -> Alignment:
    from .registration import register  # SimpleITK is needed for nothing else

    scans = [(even := scan.evened()).cropped(whole_box(even.grid.shape)) for scan in given]
    for index, motion in enumerate(register(scans, region, part_of(progress, 0, 0.3)), 1):
        scans[index] = scans[index].with_motion(motion)

    if erased := erased_parts(scans, region.grid):
        region = region.without(erased)
    comparison = _Comparison(scans, float(target.spacing.min()), region, torch.device(device))
    comparison.settle(part_of(progress, 0.3, 0.5))
    if max(comparison.mismatch()) > _STILL_MISMATCH and not any(scan.acquisition.uneven for scan in given):
        steps = count()
        comparison.displace(priors, lambda: progress(min(0.5 + next(steps) / 60, 1), "Correcting motion"))
    else:
        comparison.cross(part_of(progress, 1, 1))
    slice_weighting = slice_weights(comparison.scans, comparison.crossings, comparison.differences())
    for index, crossing in enumerate(comparison.crossings[: len(scans) - 1], 1):
        sides = zip(crossing.pair, crossing.runs, strict=True)
        sound = np.all([telling_slices(slice_weighting[n])[run.slices] for n, run in sides], axis=0)
        values = comparison.corrected(crossing)[0][:, sound.reshape(-1, 2).all(axis=1).repeat(2)]
        check_belonging(scans[index], scans[0], values, is_one_protocol(headers[0], headers[index]))

    aligned, notes = [], []
    for number, (scan, mismatch) in enumerate(zip(given, comparison.mismatch(), strict=True)):
        is_crossed = any(crossing.is_crossing and number in crossing.pair for crossing in comparison.crossings)
        even, scan = comparison.scans[number], replace(scan, mismatch=mismatch, is_crossed=is_crossed)
        if mismatch < _PROFILE_MISMATCH:
            scan = replace(scan, profile_source=even.profile_source, thickness_source=even.thickness_source)
            scan = scan.with_slice_profile(even.slice_profile)
        scan = replace(scan.with_motion(even.motion), displacement=even.displacement)
        nearest = even.acquisition.nearest(scan.slice_axis, scan.acquisition.positions(scan.slice_axis))
        weights = slice_weighting[number][nearest]
        scan = _without_gains(scan, comparison.slice_gains[number][nearest])
        scan = replace(scan, slices_down_weighted=int(np.count_nonzero(weights < 0.5)))
        aligned.append(_without_faulty(comparison.bias_fields[number].corrected(scan), weights))
        if left_out := np.count_nonzero(weights == 0):
            notes.append(f"{left_out} slice(s) of {scan.name} contradict the other inputs and were left out.")
    posed = [scan.displacement.slice_motion for scan in aligned if scan.displacement and scan.displacement.poses.any()]
    if posed:
        degrees, shift = np.sqrt(np.square(posed).mean(axis=0))
        notes.append(
            f"The slices of {len(posed)} inputs were moved onto each other, typically by {shift:.2g} mm and "
            f"{degrees:.2g} degrees; give --no-slice-correction to take them as they are."
        )
    return Alignment([aligned[0], *(_faded(scan, target) for scan in aligned[1:])], comparison.slice_gains, notes)


def _without_gains(scan: Scan, gains: np.ndarray) -> Scan:
    if not gains.any():
        return scan
    factors = np.exp(-gains).astype(np.float32).reshape([-1 if axis == scan.slice_axis else 1 for axis in range(3)])
    return replace(scan, voxels=scan.voxels * factors)


def _without_faulty(scan: Scan, weights: np.ndarray) -> Scan:
    """Slices with no weight are replaced by their neighbours, so that they do not reach even the first estimate."""
    slices, sound = np.moveaxis(scan.voxels, scan.slice_axis, 0), np.flatnonzero(weights)
    for index in np.flatnonzero(weights == 0) if sound.size else ():
        slices[index] = slices[sound[np.argsort(np.abs(sound - index))[:2]]].mean(axis=0)
    return scan.with_weights(scan.slice_axis, weights)


def _faded(scan: Scan, target: Grid) -> Scan:
    """Weights fall off towards each face of the scan that lies within the output, so that no seam shows there."""
    ends = scan.grid.to_index(target.corners_lps())
    for axis, size in enumerate(scan.grid.shape):
        fade = _FADE_VOXELS * target.spacing.min() / scan.grid.spacing[axis]
        depth = scan.acquisition.positions(axis) + 0.5
        for beyond, ramp in ((-0.5 - ends[:, axis].min(), depth), (ends[:, axis].max() - size + 0.5, size - depth)):
            if beyond > fade:
                scan = scan.with_weights(axis, np.minimum(ramp / fade, 1) ** 2)
    return scan


class _Comparison:
    """The scans' motions, bias fields and profiles, as they are being improved. The first scan is the reference."""

    def __init__(self, scans: list[Scan], voxel: float, region: Region, device: torch.device) -> None:
        self._region, self._device, self._pairs = region, device, partners(scans)
        self.voxel = voxel
        """The output's spacing, in mm."""
        self.crossings: list[Crossings] = []
        """The first scan's with each other scan, in order, and then the rest."""
        self.bias_fields: list[BiasField] = []
        self._normal = np.zeros((0, 0))
        self.slice_gains = [np.zeros(scan.grid.shape[scan.slice_axis]) for scan in scans]
        self._splines = [spline_coefficients(scan, device) for scan in scans]
        self.scans = first_guesses(scans)

    def settle(self, progress: Progress) -> None:
        """Improve the rigid motions, the bias fields and the profiles by turns."""
        before = np.inf
        for number in range(_MOST_ROUNDS):
            self.cross(part_of(progress, number / _MOST_ROUNDS, (number + 1) / _MOST_ROUNDS))
            if number == 0:
                self.adjust(move=False)
            else:
                self.measure_profiles()
            mismatch = np.array(self.mismatch())
            # Series that differ in other ways too have no exact rigid motion to settle on. Along fibres they would
            # slide on and on, for next to no gain.
            is_stalled = mismatch.min() > _STILL_MISMATCH and mismatch.sum() > _STALLED * before
            before = mismatch.sum()
            if is_stalled or (self.adjust(move=True) < _SETTLED and number >= 2):
                break
        for index, scan in enumerate(self.scans):
            step = self._region.step_of(scan.motion)
            if np.linalg.norm(step) < _STILL * self.voxel or self._chi_square(index, step) < _CHANCE:
                self.scans[index] = scan.with_motion(np.eye(4))

    def cross(self, progress: Progress) -> None:
        self.crossings = []
        for number, pair in enumerate(self._pairs):
            progress(number / len(self._pairs), "Aligning")
            share = _CROSSINGS // min(max(len(self.scans) - 1, 2) if pair[0] == 0 else len(self._pairs), _MOST_SHARES)
            crossing = find_crossings(pair, self.scans, self._splines, self._region, self.voxel, share)
            if len(crossing.points) >= _LEAST_CROSSINGS:
                self.crossings.append(crossing)
            elif pair[0] == 0:
                raise SuperResolutionError(
                    f"{self.scans[pair[1]].name} overlaps {self.scans[0].name} too little, within the region or "
                    "mask, to be aligned with it; leave it out"
                )
        with_first = self.crossings[: len(self.scans) - 1]
        self.bias_fields = self.bias_fields or [BiasField.neutral(c.points) for c in (with_first[0], *with_first)]

    def corrected(self, crossing: Crossings) -> tuple[np.ndarray, np.ndarray]:
        """`Crossings.blurred`, on the first scan's intensity scale."""
        values, gradients = crossing.blurred(self.scans)
        gains = np.stack([self.bias_fields[index].gain(crossing.points) for index in crossing.pair])
        offsets = np.array([[self.bias_fields[index].terms[0]] for index in crossing.pair])
        return values * gains + offsets, gradients * gains[..., None]

    def differences(self) -> list[np.ndarray]:
        return [np.subtract(*self.corrected(crossing)[0]) for crossing in self.crossings]

    def mismatch(self) -> list[float]:
        """With each scan's closest match, among those that cross it if any does."""
        pairs = zip(self.crossings, self.differences(), strict=True)
        ranked = sorted((not c.is_crossing, robust_weights(difference)[1], c.pair) for c, difference in pairs)
        return [next(spread for _, spread, pair in ranked if index in pair) for index in range(len(self.scans))]

    def displace(self, priors: Sequence[SlicePrior], tick: Callable[[], object]) -> None:
        """Find what moved besides, and cross again. The profiles and bias fields, which it had falsified, follow."""
        for number in range(_DISPLACING_ROUNDS):
            corrected = [field.corrected(scan) for field, scan in zip(self.bias_fields, self.scans, strict=True)]
            found = find_motion(corrected, priors, self._region, self._device, tick)
            for index, (displacement, gains) in enumerate(found or ()):
                self.scans[index] = replace(_without_gains(self.scans[index], gains), displacement=displacement)
                self.slice_gains[index] += gains
                if gains.any():
                    self._splines[index] = spline_coefficients(self.scans[index], self._device)
            if found or not number:
                self.cross(lambda *_: tick())
            if not found:
                return
            self.adjust(move=False)
            self.measure_profiles()
            self.adjust(move=False)

    def measure_profiles(self) -> None:
        if not any(scan.profile_source == "estimated" for scan in self.scans):
            return
        runs = []
        for crossing, difference in zip(self.crossings, self.differences(), strict=True):
            sides = zip(crossing.runs, (self.bias_fields[index] for index in crossing.pair), strict=True)
            values = np.hstack([run.values * s.gain(crossing.points)[:, None] + s.terms[0] for run, s in sides])
            weights = robust_weights(difference)[0]
            runs.append(values * np.sqrt(weights / weights.sum())[:, None])
        self.scans = estimate_profiles(self.scans, self.crossings, runs)

    def adjust(self, move: bool) -> float:
        """One robust Gauss-Newton step for all bias fields and motions. Gives the largest sure move, in voxels."""
        total = len(self.scans)
        spread = np.concatenate([np.full(6, _MOTION_SPREAD * self.voxel if move else 1e-9), BIAS_SPREAD])
        drift = [np.concatenate([np.zeros(8), bias_field.terms[2:]]) for bias_field in self.bias_fields]
        self._normal = normal = np.diag(np.tile(spread**-2, total))
        slope = normal @ np.concatenate(drift)
        for crossing in self.crossings:
            values, gradients = self.corrected(crossing)
            difference = values[0] - values[1]
            weights, scale = robust_weights(difference)
            moving = -self._region.motion_slopes(crossing.points, self._gradient(crossing, gradients))
            # Taken at a scan's own values, which hold its errors, the slopes would shrink its gain towards zero.
            a, b = (self.bias_fields[index].slopes(crossing.points, values.mean(axis=0)) for index in crossing.pair)
            slopes = np.hstack([moving, a, -moving, -b])
            # Neighbouring crossings share their errors, so they count as a few hundred independent ones.
            weighted = slopes.T * (weights * 300 / len(weights) / scale**2)
            own = np.add.outer(np.multiply(crossing.pair, _UNKNOWNS), np.arange(_UNKNOWNS)).ravel()
            normal[np.ix_(own, own)] += weighted @ slopes
            slope[own] += weighted @ difference
        steps = -np.linalg.solve(normal[_UNKNOWNS:, _UNKNOWNS:], slope[_UNKNOWNS:]).reshape(-1, _UNKNOWNS)
        for index, step in enumerate(steps, 1):
            scan, bias_field = self.scans[index], self.bias_fields[index]
            self.scans[index] = scan.with_motion(self._region.motion(step[:6]) @ scan.motion)
            self.bias_fields[index] = replace(bias_field, terms=bias_field.terms + step[6:])
        moves = (step[:6] for index, step in enumerate(steps, 1) if self._chi_square(index, step[:6]) > _DRIFT)
        return float(max(map(np.linalg.norm, moves), default=0.0)) / self.voxel

    def _chi_square(self, index: int, step: np.ndarray) -> float:
        """How surely the crossings tell a scan's motion from one that differs by `step`."""
        own = slice(index * _UNKNOWNS, index * _UNKNOWNS + 6)
        return float(step @ self._normal[own, own] @ step)

    def _gradient(self, crossing: Crossings, gradients: np.ndarray) -> np.ndarray:
        """Each direction from the scan that is sharp along it."""
        normals = (self.scans[index].normal for index in crossing.pair)
        sharp = [np.eye(3) - 0.95 * np.outer(normal, normal) for normal in normals]
        return (gradients[0] @ sharp[0] + gradients[1] @ sharp[1]) @ np.linalg.inv(sharp[0] + sharp[1])
