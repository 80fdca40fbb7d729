"""Whether a method suits a scan: make a block of it coarser, restore that, and compare with interpolation.

The scan's finest axes serve as truth for the axes that the request enlarges most, so a thick-slice scan is tried on
slices as thick as its own, cut across its sharp plane.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from .. import pipeline
from ..calibration.assumptions import assume
from ..errors import SuperResolutionError
from ..inputs import Inputs
from ..physics.acquisition import Acquisition
from ..plan import plan_for
from ..request import Request
from ..runtime.progress import Progress, part_of, silent
from ..volume.grid import Box, Grid, as_box, box_shape, shifted_box, whole_box
from ..volume.intensity import IntensityScale, NormalisedView
from ..volume.resample import resample
from ..volume.volume import Volume
from .visibility import Viewer, ct_windows, marked_on

BLOCK_VOXELS = 80**3
MIN_COARSE_SAMPLES = 6
_NOTICEABLE_DB = 0.2
SMOOTH_BELOW = 0.04
"""A block is too smooth to tell if the detail that coarse sampling loses is under this share of its contrast.

Scans that were interpolated to half their spacing lose 0.01 to 0.03, and scans as acquired 0.09 to 0.4.
"""


@dataclass(frozen=True)
class Verdict:
    gains_db: dict[str, float]
    """PSNR over cubic B-spline interpolation, for each blur profile that was tried. Empty if too smooth to tell."""
    method: str | None = None
    visible_gains_db: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each profile, the gain in quiet tissue and, for CT, in each window."""
    losses: list[str] = field(default_factory=list)
    """The views in which the result is worse than interpolation, for any profile."""


def check(volume: Volume, request: Request, progress: Progress = silent, mask: Volume | None = None) -> Verdict:
    """Try `request` on a bounded block of `volume`. It is scanned with each profile that the header allows."""
    progress(0.0, "Choosing a block")
    plan = plan_for(Inputs.of(volume), replace(request, content="scan", region=()))
    volume = pipeline.on_axes_of(plan.domain, volume)
    ratios = np.maximum(volume.grid.spacing / plan.domain.spacing, 1)
    if ratios.max() < 1.05:
        raise SuperResolutionError("these settings enlarge no axis, so there is nothing to check")
    known, thickness = request.profiles_for(1)[0], request.thicknesses_for(1)[0]
    assumed = assume(volume.grid, volume.header, known, thickness, volume.name)
    across = assumed.acquisition.profiles[assumed.slice_axis]
    is_stated = assumed.thickness_source != "default" and ratios[assumed.slice_axis] >= 0.99 * ratios.max()
    relative_thickness = across.relative_thickness if is_stated else None
    ratios = np.sort(ratios)[::-1]
    intensity = IntensityScale.measure(volume)
    truth, marked = _truth(volume, intensity, request, ratios, mask)
    coarse = truth.grid.with_spacing(truth.grid.spacing * ratios)
    thickness = float(relative_thickness * coarse.spacing[0]) if relative_thickness else None
    inner = as_box(rim := np.where(ratios > 1, np.ceil(ratios), 0), truth.grid.shape - rim)
    scored = np.zeros_like(marked)
    scored[inner] = marked[inner]
    if not scored.any():
        raise SuperResolutionError("the mask marks nothing that can be scored; check that it lies on the scan")

    def scanned(profile: str, thickness: float | None) -> np.ndarray:
        return Acquisition.named(coarse, profile, thickness).forward(truth.voxels, truth.grid)

    def error(estimate: np.ndarray, grid: Grid, where: Box | np.ndarray = scored) -> float:
        difference = resample(estimate, grid, truth.grid)[where] - truth.voxels[where]
        return float(np.sqrt(np.mean(np.square(difference), dtype=np.float64)))

    if error(scanned("sinc", None), coarse, inner) <= max(SMOOTH_BELOW * truth.voxels.std(), 1e-5):
        return Verdict({})

    # Adapting would learn from the very voxels that are the truth here.
    trial = replace(
        plan.request,
        method=plan.method,
        scale=None,
        spacing=tuple(truth.grid.spacing_ijk),
        thickness=(),
        region=(),
        adapt_minutes=0,
        grid=(),
        content="scan",
    )
    shares = {"gaussian": across.gaussian, "box": across.box, "sinc": across.sinc}
    profiles = [name for name, share in shares.items() if share > 1e-6 or assumed.profile_source == "default"]
    header = replace(volume.header, thickness=thickness, slice_axis=0, sampled_band=None, is_phase=False)
    gains, visible, windows = {}, {}, ct_windows(intensity, volume.header)
    for number, profile in enumerate(profiles):
        scan = Volume(scanned(profile, thickness), coarse, volume.name, header)
        result = pipeline.enlarge(
            [scan], trial, part_of(progress, number / len(profiles), (number + 1) / len(profiles))
        )
        gains[profile] = float(
            20 * np.log10(error(scan.voxels, coarse) / error(result.volume.voxels, result.volume.grid))
        )
        interpolated = [resample(scan.voxels, coarse, truth.grid, order) for order in (1, 3)]
        restored = resample(result.volume.voxels, result.volume.grid, truth.grid)
        visible[profile] = Viewer(truth.voxels, interpolated, windows, scored).gains(restored)
    views = [{"full range": gains[profile], **visible[profile]} for profile in profiles]
    losses = [name for name in views[0] if min(each[name] for each in views) < -_NOTICEABLE_DB]
    return Verdict(gains, result.method, visible, losses)


def _truth(
    volume: Volume, intensity: IntensityScale, request: Request, ratios: np.ndarray, mask: Volume | None
) -> tuple[Volume, np.ndarray]:
    """A normalised block, to be made coarser by `ratios`, and the mask on it. Its axes go from finest to thickest."""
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

    voxels = NormalisedView(volume.voxels, intensity)
    if mask is None:
        box, marked = max(_candidates(within, size), key=lambda box: _detail(voxels, box)), np.ones(size, bool)
    else:
        box = _around(mask, volume.grid, within, size)
        marked = marked_on(volume.grid.cropped(box), mask)
    block = voxels[box]
    # An acquisition gives its slice thickness to the thickest axis, which has to be the one that is degraded most.
    spacing = volume.grid.spacing[order]
    spacing = np.minimum(spacing, spacing[0] * ratios[0] / ratios)
    return Volume(
        np.ascontiguousarray(block.transpose(order)), Grid.axis_aligned(size[order], spacing)
    ), marked.transpose(order)


def _around(mask: Volume, grid: Grid, within: Box, size: np.ndarray) -> Box:
    """A box of that size around the marked voxel nearest to the mask's middle, which itself may be unmarked."""
    points = np.argwhere(marked_on(grid.cropped(within), mask))
    if not len(points):
        raise SuperResolutionError(f"the mask {mask.name} marks nothing within the scan; check its position")
    centre = points[np.abs((points - points.mean(axis=0)) * grid.spacing).sum(axis=1).argmin()]
    starts = (centre - size // 2).clip(0, box_shape(within) - size)
    return shifted_box(as_box(starts, starts + size), within)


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
