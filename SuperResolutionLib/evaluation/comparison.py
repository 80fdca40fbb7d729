"""Methods against interpolation, on a fine volume and its simulated or real scan."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from .. import pipeline
from ..errors import SuperResolutionError
from ..plan import on_grid
from ..request import Request
from ..runtime.progress import Progress, part_of, silent
from ..volume.grid import Grid, whole_box
from ..volume.intensity import IntensityScale
from ..volume.resample import resample
from ..volume.volume import Volume
from ..volume.warp import depth_within, warp
from .degradation import Degradation
from .metrics import Scores, scores, slicewise_scores
from .slices import PLANES, pixel_aspect, upright_plane
from .visibility import Viewer, Windows, ct_windows, marked_on

BASELINE = "B-spline"
_INTERPOLATION_ORDERS = {"Linear": 1, BASELINE: 3}
_Estimate = tuple[str, np.ndarray, float]
"""A method's label, voxels and seconds."""


@dataclass(frozen=True)
class Contender:
    label: str
    request: Request
    """Its spacing is filled in for each volume."""


@dataclass(frozen=True, eq=False)
class Row:
    """One method on one volume."""

    label: str
    whole: Scores
    slicewise: Scores
    visible: dict[str, float]
    """Gains in dB, in quiet tissue and in each window."""
    seconds: float
    planes: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Planes are the three through the middle, upright, with the intensity range as 0 to 1."""

    name: str
    rows: list[Row]
    truth_planes: list[np.ndarray]
    scan_planes: list[np.ndarray]
    pixel_aspects: list[float]
    windows: Windows

    def gain(self, row: Row) -> float:
        """Decibels of whole-volume PSNR over B-spline interpolation."""
        return row.whole.psnr - next(other.whole.psnr for other in self.rows if other.label == BASELINE)


def compare(
    fine: Volume,
    scanner: Degradation | Volume,
    contenders: Sequence[Contender],
    progress: Progress = silent,
    mask: Volume | None = None,
) -> Comparison:
    """`scanner` simulates the coarse scan, or is a real one in the same place and units."""
    if isinstance(scanner, Degradation):
        fine = scanner.restorable_part(fine)
    elif box := fine.grid.box_around(scanner.grid.corners_lps()):
        fine = fine.cropped(box)
    intensity = IntensityScale.measure(fine)
    if intensity.lowest == intensity.highest:
        raise SuperResolutionError("all its voxels have one value")
    # Padding and missing values are no anatomy, so no method is scored on them.
    anatomy = intensity.normalise(fine.voxels)
    truth = replace(fine, voxels=intensity.restore(anatomy.copy(), np.float32))
    scored = marked_on(truth.grid, mask) if mask else np.ones(truth.grid.shape, bool)
    if isinstance(scanner, Degradation):
        coarse = scanner.scan(truth)
        requests = [replace(each.request, spacing=tuple(truth.grid.spacing_ijk)) for each in contenders]
    else:
        own, voxels = IntensityScale.measure(scanner), np.asarray(scanner.voxels[whole_box(scanner.grid.shape)])
        coarse = replace(scanner, voxels=own.restore(own.normalise(voxels), np.float32))
        requests = [on_grid(each.request, truth.grid) for each in contenders]
        scored &= (depth_within(truth.grid, coarse.grid) >= 0) & ~intensity.is_blank(fine.voxels)
    if not scored.any():
        raise SuperResolutionError("no voxel can be scored; the mask or the coarse scan lies elsewhere")
    is_plain = isinstance(scanner, Degradation) and mask is None

    def planes(volume: Volume) -> list[np.ndarray]:
        middle = [size // 2 for size in volume.grid.shape]
        cuts = (upright_plane(volume.voxels, volume.grid, plane, middle) for plane in PLANES)
        return [((cut - intensity.offset) / intensity.span).astype(np.float16) for cut in cuts]

    normalised, windows = replace(intensity, padding=None).normalise, ct_windows(intensity, fine.header)
    interpolated = list(_interpolated(coarse, truth.grid))
    viewer = Viewer(anatomy, [normalised(voxels) for _, voxels, _ in interpolated], windows, scored)
    rows = []
    labelled = dict(zip((each.label for each in contenders), requests, strict=True))
    for label, estimate, seconds in chain(interpolated, _restored(coarse, labelled, progress)):
        whole, visible = (
            scores(anatomy, normalised(estimate), None if is_plain else scored),
            viewer.gains(normalised(estimate)),
        )
        slicewise = slicewise_scores(truth, coarse, estimate) if is_plain else Scores()
        rows.append(Row(label, whole, slicewise, visible, seconds, planes(replace(truth, voxels=estimate))))
    aspects = [pixel_aspect(truth.grid, plane) for plane in PLANES]
    if isinstance(scanner, Volume):
        coarse = Volume(warp(coarse.voxels, coarse.grid, truth.grid, order=0), truth.grid)
    return Comparison(fine.name, rows, planes(truth), planes(coarse), aspects, windows)


def _interpolated(coarse: Volume, grid: Grid) -> Iterator[_Estimate]:
    for label, order in _INTERPOLATION_ORDERS.items():
        began = time.perf_counter()
        voxels = (resample if coarse.grid.is_parallel_to(grid) else warp)(coarse.voxels, coarse.grid, grid, order)
        yield label, voxels, time.perf_counter() - began


def _restored(coarse: Volume, requests: dict[str, Request], progress: Progress) -> Iterator[_Estimate]:
    for number, (label, request) in enumerate(requests.items()):
        began, step = time.perf_counter(), part_of(progress, number / len(requests), (number + 1) / len(requests))
        result = pipeline.enlarge([coarse], replace(request, content="scan"), step)
        yield label, result.volume.voxels, time.perf_counter() - began
