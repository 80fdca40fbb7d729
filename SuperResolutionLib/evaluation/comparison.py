"""Methods against interpolation, on a fine volume and its simulated or real scans."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from .. import pipeline
from ..errors import SuperResolutionError
from ..output_grid import on_grid
from ..request import Request
from ..runtime.progress import Progress, part_of, silent
from ..volume.grid import Grid
from ..volume.intensity import IntensityScale
from ..volume.resample import resample
from ..volume.volume import Volume
from ..volume.warp import warp
from .exams import Exam
from .metrics import Coverage, Scores, coverage, scores, slicewise_scores
from .rendering import VIEWS, rendered
from .slices import PLANES, pixel_aspect, upright_plane
from .structures import Agreement, Reference, Structure
from .visibility import Viewer, Windows, ct_windows, marked_on

BASELINE = "B-spline"
MEAN_BASELINE = "Mean of B-splines"
_INTERPOLATION_ORDERS = {"Linear": 1, BASELINE: 3}


@dataclass(frozen=True, eq=False)
class _Estimate:
    label: str
    voxels: np.ndarray
    seconds: float
    deviations: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Row:
    """One method on one volume."""

    label: str
    whole: Scores
    slicewise: Scores
    visible: dict[str, float]
    """Gains in dB, in quiet tissue and in each window."""
    coverage: Coverage
    structures: dict[str, Agreement]
    seconds: float
    planes: list[np.ndarray]
    deviation_planes: list[np.ndarray]
    """Empty for interpolation."""
    surfaces: list[np.ndarray]
    """One for each of the views, or none if no structure is measured."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Planes are the three through the middle, upright, with the intensity range as 0 to 1."""

    name: str
    rows: list[Row]
    truth_planes: list[np.ndarray]
    scan_planes: list[np.ndarray]
    truth_surfaces: list[np.ndarray]
    pixel_aspects: list[float]
    windows: Windows
    notes: Sequence[str] = ()
    """Warnings for the user."""

    def gain(self, row: Row) -> float:
        """Decibels of whole-volume PSNR over B-spline interpolation: of the first scan, or of all if that is better."""
        return row.whole.psnr - max(other.whole.psnr for other in self.rows if other.label in (BASELINE, MEAN_BASELINE))


def compare(
    exam: Exam,
    requests: Mapping[str, Request],
    progress: Progress = silent,
    mask: Volume | None = None,
    structures: Sequence[Structure] = (),
) -> Comparison:
    """`requests` are by their labels, and get the truth's grid. `structures` lie on that grid."""
    truth, first, grid = exam.truth, exam.scans[0], exam.truth.grid
    scored = marked_on(grid, mask) if mask else np.ones(grid.shape, bool)
    scored &= True if exam.scored is None else exam.scored
    if not scored.any():
        raise SuperResolutionError("no voxel can be scored; the mask or the coarse scan lies elsewhere")
    is_plain = mask is None and exam.scored is None
    intensity = replace(IntensityScale.measure(truth), padding=None)
    anatomy, windows = intensity.normalise(truth.voxels), ct_windows(intensity, truth.header)
    references = [each for each in (Reference(one, truth, scored) for one in structures) if each.is_measurable]

    def planes(voxels: np.ndarray, on: Grid = grid, offset: float = intensity.offset) -> list[np.ndarray]:
        cuts = (upright_plane(voxels, on, plane, [size // 2 for size in on.shape]) for plane in PLANES)
        return [((cut - offset) / intensity.span).astype(np.float16) for cut in cuts]

    def row(estimate: _Estimate) -> Row:
        voxels, deviations, normalised = estimate.voxels, estimate.deviations, intensity.normalise(estimate.voxels)
        return Row(
            estimate.label,
            scores(anatomy, normalised, None if is_plain else scored),
            slicewise_scores(truth, first, voxels) if is_plain else Scores(),
            viewer.gains(normalised),
            Coverage() if deviations is None else coverage((voxels - truth.voxels)[scored], deviations[scored]),
            _agreements(references, voxels),
            estimate.seconds,
            planes(voxels),
            [] if deviations is None else planes(deviations, offset=0),
            _surfaces(references, voxels, grid),
        )

    interpolated = list(_interpolated(exam.still, grid))
    viewer = Viewer(anatomy, [intensity.normalise(each.voxels) for each in interpolated], windows, scored)
    rows = list(map(row, chain(interpolated, _restored(exam, requests, progress))))
    scan_planes = planes(warp(first.voxels, first.grid, grid, order=0))
    surfaces, aspects = _surfaces(references, truth.voxels, grid), [pixel_aspect(grid, plane) for plane in PLANES]
    return Comparison(truth.name, rows, planes(truth.voxels), scan_planes, surfaces, aspects, windows)


def _interpolated(scans: Sequence[Volume], grid: Grid) -> Iterator[_Estimate]:
    def enlarged(scan: Volume, order: int) -> np.ndarray:
        return (resample if scan.grid.is_parallel_to(grid) else warp)(scan.voxels, scan.grid, grid, order)

    for label, order in _INTERPOLATION_ORDERS.items():
        began = time.perf_counter()
        yield _Estimate(label, enlarged(scans[0], order), time.perf_counter() - began)
    if len(scans) > 1:
        began = time.perf_counter()
        mean = np.mean([enlarged(scan, _INTERPOLATION_ORDERS[BASELINE]) for scan in scans], axis=0)
        yield _Estimate(MEAN_BASELINE, mean, time.perf_counter() - began)


def _restored(exam: Exam, requests: Mapping[str, Request], progress: Progress) -> Iterator[_Estimate]:
    for number, (label, request) in enumerate(requests.items()):
        began, step = time.perf_counter(), part_of(progress, number / len(requests), (number + 1) / len(requests))
        if request.profile != ("auto",) and exam.thicknesses:  # a method that is told the profile is told its width
            request = replace(request, thickness=exam.thicknesses)
        request = on_grid(replace(request, content="scan", uncertainty=True), exam.truth.grid)
        result = pipeline.enlarge(exam.scans, request, step, guides=exam.guides)
        yield _Estimate(label, result.volume.voxels, time.perf_counter() - began, result.uncertainty[0].voxels)


def _agreements(references: Sequence[Reference], voxels: np.ndarray) -> dict[str, Agreement]:
    by_name: dict[str, list[Agreement]] = {}
    for reference in references:
        by_name.setdefault(reference.structure.name, []).append(reference.agreement(voxels))
    return {name: Agreement(*mean_of(each)) for name, each in by_name.items()}


def _surfaces(references: Sequence[Reference], voxels: np.ndarray, grid: Grid) -> list[np.ndarray]:
    """The surfaces of all the structures at once or, since a threshold's would hide the others, of that alone."""
    if not references:
        return []
    structures = [each.structure for each in references]
    depth = np.full(grid.shape, -1e30, np.float32)
    for structure in [each for each in structures if each.label is None] or structures:
        np.maximum(depth[structure.box], structure.depth(voxels), out=depth[structure.box])
    return [rendered(depth, grid, view) for view in VIEWS]


def mean_of(rows: Sequence[Sequence[float]]) -> list[float]:
    """The mean of each column, over the rows in which it is a number."""
    values = np.array(rows, float)
    return np.ma.masked_array(values, np.isnan(values)).mean(axis=0).filled(np.nan).tolist()
