"""Scanners drawn at random, each with what the product would believe of it, as matrices for a cubic tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..calibration.assumptions import assume
from ..networks.mtvnet.unrolled.config import TRAINED_RATIO
from ..networks.mtvnet.unrolled.problem import describe_scans
from ..physics.acquisition import Acquisition, UnevenSlices
from ..physics.operator import as_tensor
from ..physics.profile import Profile
from ..physics.scan import Scan
from ..physics.separable import SeparableOperator
from ..volume.grid import ANISOTROPY, Grid
from ..volume.header import Header
from ..volume.intensity import UNIT_SCALE
from ..volume.matrices import spline_matrix
from .simulation import Simulation, log_uniform, random_profile, random_ratio

FORWARD, INTERPOLATION, RESPONSE, SHARPEN, SPLINE, ACTUAL = range(6)
"""The kinds of matrix. The last is the scanner's own; the others follow from what is believed of it."""
MOST_STACKS = 3
_CUT_SHARE = 0.4
"""The share of a tile's faces behind which the scan goes on."""


@dataclass(frozen=True, eq=False)
class Scanner:
    """Rows and columns beyond a stack's samples are zero, and so is all of a stack that was not taken."""

    matrices: Tensor
    """[stack, kind, axis, edge, edge]."""
    per_axis: Tensor
    """[stack, 2, axis, edge]: the samples' weights and their model error, which multiply and add over the axes."""
    voxels_per_sample: Tensor
    description: Tensor
    largest_ratio: float

    @classmethod
    def of(cls, stacks: Sequence[tuple[Scan, Acquisition]], tile: Grid, count: int, device: torch.device) -> Scanner:
        """Each stack as it is believed to be, and as it really is."""
        edge = tile.shape[0]
        matrices = np.zeros((count, 6, 3, edge, edge), np.float32)
        per_axis, densities = np.zeros((count, 2, 3, edge), np.float32), np.ones(count)
        for number, (scan, actual) in enumerate(stacks):
            operator = SeparableOperator(scan, tile, torch.device("cpu"))
            real = actual.cropped(scan.acquisition.samples_within(tile)).matrices(tile)
            densities[number] = operator.voxels_per_sample
            for axis, centres in enumerate(operator.centres):
                places = np.interp(np.arange(edge), centres, np.arange(len(centres)))
                kinds = (*operator.along(axis), spline_matrix(places, len(centres)), real[axis])
                for kind, matrix in enumerate(kinds):
                    matrix = np.eye(edge) if matrix is None else np.asarray(matrix)
                    matrices[number, kind, axis, : len(matrix), : matrix.shape[1]] = matrix
                per_axis[number, 0, axis, : len(centres)] = operator.axis_weights[axis]
            if uneven := scan.acquisition.uneven:
                model_error = np.ravel(operator.model_error)
                per_axis[number, 1, uneven.axis, : len(model_error)] = model_error
        scans = [scan for scan, _ in stacks]
        arrays = (matrices, per_axis, densities, describe_scans(scans, tile))
        first, second, third, fourth = (as_tensor(array, device) for array in arrays)
        return cls(first, second, third, fourth, float(scans[0].grid.spacing.max()))


def believed(actual: Acquisition, header: Header, profile: str = "auto", thickness: float | None = None) -> Scan:
    """As the product describes a scan, with placeholders for its voxels."""
    assumed = assume(actual.grid, header, profile, thickness, "")
    acquisition = assumed.acquisition
    if uneven := actual.uneven:
        relative_thicknesses = (
            uneven.relative_thicknesses
            / actual.profiles[uneven.axis].relative_thickness
            * acquisition.profiles[uneven.axis].relative_thickness
        )
        acquisition = replace(acquisition, uneven=replace(uneven, relative_thicknesses=relative_thicknesses))
    weights = tuple(np.ones(size, np.float32) for size in actual.shape)
    sources = assumed.profile_source, assumed.thickness_source
    return Scan(
        "", np.zeros(actual.shape, np.float32), acquisition, actual.grid.thick_axis, *sources, 0, UNIT_SCALE, weights
    )


def one_stack(rng: np.random.Generator, simulation: Simulation, tile: Grid) -> list[tuple[Scan, Acquisition]]:
    ratios = simulation.ratios(rng, _largest_ratio(tile))
    is_sliced, known_from = ratios[0] >= ANISOTROPY * ratios[1], rng.choice(["user", "header", "none"])
    is_named = simulation.profile is not None or known_from == "user"
    name = simulation.profile or str(rng.choice(["gaussian", "box", "sinc"], p=_shape_odds(is_sliced)))
    across = Profile.named(name)
    if not simulation.profile and rng.random() < (0.1 if is_named else 0.3):
        across = _near(across, rng) if is_named or not is_sliced else random_profile(rng, 0)
    within, relative_thickness = across, 1.0
    if is_sliced and name != "sinc" and rng.random() < 0.45:
        relative_thickness = rng.uniform(0.65, 1.2) if rng.random() < 0.85 else log_uniform(rng, 0.4, 2.2)

    header = Header()
    if known_from == "header" and not is_named:
        if name == "sinc":
            header = Header(modality="MR", acquisition_type="3D")
        elif is_sliced and rng.random() < 0.5:
            header, within = Header(modality="MR", acquisition_type="2D"), _near(Profile(), rng)
        elif is_sliced or name == "gaussian" or rng.random() < 0.15:
            header, within = Header(modality="CT"), random_profile(rng, 0) if is_sliced else across
    grid = placed(rng, ratios, tile)
    uneven = (
        _uneven(rng, grid, relative_thickness)
        if is_sliced and name != "sinc" and ratios[0] > 2.5 and rng.random() < 0.1
        else None
    )
    actual = Acquisition(grid, (replace(across, relative_thickness=relative_thickness), within, within), uneven)
    is_stated = known_from != "none" or uneven or rng.random() < 0.1
    thickness = relative_thickness * ratios[0] if is_sliced and is_stated else None
    scan = believed(actual, header, name if is_named else "auto", thickness)
    return [(scan if is_named else _as_checked(rng, scan, across), actual)]


def several_stacks(rng: np.random.Generator, simulation: Simulation, tile: Grid) -> list[tuple[Scan, Acquisition]]:
    """Two or three, mostly at right angles, and in half of the exams not quite where they are believed to be."""
    ratio = random_ratio(rng, 2, min(12, _largest_ratio(tile)))
    axes = [0, *rng.permutation([1, 2]).tolist()][: rng.choice([2, 3], p=[0.45, 0.55])]
    if rng.random() < 0.08:
        axes[1] = 0
    profile = Profile.named(simulation.profile) if simulation.profile else random_profile(rng, 0)
    profile = replace(profile, relative_thickness=1.0 if rng.random() < 0.5 else rng.uniform(0.7, 1.15))
    is_measured, error = rng.random() < 0.8, log_uniform(rng, 0.03, 0.8) * (rng.random() < 0.5)
    stacks: list[tuple[Scan, Acquisition]] = []
    for axis in axes:
        thickness = ratio * (1 if rng.random() < 0.8 or not stacks else rng.uniform(0.8, 1.25))
        grid = placed(rng, np.where(np.arange(3) == axis, thickness, 1.0), tile)
        actual = Acquisition(grid, tuple(profile if each == axis else Profile() for each in range(3)))
        scan = believed(actual, Header())
        if is_measured:
            guess = replace(
                _near(profile, rng), relative_thickness=profile.relative_thickness * rng.uniform(0.95, 1.05)
            )
            scan = replace(
                scan.with_slice_profile(guess if rng.random() < 0.4 else profile), profile_source="estimated"
            )
        if stacks:
            shift = np.eye(4)
            shift[:3, 3] = rng.normal(0, error, 3)
            actual = replace(actual, grid=grid.moved(shift))
            if rng.random() < 0.25:  # a slice that contradicts the others, or where this series ends
                index = np.arange(grid.shape[axis]) - rng.integers(grid.shape[axis])
                scan = scan.with_weights(axis, (index != 0 if rng.random() < 0.5 else index < 1).astype(np.float32))
        stacks.append((scan, actual))
    return stacks


def _largest_ratio(tile: Grid) -> float:
    return min(TRAINED_RATIO, tile.shape[0] / 4)


def _shape_odds(is_sliced: bool) -> list[float]:
    return [0.56, 0.38, 0.06] if is_sliced else [0.36, 0.29, 0.35]


def _near(profile: Profile, rng: np.random.Generator) -> Profile:
    other, share = random_profile(rng, 0.1), rng.uniform(0, 0.35)
    gaussian = profile.gaussian + share * (other.gaussian - profile.gaussian)
    return replace(profile, gaussian=gaussian, box=profile.box + share * (other.box - profile.box))


def _as_checked(rng: np.random.Generator, scan: Scan, actual: Profile) -> Scan:
    """Stands in for `Assumption.checked_against`, which needs more edges than a tile has, and seldom errs."""
    assumed, share = scan.acquisition.profiles[0], min(rng.uniform(0, 2.5), 1)
    if 0.01 < assumed.sinc < 0.99 and rng.random() < (0.35 if actual.sinc < 0.5 else 0.01):
        profiles = (replace(each, box=each.box + share * each.sinc) for each in scan.acquisition.profiles)
        return replace(scan, acquisition=replace(scan.acquisition, profiles=tuple(profiles)))
    spacing = scan.grid.spacing
    if assumed.sinc <= 0.01 and spacing[0] >= ANISOTROPY * spacing[1] and rng.random() < 0.01 + 0.35 * actual.box**2:
        moved = share * assumed.gaussian
        return scan.with_slice_profile(replace(assumed, gaussian=assumed.gaussian - moved, box=assumed.box + moved))
    return scan


def placed(rng: np.random.Generator, ratios: np.ndarray, tile: Grid) -> Grid:
    """Samples that begin and end at the tile's faces or, as where a volume is cut into tiles, go on beyond them."""
    before, after = rng.random((2, 3)) < _CUT_SHARE
    phase = 2.0 * rng.integers(0, 16, 3) % ratios if rng.random() < 0.85 else rng.random(3) * ratios * (ratios > 1)
    start = -(phase + ratios) * before
    counts = np.rint((tile.shape - start) / ratios) + 2 * after
    new_to_old = np.diag([*ratios, 1.0])
    new_to_old[:3, 3] = start + (ratios - 1) / 2
    return Grid(tuple(counts), tile.index_to_lps @ new_to_old)


def _uneven(rng: np.random.Generator, grid: Grid, relative_thickness: float) -> UnevenSlices:
    """Two blocks of slices, of which one is wider, with any gap where they meet; or one slice is missing."""
    count, meeting = grid.shape[0], rng.integers(grid.shape[0])
    widths = np.where((np.arange(count) < meeting) == (rng.random() < 0.5), 1.0, rng.choice([1, rng.uniform(1, 2)]))
    gaps = (widths[1:] + widths[:-1]) / 2
    gaps[max(meeting - 1, 0)] *= rng.choice([1, 2, rng.uniform(0.2, 1.5)])
    positions = np.append(0, gaps.cumsum())
    kept = positions < count - 0.5
    return UnevenSlices(0, positions[kept], relative_thickness * widths[kept])
