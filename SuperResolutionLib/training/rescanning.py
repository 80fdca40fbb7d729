"""Examples made from one scan alone: its enlarged result, scanned again across an axis that is really sharp."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..networks.mtvnet.one_pass.inputs import AnyRatioInputs
from ..networks.mtvnet.one_pass.survey import Survey
from ..physics.acquisition import Acquisition
from ..physics.profile import Profile, profile_matrix
from ..volume.grid import ANISOTROPY, Grid, as_box, whole_box
from ..volume.matrices import along_axes
from .any_ratio_examples import ScannedBlock

_BLOCK_EDGE = 64
_SLICE_PROFILES = [Profile.named("gaussian", fill) for fill in np.linspace(0.5, 1.3, 27).tolist()]
_TRUNCATED_PROFILES = [Profile(gaussian=share) for share in np.linspace(0, 0.7, 8).tolist()]
_PROFILES_KEPT = 5


@dataclass(frozen=True, eq=False)
class Scanner:
    """How a scan was made, as far as can be told."""

    scan: Survey
    order: np.ndarray
    """The scan's array axes, the most enlarged first. `ratios` and each entry of `profiles` are in this order."""
    ratios: np.ndarray
    profiles: list[tuple[Profile, ...]]
    noise: float

    @classmethod
    def implied_by(cls, result: np.ndarray, grid: Grid, scan: Survey) -> Scanner:
        """The profiles that best lead from a result on `grid` back to the scan, and the noise that was taken out.

        Rescanning says nothing new about an unknown blur. Any other profiles would only move the network's guess.
        """
        ratios = scan.grid.spacing / grid.spacing
        order = np.argsort(-ratios.round(2), kind="stable")
        box = scan.grid.box_around(grid.corners_lps()) or whole_box(scan.grid.shape)
        part, voxels = scan.grid.cropped(box), scan.voxels[box]
        # The outermost voxels also saw anatomy beyond the result.
        inner = tuple(slice(1, -1) if size > 2 else slice(None) for size in part.shape)

        def unexplained(profiles: tuple[Profile, ...]) -> np.ndarray:
            acquisition = Acquisition(part, tuple(profiles[place] for place in np.argsort(order)))
            return (voxels - acquisition.forward(result, grid))[inner]

        assumed = tuple(scan.acquisition.profiles[axis] for axis in order)
        profiles = [assumed]
        if not scan.profile_known:
            if _is_sliced(ratios[order]):
                tried = [(profile, *assumed[1:]) for profile in _SLICE_PROFILES]
            else:
                tried = [(profile,) * 3 for profile in _SLICE_PROFILES + _TRUNCATED_PROFILES]
            profiles = sorted(tried, key=lambda each: float(np.square(unexplained(each)).mean()))[:_PROFILES_KEPT]
        # Rescanning averages away much of the noise that the result kept, so some is always added.
        noise = float(np.median(np.abs(unexplained(profiles[0])))) / 0.6745
        return cls(scan, order, ratios[order], profiles, float(np.clip(noise, scan.noise / 2, scan.noise)))


class Rescanner:
    """The truth is a result, and not the scan's own voxels, which would teach the network to keep their noise."""

    def __init__(self, result: np.ndarray, scanner: Scanner, core: int, device: torch.device) -> None:
        self._anatomy, self._scanner = result.transpose(scanner.order), scanner
        self._core, self._device = core, device

    def __call__(self, number: int) -> ScannedBlock:
        rng, scanner = np.random.default_rng(number), self._scanner
        truth = torch.from_numpy(self._sharp_block(rng)).to(self._device)
        fine = Grid.axis_aligned(truth.shape)
        coarse = fine.with_spacing(scanner.ratios)
        actual = Acquisition(coarse, scanner.profiles[rng.integers(len(scanner.profiles))])
        noise = scanner.noise * rng.standard_normal(coarse.shape, np.float32)
        scan = replace(
            scanner.scan,
            voxels=actual.forward(truth, fine) + torch.from_numpy(noise).to(self._device),
            acquisition=Acquisition(coarse, tuple(scanner.scan.acquisition.profiles[axis] for axis in scanner.order)),
            texture=scanner.scan.texture[scanner.order],
        )
        return ScannedBlock.of(truth, fine, AnyRatioInputs(scan, fine))

    def _sharp_block(self, rng: np.random.Generator) -> np.ndarray:
        """A result is soft along enlarged axes, so those are shrunk a little; more would distort the anatomy."""
        shape, ratios = np.array(self._anatomy.shape), self._scanner.ratios
        zooms = np.clip(ratios ** rng.uniform(0.1, 0.5), 1, shape / self._core)
        sizes = np.minimum(shape / zooms + 1e-6, _BLOCK_EDGE).astype(int)
        read = np.minimum(np.ceil(sizes * zooms), shape).astype(int)
        starts = rng.integers(0, shape - read + 1)
        shrink = [
            profile_matrix((np.arange(size) + 0.5) * zoom - 0.5, length, zoom, Profile()) if zoom > 1.001 else None
            for size, zoom, length in zip(sizes, zooms, read, strict=True)
        ]
        block = along_axes(shrink, self._anatomy[as_box(starts, starts + read)])
        first = rng.integers(1 if _is_sliced(ratios) else 0, 3)
        block = block.transpose(first, *rng.permutation([axis for axis in range(3) if axis != first]))
        return np.flip(block, tuple(axis for axis in range(3) if rng.random() < 0.5)).copy()


def _is_sliced(descending_ratios: np.ndarray) -> bool:
    return bool(descending_ratios[0] >= ANISOTROPY * descending_ratios[1])
