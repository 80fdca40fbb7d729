"""Whether a method suits a scan: make a block of it coarser, restore that, and compare with interpolation.

The scan's finest axes serve as truth for the axes that the request enlarges most, so a thick-slice scan is tried on
slices as thick as its own, cut across its sharp plane.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .. import pipeline
from ..errors import SuperResolutionError
from ..physics.acquisition import Acquisition
from ..plan import output_grid
from ..request import PROFILES, Request
from ..runtime.progress import Progress, part_of, silent
from ..volume.grid import Box, Grid, as_box, box_shape, whole_box
from ..volume.header import Header
from ..volume.intensity import IntensityScale, NormalisedView
from ..volume.resample import resample
from ..volume.volume import Volume

BLOCK_VOXELS = 80**3
MIN_COARSE_SAMPLES = 6
SMOOTH_BELOW = 0.04
"""A block is too smooth to tell if the detail that coarse sampling loses is under this share of its contrast.

Scans that were interpolated to half their spacing lose 0.01 to 0.03, and scans as acquired 0.09 to 0.4.
"""


@dataclass(frozen=True)
class Verdict:
    gains_db: dict[str, float]
    """PSNR over cubic B-spline interpolation, for each blur profile that was tried. Empty if too smooth to tell."""
    method: str | None = None


def check(volume: Volume, request: Request, progress: Progress = silent) -> Verdict:
    """Try `request` on a bounded block of `volume`. An unknown profile is tried as each of the known ones in turn."""
    progress(0.0, "Choosing a block")
    ratios = np.maximum(volume.grid.spacing / output_grid(volume.grid, request).spacing, 1)
    if ratios.max() < 1.05:
        raise SuperResolutionError("these settings enlarge no axis, so there is nothing to check")
    thickness = request.thicknesses_for(1)[0] or volume.header.thickness
    fill = thickness / volume.grid.spacing.max() if thickness and ratios[volume.grid.thick_axis] > 1 else None
    ratios = np.sort(ratios)[::-1]
    truth = _truth(volume, request, ratios)
    coarse = truth.grid.with_spacing(truth.grid.spacing * ratios)
    thickness = float(fill * coarse.spacing[0]) if fill else None
    inner = as_box(rim := np.where(ratios > 1, np.ceil(ratios), 0), truth.grid.shape - rim)

    def scanned(profile: str, thickness: float | None) -> np.ndarray:
        return Acquisition.named(coarse, profile, thickness).forward(truth.voxels, truth.grid)

    def error(estimate: np.ndarray, grid: Grid) -> float:
        difference = resample(estimate, grid, truth.grid)[inner] - truth.voxels[inner]
        return float(np.sqrt(np.mean(np.square(difference), dtype=np.float64)))

    if error(scanned("sinc", None), coarse) <= max(SMOOTH_BELOW * truth.voxels.std(), 1e-5):
        return Verdict({})

    # Adapting would learn from the very voxels that are the truth here.
    trial = replace(
        request, scale=None, spacing=tuple(truth.grid.spacing_ijk), thickness=(), region=(), adapt_minutes=0
    )
    told = request.profiles_for(1)[0]
    profiles = [name for name in PROFILES if name != "auto"] if told == "auto" else [told]
    gains = {}
    for number, profile in enumerate(profiles):
        scan = Volume(scanned(profile, thickness), coarse, volume.name, Header(thickness=thickness))
        result = pipeline.enlarge(
            [scan], trial, part_of(progress, number / len(profiles), (number + 1) / len(profiles))
        )
        gains[profile] = float(
            20 * np.log10(error(scan.voxels, coarse) / error(result.volume.voxels, result.volume.grid))
        )
    return Verdict(gains, result.method)


def _truth(volume: Volume, request: Request, ratios: np.ndarray) -> Volume:
    """A normalised block with its axes ordered from finest to thickest, to be made coarser by `ratios`."""
    within = volume.grid.box_around(request.region) if request.region else whole_box(volume.grid.shape)
    if within is None:
        raise SuperResolutionError("the region lies outside the volume; move it onto the first input")
    room = np.array(box_shape(within))
    order = np.lexsort((-room, (volume.grid.spacing / volume.grid.spacing.min()).round(2)))
    wanted = np.maximum(round(BLOCK_VOXELS ** (1 / 3)), 2 * MIN_COARSE_SAMPLES * ratios)
    wanted[1:] *= np.sqrt(BLOCK_VOXELS / wanted.prod())
    samples = np.floor(np.minimum(room[order], wanted) / ratios + 1e-6)
    if (samples[ratios > 1] < MIN_COARSE_SAMPLES).any():
        raise SuperResolutionError(
            "the volume or region is too small to be made that much coarser; choose a larger region or a smaller factor"
        )
    size = np.empty(3, int)
    size[order] = np.rint(samples * ratios)  # whole coarse voxels, so that the result comes back on the block's grid

    voxels = NormalisedView(volume.voxels, IntensityScale.measure(volume))
    block = voxels[max(_candidates(within, size), key=lambda box: _detail(voxels, box))]
    # An acquisition gives its slice thickness to the thickest axis, which has to be the one that is degraded most.
    spacing = volume.grid.spacing[order]
    spacing = np.minimum(spacing, spacing[0] * ratios[0] / ratios)
    return Volume(np.ascontiguousarray(block.transpose(order)), Grid.axis_aligned(size[order], spacing))


def _candidates(within: Box, size: np.ndarray) -> list[Box]:
    starts = [
        np.unique(np.linspace(side.start, side.stop - length, 5)[1:-1].round())
        for side, length in zip(within, size, strict=True)
    ]
    return [as_box(start, np.add(start, size)) for start in product(*starts)]


def _detail(voxels: NormalisedView, box: Box) -> float:
    """Mean step between voxels a few apart: high in anatomy, low in air, and little moved by noise."""
    block = voxels[box][::3, ::3, ::3]
    return float(sum(np.abs(np.diff(block, axis=axis)).sum() for axis in range(3)) / block.size)
