"""Methods against interpolation, on a fine volume and its simulated scan."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import pipeline
from ..errors import SuperResolutionError
from ..request import Request
from ..runtime.progress import Progress, part_of, silent
from ..volume.intensity import IntensityScale
from ..volume.resample import resample
from ..volume.volume import Volume
from .degradation import Degradation
from .metrics import Scores, scores, slicewise_scores
from .slices import PLANES, pixel_aspect, upright_plane

BASELINE = "B-spline"
_INTERPOLATION_ORDERS = {"Linear": 1, BASELINE: 3}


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

    def gain(self, row: Row) -> float:
        """Decibels of whole-volume PSNR over B-spline interpolation."""
        return row.whole.psnr - next(other.whole.psnr for other in self.rows if other.label == BASELINE)


def compare(
    fine: Volume, degradation: Degradation, contenders: Sequence[Contender], progress: Progress = silent
) -> Comparison:
    fine = degradation.restorable_part(fine)
    intensity = IntensityScale.measure(fine)
    if intensity.lowest == intensity.highest:
        raise SuperResolutionError("all its voxels have one value")
    # Padding and missing values are no anatomy, so no method is scored on them.
    anatomy = intensity.normalise(fine.voxels)
    truth = replace(fine, voxels=intensity.restore(anatomy.copy(), np.float32))
    coarse = degradation.scan(truth)

    def planes(volume: Volume) -> list[np.ndarray]:
        middle = [size // 2 for size in volume.grid.shape]
        cuts = (upright_plane(volume.voxels, volume.grid, plane, middle) for plane in PLANES)
        return [((cut - intensity.offset) / intensity.span).astype(np.float16) for cut in cuts]

    rows = []
    for label, estimate, seconds in _estimates(coarse, truth, contenders, progress):
        whole = scores(anatomy, replace(intensity, padding=None).normalise(estimate))
        slicewise = slicewise_scores(truth, coarse, estimate)
        rows.append(Row(label, whole, slicewise, seconds, planes(replace(truth, voxels=estimate))))
    aspects = [pixel_aspect(truth.grid, plane) for plane in PLANES]
    return Comparison(fine.name, rows, planes(truth), planes(coarse), aspects)


def _estimates(
    coarse: Volume, truth: Volume, contenders: Sequence[Contender], progress: Progress
) -> Iterator[tuple[str, np.ndarray, float]]:
    """Each method's label, voxels and seconds."""
    for label, order in _INTERPOLATION_ORDERS.items():
        began = time.perf_counter()
        voxels = resample(coarse.voxels, coarse.grid, truth.grid, order)
        yield label, voxels, time.perf_counter() - began
    for number, contender in enumerate(contenders):
        request = replace(contender.request, spacing=tuple(truth.grid.spacing_ijk))
        began = time.perf_counter()
        result = pipeline.enlarge(
            [coarse], request, part_of(progress, *(np.array([number, number + 1]) / len(contenders)))
        )
        yield contender.label, result.volume.voxels, time.perf_counter() - began
