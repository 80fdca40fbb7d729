"""A source of examples from one scan alone: its result, scanned again across an axis that is really sharp."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..networks.mtvnet.unrolled.problem import coarsest_first
from ..physics.acquisition import Acquisition
from ..physics.operator import as_tensor
from ..physics.profile import Profile, profile_matrix
from ..physics.scan import Scan
from ..volume.grid import ANISOTROPY, Grid, as_box, whole_box
from ..volume.matrices import along_axes
from .problem_examples import Draw
from .scanners import Scanner

_SLICE_PROFILES = [
    Profile.named("gaussian", relative_thickness) for relative_thickness in np.linspace(0.5, 1.3, 27).tolist()
]
_TRUNCATED_PROFILES = [Profile(gaussian=share) for share in np.linspace(0, 0.7, 8).tolist()]
_PROFILES_KEPT = 5


@dataclass(frozen=True, eq=False)
class ImpliedScanner:
    """How a scan was made, as far as can be told."""

    scan: Scan
    order: tuple[int, ...]
    """The scan's array axes, the most enlarged first. `ratios` and each entry of `profiles` are in this order."""
    ratios: np.ndarray
    profiles: list[tuple[Profile, ...]]
    noise: float

    @classmethod
    def by(cls, result: np.ndarray, grid: Grid, scan: Scan) -> ImpliedScanner:
        """The profiles that best lead from a result on `grid` back to the scan, and the noise that was taken out.

        Rescanning says nothing new about an unknown blur. Any other profiles would only move the network's guess.
        """
        scan, order = scan.evened(), coarsest_first(scan, grid)
        ratios = (scan.grid.spacing / grid.spacing)[list(order)]
        box = scan.grid.box_around(grid.corners_lps()) or whole_box(scan.grid.shape)
        part, voxels = scan.grid.cropped(box), scan.voxels[box]
        # The outermost voxels also saw anatomy beyond the result.
        inner = tuple(slice(1, -1) if size > 2 else slice(None) for size in part.shape)

        def unexplained(profiles: tuple[Profile, ...]) -> np.ndarray:
            acquisition = Acquisition(part, tuple(profiles[place] for place in np.argsort(order)))
            return (voxels - acquisition.forward(result, grid))[inner]

        assumed = tuple(scan.acquisition.profiles[axis] for axis in order)
        profiles = [assumed]
        if scan.profile_source != "user":
            if _is_sliced(ratios):
                tried = [(profile, *assumed[1:]) for profile in _SLICE_PROFILES]
            else:
                tried = [(profile,) * 3 for profile in _SLICE_PROFILES + _TRUNCATED_PROFILES]
            profiles = sorted([assumed, *tried], key=lambda each: float(np.square(unexplained(each)).mean()))
        # Rescanning averages away much of the noise that the result kept, so some is always added.
        noise = float(np.median(np.abs(unexplained(profiles[0])))) / 0.6745
        return cls(scan, order, ratios, profiles[:_PROFILES_KEPT], float(np.clip(noise, scan.noise / 2, scan.noise)))


class Rescanning:
    """The anatomy is a result, and not the scan's own voxels, which would teach the network to keep their noise."""

    def __init__(self, result: np.ndarray, implied: ImpliedScanner, edge: int, device: torch.device) -> None:
        self._anatomy, self._implied = result.transpose(implied.order), implied
        self._tile, self._device = Grid.axis_aligned([edge] * 3), device
        self._scanners = [self._scanner_with(profiles) for profiles in implied.profiles]

    def __call__(self, step: int, number: int, rng: np.random.Generator) -> Draw:
        anatomy = max((self._sharp_block(rng) for _ in range(2)), key=np.std)  # so that few examples are empty air
        scanner = self._scanners[rng.integers(len(self._scanners))]
        return Draw(as_tensor(anatomy, self._device), scanner, self._implied.noise)

    def _scanner_with(self, profiles: tuple[Profile, ...]) -> Scanner:
        """One that has these profiles, and is believed to have those that were assumed of the scan."""
        implied, tile = self._implied, self._tile
        new_to_old = np.diag([*implied.ratios, 1.0])
        new_to_old[:3, 3] = (implied.ratios - 1) / 2
        coarse = Grid(tuple(np.rint(tile.shape / implied.ratios).clip(1)), tile.index_to_lps @ new_to_old)
        believed = replace(
            implied.scan,
            voxels=np.zeros(coarse.shape, np.float32),
            acquisition=Acquisition(coarse, tuple(implied.scan.acquisition.profiles[axis] for axis in implied.order)),
            weights=tuple(np.ones(size, np.float32) for size in coarse.shape),
        )
        return Scanner.of([(believed, Acquisition(coarse, profiles))], tile, 1, self._device)

    def _sharp_block(self, rng: np.random.Generator) -> np.ndarray:
        """A result is soft along enlarged axes, so those are shrunk a little; more would distort the anatomy."""
        shape, ratios, edge = np.array(self._anatomy.shape), self._implied.ratios, self._tile.shape[0]
        zooms = np.clip(ratios ** rng.uniform(0.1, 0.5), 1, shape / edge)
        read = np.minimum(np.ceil(edge * zooms), shape).astype(int)
        starts = rng.integers(0, shape - read + 1)
        shrink = [
            profile_matrix((np.arange(edge) + 0.5) * zoom - 0.5, length, zoom, Profile()) if length > edge else None
            for zoom, length in zip(zooms, read, strict=True)
        ]
        block = along_axes(shrink, self._anatomy[as_box(starts, starts + read)])
        first = rng.integers(1 if _is_sliced(ratios) else 0, 3)
        block = block.transpose(first, *rng.permutation([axis for axis in range(3) if axis != first]))
        return np.flip(block, tuple(axis for axis in range(3) if rng.random() < 0.5)).copy()


def _is_sliced(descending_ratios: np.ndarray) -> bool:
    return bool(descending_ratios[0] >= ANISOTROPY * descending_ratios[1])
