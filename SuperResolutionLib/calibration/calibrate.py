"""Bring several stacks into one frame and one intensity scale, and refuse those that cannot belong."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..errors import SuperResolutionError
from ..job import Job
from ..physics.stack import Stack
from ..runtime.progress import Progress, part_of
from .bias_field import SHADING_SPREAD, Shading
from .crossings import Crossings, find_crossings, spline_coefficients
from .outliers import check_belonging, robust_weights, slice_trust
from .profiles import estimate_profiles, first_guesses
from .region import Region

_CROSSINGS = 9000
"""Shared among the pairs."""
_LEAST_CROSSINGS = 30
_MOST_ROUNDS = 12
_SETTLED = 0.02
"""Of an output voxel."""
_STILL = 0.06
"""A motion below this share of an output voxel is taken as none, which spares the stack from being resampled."""
_MOTION_SPREAD = 2.0
"""In output voxels, for one round."""
_NOTED_DISAGREEMENT = 0.04
_UNKNOWNS = 6 + len(SHADING_SPREAD)


@dataclass(frozen=True, eq=False)
class Calibration:
    stacks: list[Stack]
    disagreement: list[float]
    """For each stack, the typical difference from the others where they cross, as a share of the intensity range."""

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{count} slice(s) of {stack.name} contradict the other inputs and were left out."
            for stack in self.stacks
            if (count := np.count_nonzero(stack.trust[stack.thick_axis] == 0))
        ]
        if (worst := max(self.disagreement)) > _NOTED_DISAGREEMENT:
            notes.append(
                f"Once aligned, the inputs still differ by {worst:.0%} of their range. Noise or motion between "
                "slices, which is not corrected, makes the result softer."
            )
        return notes


def calibrate(job: Job, region: Region, progress: Progress) -> Calibration:
    from .registration import register  # SimpleITK is needed for nothing else

    stacks = [Stack.of(scan, job.target) for scan in job.scans]
    for index in range(1, len(stacks)):
        progress(0.3 * index / len(stacks), "Aligning")
        stacks[index] = replace(stacks[index], motion=register(stacks[0], stacks[index], region))

    comparison = _Comparison(job, stacks, region)
    for number in range(_MOST_ROUNDS):
        comparison.cross(part_of(progress, *np.interp([number, number + 1], [0, _MOST_ROUNDS + 1], [0.3, 1])))
        if number == 0:
            comparison.adjust(move=False)
        else:
            comparison.measure_profiles()
        if comparison.adjust(move=True) < _SETTLED and number >= 2:
            break
    comparison.cross(part_of(progress, 1, 1))
    trusts = slice_trust(comparison.stacks, comparison.crossings, comparison.differences())
    for index, crossing in enumerate(comparison.crossings[: len(stacks) - 1], 1):
        sound = trusts[0][crossing.runs[0].slices] * trusts[index][crossing.runs[1].slices] > 0
        check_belonging(stacks[index], stacks[0], comparison.corrected(crossing)[0][:, sound])

    stacks = []
    for stack, shading, trust in zip(comparison.stacks, comparison.shadings, trusts, strict=True):
        if region.displacement(stack.motion) < _STILL * comparison.voxel:
            stack = replace(stack, motion=np.eye(4))
        stacks.append(_without_faulty(shading.corrected(stack), trust))
    return Calibration(stacks, comparison.disagreement())


def _without_faulty(stack: Stack, trust: np.ndarray) -> Stack:
    """Slices with no trust are replaced by their neighbours, so that they do not reach even the first estimate."""
    slices, sound = np.moveaxis(stack.voxels, stack.thick_axis, 0), np.flatnonzero(trust)
    for index in np.flatnonzero(trust == 0) if sound.size else ():
        slices[index] = slices[sound[np.argsort(np.abs(sound - index))[:2]]].mean(axis=0)
    return stack.with_trust(stack.thick_axis, trust)


class _Comparison:
    """The stacks' motions, shadings and profiles, as they are being improved. The first stack is the reference."""

    def __init__(self, job: Job, stacks: list[Stack], region: Region) -> None:
        self._region = region
        self.voxel = float(job.target.spacing.min())
        self.crossings: list[Crossings] = []
        """The first stack's with each other stack, in order, and then the rest."""
        self.shadings: list[Shading] = []
        self._splines = [spline_coefficients(stack) for stack in stacks]
        told = job.request.thicknesses_for(len(stacks))
        self._free = [(not scan.profile_known, mm is None) for scan, mm in zip(job.scans, told, strict=True)]
        self.stacks = first_guesses(stacks, self._free)

    def cross(self, progress: Progress) -> None:
        pairs = list(combinations(range(len(self.stacks)), 2))
        self.crossings = []
        for number, pair in enumerate(pairs):
            progress(number / len(pairs), "Aligning")
            count = _CROSSINGS // (max(len(self.stacks) - 1, 2) if pair[0] == 0 else len(pairs))
            crossing = find_crossings(pair, self.stacks, self._splines, self._region, self.voxel, count)
            if len(crossing.points) >= _LEAST_CROSSINGS:
                self.crossings.append(crossing)
            elif pair[0] == 0:
                raise SuperResolutionError(
                    f"{self.stacks[pair[1]].name} overlaps {self.stacks[0].name} too little, within the region or "
                    "mask, to be aligned with it; leave it out"
                )
        with_first = self.crossings[: len(self.stacks) - 1]
        self.shadings = self.shadings or [Shading.neutral(c.points) for c in (with_first[0], *with_first)]

    def corrected(self, crossing: Crossings) -> tuple[np.ndarray, np.ndarray]:
        """`Crossings.blurred`, on the first stack's intensity scale."""
        values, gradients = crossing.blurred(self.stacks)
        gains = np.stack([self.shadings[index].gain(crossing.points) for index in crossing.pair])
        offsets = np.array([[self.shadings[index].terms[0]] for index in crossing.pair])
        return values * gains + offsets, gradients * gains[..., None]

    def differences(self) -> list[np.ndarray]:
        return [np.subtract(*self.corrected(crossing)[0]) for crossing in self.crossings]

    def disagreement(self) -> list[float]:
        """With each stack's closest match, among those that cross it if any does."""
        pairs = zip(self.crossings, self.differences(), strict=True)
        ranked = sorted((not c.is_crossing, robust_weights(difference)[1], c.pair) for c, difference in pairs)
        return [next(spread for _, spread, pair in ranked if index in pair) for index in range(len(self.stacks))]

    def measure_profiles(self) -> None:
        if not any(shape for shape, _ in self._free):
            return
        runs = []
        for crossing, difference in zip(self.crossings, self.differences(), strict=True):
            sides = zip(crossing.runs, (self.shadings[index] for index in crossing.pair), strict=True)
            values = np.hstack([run.values * s.gain(crossing.points)[:, None] + s.terms[0] for run, s in sides])
            weights = robust_weights(difference)[0]
            runs.append(values * np.sqrt(weights / weights.sum())[:, None])
        self.stacks = estimate_profiles(self.stacks, self.crossings, runs, self._free)

    def adjust(self, move: bool) -> float:
        """One robust Gauss-Newton step for all shadings and motions. Gives the largest move, in output voxels."""
        count = len(self.stacks)
        spread = np.concatenate([np.full(6, _MOTION_SPREAD * self.voxel if move else 1e-9), SHADING_SPREAD])
        drift = [np.concatenate([np.zeros(8), shading.terms[2:]]) for shading in self.shadings]
        normal = np.diag(np.tile(spread**-2, count))
        slope = normal @ np.concatenate(drift)
        for crossing in self.crossings:
            values, gradients = self.corrected(crossing)
            difference = values[0] - values[1]
            weights, scale = robust_weights(difference)
            moving = -self._region.motion_slopes(crossing.points, self._gradient(crossing, gradients))
            by_stack = np.zeros((len(difference), count, _UNKNOWNS))
            for sign, index in zip((1, -1), crossing.pair, strict=True):
                # Taken at a stack's own values, which hold its errors, the slopes would shrink its gain towards zero.
                brightening = self.shadings[index].slopes(crossing.points, values.mean(axis=0))
                by_stack[:, index] = sign * np.hstack([moving, brightening])
            slopes = by_stack.reshape(len(difference), -1)
            # Neighbouring crossings share their errors, so they count as a few hundred independent ones.
            weighted = slopes.T * (weights * 300 / len(weights) / scale**2)
            normal += weighted @ slopes
            slope += weighted @ difference
        steps = -np.linalg.solve(normal[_UNKNOWNS:, _UNKNOWNS:], slope[_UNKNOWNS:]).reshape(-1, _UNKNOWNS)
        for index, step in enumerate(steps, 1):
            stack, shading = self.stacks[index], self.shadings[index]
            self.stacks[index] = replace(stack, motion=self._region.motion(step[:6]) @ stack.motion)
            self.shadings[index] = replace(shading, terms=shading.terms + step[6:])
        return float(np.linalg.norm(steps[:, :6], axis=1).max()) / self.voxel

    def _gradient(self, crossing: Crossings, gradients: np.ndarray) -> np.ndarray:
        """Each direction from the stack that is sharp along it."""
        normals = (self.stacks[index].normal for index in crossing.pair)
        sharp = [np.eye(3) - 0.95 * np.outer(normal, normal) for normal in normals]
        return (gradients[0] @ sharp[0] + gradients[1] @ sharp[1]) @ np.linalg.inv(sharp[0] + sharp[1])
