"""What the network is given: any scans' operators, and a few numbers on how they were made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ....physics.operator import Operator, as_tensor
from ....physics.scan import Scan
from ....volume.grid import Grid
from ....volume.orientation import anatomical_order, reversed_axes
from .config import TRAINED_RATIO

DESCRIPTION_LENGTH = 15


@dataclass(frozen=True, eq=False)
class Problem:
    """One tile, or with a leading axis on every tensor a batch of them. Intensities are normalised."""

    operators: Sequence[Operator]
    """The first scan's is first."""
    description: Tensor
    noise: Tensor
    """A standard deviation: of the noise in one scan, or of the mismatch between several."""
    order: tuple[int, ...] = (0, 1, 2)
    """See `coarsest_first`."""
    mirrored: tuple[int, ...] = ()
    """The axes along which the network sees the tile reversed."""

    @classmethod
    def of(cls, scans: Sequence[Scan], operators: Sequence[Operator], tile: Grid) -> Problem:
        noise = np.mean([scan.mismatch for scan in scans]) if len(scans) > 1 else scans[0].noise
        description = describe_scans(scans, tile)
        numbers = as_tensor(np.append(description, noise), operators[0].samples.device)
        return cls(operators, numbers[:-1], numbers[-1], coarsest_first(scans[0], tile), reversed_axes(tile))

    def start(self) -> Tensor:
        return self.operators[0].first_estimate()

    def sampling_density(self) -> Tensor:
        """For each voxel, 1 for every sample at its centre, falling to 0 midway between samples."""
        densities = []
        for operator in self.operators:
            signs = operator.weights
            for axis in (-3, -2, -1):
                count = signs.shape[axis]
                alternating = 1 - 2 * (torch.arange(count, device=signs.device) % 2)
                signs = signs * alternating.view(count, *[1] * (-1 - axis))
            densities.append(operator.interpolate(signs).abs())
        return sum(densities[1:], densities[0])


def coarsest_first(scan: Scan, tile: Grid) -> tuple[int, ...]:
    """The order of the axes in which the network sees a tile, so that it learns one orientation instead of six.

    Axes that are enlarged alike come in their anatomical order.
    """
    ratios = _ratios(scan, tile).round(2)
    return tuple(sorted(anatomical_order(tile), key=lambda axis: -ratios[axis]))


def describe_scans(scans: Sequence[Scan], tile: Grid) -> np.ndarray:
    """The ratios, the first scan's profile and how sure that is. The scans' axes run along the tile's."""
    first, order = scans[0], list(coarsest_first(scans[0], tile))
    ratios = np.array([_ratios(scan, tile)[order] for scan in scans]).clip(1, TRAINED_RATIO)
    across, within = (first.acquisition.profiles[axis] for axis in order[:2])
    relative_thickness = (
        first.acquisition.relative_thicknesses(order[0]).mean()
        * (first.grid.spacing / first.acquisition.mean_spacing)[order[0]]
    )
    is_enlarged = ratios[0, 1] > 1.01  # or the profile within the slices plays no part
    numbers = [
        *np.log(ratios[0]),
        *np.log(ratios.min(axis=0)),
        across.gaussian,
        across.box,
        2 * np.log(np.clip(relative_thickness, 0.4, 2.6)),
        within.gaussian * is_enlarged,
        within.box * is_enlarged,
        first.profile_source == "user",
        first.profile_uncertainty,
        first.profile_uncertainty * (first.thickness_source == "default"),
        min(len(scans) - 1, 2),
    ]
    return np.array(numbers, np.float32)


def _ratios(scan: Scan, tile: Grid) -> np.ndarray:
    """The samples' mean spacing along each axis, in the tile's voxels."""
    steps = np.linalg.norm(scan.grid.index_map_to(tile)[:3, :3], axis=0)
    return steps * scan.acquisition.mean_spacing / scan.grid.spacing
