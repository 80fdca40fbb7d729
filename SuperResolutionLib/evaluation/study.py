"""One evaluation's settings, applied to one case after another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import io
from ..io.segmentation import open_segmentation
from ..request import Request
from ..runtime.progress import Progress, silent
from ..volume.intensity import IntensityScale
from ..volume.labels import labels_in
from ..volume.volume import Volume
from ..volume.warp import depth_within, warp
from .cases import Case
from .comparison import Comparison, compare
from .exams import Exam, Simulation, real_exam
from .lesions import Lesions
from .structures import BONE_HU, Structure, above, labelled
from .visibility import ct_windows

_LEAST_COVERED = 0.5
"""As a share of a fine volume. A real coarse scan that covers less has probably lost its spacing or its place."""


@dataclass(frozen=True)
class Study:
    requests: Mapping[str, Request]
    """By their labels."""
    simulation: Simulation | None
    """None if the cases have real coarse scans."""
    threshold: float | None = None
    lesions: Lesions | None = None
    fine_spacing: Sequence[float] | None = None
    coarse_spacing: Sequence[float] | None = None

    def compare(self, case: Case, progress: Progress = silent) -> Comparison:
        source = io.open_source(case.fine, input_spacing=self.fine_spacing)
        fine = replace(io.read_volume(case.fine, input_spacing=self.fine_spacing), name=case.name)
        guides = [io.read_volume(path, input_spacing=self.fine_spacing, beside=[source]) for path in case.guides]
        mask = io.read_volume(case.masks[0], beside=[source]) if case.masks else None
        maps, notes = [], []
        for path in case.labels:
            segmentation = open_segmentation(path, [source], self.fine_spacing)
            for number, layer in enumerate(segmentation.layers):
                labels_in(layer)  # it refuses what is no label map
                maps.append((layer, {each.value: each.name for each in segmentation.segments if each.layer == number}))
        if self.simulation:
            if self.lesions:
                fine, lesions, names = self.lesions.inserted(self.simulation.series[0].restorable_part(fine))
                maps.append((lesions, names))
            exam = self.simulation.exam(fine, guides)
        else:
            scans = [io.read_volume(path, input_spacing=self.coarse_spacing, beside=[source]) for path in case.coarse]
            exam = real_exam(fine, scans, guides)
            if (share := exam.truth.grid.voxel_count / fine.grid.voxel_count) < _LEAST_COVERED:
                notes.append(
                    f"{case.name}: its coarse scan covers only {share:.0%} of it; if that scan's spacing is wrong, "
                    "give --coarse-spacing"
                )
        return replace(compare(exam, self.requests, progress, mask, list(self._structures(exam, maps))), notes=notes)

    def describe(self) -> list[str]:
        if not self.simulation:
            return ["Real coarse scans, taken to be in the same place and units as the fine volumes."]
        is_told = any(request.profile != ("auto",) for request in self.requests.values())
        told = f"The methods were {'' if is_told else 'not '}told the profile."
        return [f"Simulated scans: {self.simulation}. {told}", *([str(self.lesions)] if self.lesions else [])]

    def _structures(self, exam: Exam, maps: Sequence[tuple[Volume, dict[int, str]]]) -> Iterator[Structure]:
        truth = exam.truth
        if self.threshold is not None:
            yield above(f"above {self.threshold:g}", truth, self.threshold)
        elif ct_windows(IntensityScale.measure(truth), truth.header):
            yield above("bone", truth, BONE_HU)
        # A thick slice can smear a structure by about its own thickness.
        reach = max(float(exam.scans[0].grid.spacing.max()), 2 * float(truth.grid.spacing.max()))
        for layer, names in maps:
            labels = warp(np.asarray(layer.in_memory().voxels), layer.grid, truth.grid, order=0)
            yield from labelled(truth, labels * (depth_within(truth.grid, layer.grid) >= 0), names, reach)
