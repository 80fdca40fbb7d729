"""The other contrasts of an exam: each aligned to the scan, made sharp enough to guide it, and guided by it in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .calibration.description import describe
from .calibration.guide import find_motion, guide_on
from .physics.guide import Guide
from .physics.scan import Scan
from .plan import Plan, plan_for_contrast, plan_for_first_pass
from .result import GuideReport
from .runtime.progress import Progress, part_of
from .volume.volume import Volume


@dataclass(frozen=True, eq=False)
class Contrast:
    """Both volumes are in the scanner's units, and all three are aligned to the first input."""

    volume: Volume
    scan: Scan
    sharp: Volume | None
    """What lends its edges: the volume itself if it is fine, or else its own result. Not every method needs one."""


Enlarge = Callable[[Plan, Volume, Sequence[Contrast], Progress], Volume]
"""Gives a volume's result under a plan, guided by contrasts that are aligned to it already."""


def aligned_contrasts(
    volumes: Sequence[Volume], first: Scan, plan: Plan, enlarge: Enlarge, progress: Progress
) -> tuple[list[Contrast], tuple[GuideReport, ...]]:
    """Every guide is aligned, and so may be refused, before any is enlarged."""
    from .calibration.region import Region  # slow to load, and of no use to a plain job

    contrasts, reports = [], []
    for number, volume in enumerate(volumes):
        progress(0.3 * number / len(volumes), "Aligning the guide")
        scan, _, _ = describe(volume, plan.request.guide_profile)
        motion, explained = find_motion(scan, first, plan.domain)
        contrasts.append(Contrast(replace(volume, grid=volume.grid.moved(motion)), scan.with_motion(motion), None))
        reports.append(GuideReport(volume.name, *Region(plan.domain).size_of(motion), explained, pose=motion.tolist()))
    assert plan.algorithm
    for number, contrast in enumerate(contrasts):
        if plan.algorithm.fits_guides or not (number in plan.lending or plan.request.sharpen_guides):
            continue
        sharp = contrast.volume
        if own := plan_for_first_pass(sharp, plan):
            step = part_of(progress, 0.3 + 0.7 * number / len(volumes), 0.3 + 0.7 * (number + 1) / len(volumes))
            sharp = enlarge(own, sharp, (), step)
            reports[number] = replace(reports[number], enlarged_by=own.method)
        contrasts[number] = replace(contrast, sharp=sharp)
    return contrasts, tuple(reports)


def guides_for(plan: Plan, contrasts: Sequence[Contrast]) -> list[Guide]:
    guides = (guide_on(plan.domain, contrasts[number].scan, contrasts[number].sharp) for number in plan.lending)
    return [guide for guide in guides if guide]


def sharpened(
    contrasts: Sequence[Contrast], first: Contrast, plan: Plan, enlarge: Enlarge, progress: Progress
) -> tuple[Volume, ...]:
    """Each contrast's result on the plan's grid, guided by the first input and by the other contrasts."""
    assert plan.algorithm
    first = replace(first, sharp=None) if plan.algorithm.fits_guides else first
    results = []
    for number, contrast in enumerate(contrasts):
        others = [first, *(other for other in contrasts if other is not contrast)]
        own = plan_for_contrast(contrast.volume, [other.volume for other in others], plan)
        step = part_of(progress, number / len(contrasts), (number + 1) / len(contrasts))
        results.append(enlarge(own, contrast.volume, others, step))
    return tuple(results)
