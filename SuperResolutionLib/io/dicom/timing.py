"""What separates the frames of a 4D DICOM series."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..source import FrameAxis
from .slices import Slice

_EVEN = 0.02
"""As a share of a step: how far scanners' clocks stray from the sequence's own timing."""


def frame_timing(frames: Sequence[Sequence[Slice]], name: str) -> tuple[float, FrameAxis | None, tuple[str, ...]]:
    """The step in seconds (1 if none is stated), each frame's time or weighting, and notes."""
    first = frames[0][0]
    is_continuous = first.get("MRAcquisitionType") != "3D" and "EP" in first.get("ScanningSequence", "EP")
    stated = float(first.get("TemporalResolution") or (is_continuous and first.get("RepetitionTime")) or 0) / 1000
    times = _rising(frames, lambda piece: piece.get("FrameReferenceTime"), 1e-3)
    if times is None:
        times = _rising(frames, lambda piece: piece.get("TriggerTime"), 1e-3)
    if times is None and (times := _rising(frames, lambda piece: piece.acquired, 1)) is not None:
        times = np.round(times - times[0], 6)

    axis, step, notes = None, stated or 1.0, []
    if times is not None:
        axis, steps = FrameAxis.of("time", "s", times), np.diff(times)
        step = stated if abs(axis.step - stated) < _EVEN * stated else axis.step
        if np.ptp(steps) > 5 * _EVEN * step:
            notes.append(
                f"The frames of {name} are {steps.min():.4g} to {steps.max():.4g} s apart. DICOM and NRRD keep each "
                "frame's time, and other formats only the mean step."
            )
    elif stated:
        axis = FrameAxis.of("time", "s", stated * np.arange(len(frames)))
    for label, unit, keyword in (("echo time", "ms", "EchoTime"), ("b-value", "s/mm2", "DiffusionBValue")):
        if np.ptp(values := [float(frame[0].get(keyword, 0)) for frame in frames]) > 0.1:
            notes.append(f"The frames of {name} differ in {label}; a DICOM output keeps each one's.")
            axis = FrameAxis.of(label, unit, values) if len(set(values)) == len(values) else axis
    return step, axis, tuple(notes)


def _rising(frames: Sequence[Sequence[Slice]], clock: Callable[[Slice], object], unit: float) -> np.ndarray | None:
    """Each frame's earliest time in seconds, if every frame is later than the one before."""
    times = unit * np.array([[clock(piece) for piece in frame] for frame in frames], np.float64).min(axis=1)
    return times if (np.diff(times) > 0).all() else None
