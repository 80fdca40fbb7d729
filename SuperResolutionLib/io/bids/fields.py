"""What a result inherits from its input's BIDS fields."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ...volume.grid import Grid
from ..source import Source
from .harmless import harmless_fields

_OF_THE_SLICES = ("SliceTiming", "SliceEncodingDirection")
_OF_THE_AXES = ("ImageOrientationPatientDICOM", "InPlanePhaseEncodingDirectionDICOM", "PhaseEncodingAxis")
_READOUT_TIMES = ("EffectiveEchoSpacing", "TotalReadoutTime")
_OF_THE_READOUT = (
    "PhaseEncodingDirection",
    "ReconMatrixPE",
    *_READOUT_TIMES,
    *(f"Estimated{t}" for t in _READOUT_TIMES),
)


def carried_over(source: Source, new: Grid) -> dict[str, Any]:
    """The fields that still hold on the grid `new` and cannot identify anyone, with their geometry corrected."""
    old, header = source.grid, source.frames[0].header
    kept = harmless_fields(source.fields, header.modality)
    to_new = np.linalg.solve(_directions(new), _directions(old))
    slice_axis = 2 - (old.thick_axis if header.slice_axis is None else header.slice_axis)
    along = int(np.abs(to_new[:, slice_axis]).argmax())
    is_same_plane = to_new[slice_axis, slice_axis] > 0.999
    has_same_spacing = is_same_plane and np.isclose(new.spacing_ijk[along], old.spacing_ijk[slice_axis], rtol=1e-3)
    if not has_same_spacing:
        spacing = round(float(new.spacing_ijk[along]), 6)
        kept |= {key: spacing for key in ("SliceThickness", "SpacingBetweenSlices") if key in kept}
    if not (has_same_spacing and new.size_ijk[along] == old.size_ijk[slice_axis]):
        timing = {key: kept.pop(key) for key in _OF_THE_SLICES if key in kept}
        is_perfusion = "ArterialSpinLabelingType" in kept or "RepetitionTimePreparation" in kept
        if is_perfusion and abs(to_new[along, slice_axis]) > 0.999:
            kept |= _nearest_timing(timing, old, new, slice_axis, along)
    if not np.allclose(to_new, np.eye(3), atol=1e-3):
        kept = {key: value for key, value in kept.items() if key not in _OF_THE_AXES}
    readout = {key: kept.pop(key) for key in _OF_THE_READOUT if key in kept}
    return kept | _readout(readout, to_new, old, new)


def _nearest_timing(fields: dict[str, Any], old: Grid, new: Grid, was: int, now: int) -> dict[str, Any]:
    """Perfusion is quantified with each slice's delay, so a new slice takes the time of the nearest acquired one.

    `was` and `now` are the slice axes, with 0 for i.
    """
    times = fields.get("SliceTiming")
    if not isinstance(times, list) or len(times) != old.size_ijk[was]:
        return {}
    times = times[::-1] if str(fields.get("SliceEncodingDirection")).endswith("-") else times
    centres = np.outer(range(new.size_ijk[now]), np.eye(3)[2 - now])
    nearest = np.rint(old.to_index(new.to_lps(centres))[:, 2 - was]).astype(int).clip(0, len(times) - 1)
    return {"SliceTiming": [times[n] for n in nearest], "SliceEncodingDirection": "ijk"[now]}


def _readout(fields: dict[str, Any], to_new: np.ndarray, old: Grid, new: Grid) -> dict[str, Any]:
    """Distortion correction takes these in voxels of the file, so they change with its grid."""
    if not (stated := re.fullmatch(r"([ijk])(-?)", str(fields.get("PhaseEncodingDirection")))):
        return fields if new.shape[1:] == old.shape[1:] and np.allclose(to_new, np.eye(3), atol=1e-3) else {}
    was = "ijk".index(stated[1])
    now = int(np.abs(to_new[:, was]).argmax())
    if abs(to_new[now, was]) < 0.999:
        return {}
    fields["PhaseEncodingDirection"] = "ijk"[now] + "-" * bool((to_new[now, was] < 0) != bool(stated[2]))
    if "ReconMatrixPE" in fields:
        fields["ReconMatrixPE"] = new.size_ijk[now]
    # The shift in mm for each Hz stays: the readout time times the spacing, and the echo spacing times the extent.
    finer = old.spacing_ijk[was] / new.spacing_ijk[now]
    factors = {"TotalReadoutTime": finer, "EffectiveEchoSpacing": finer * old.size_ijk[was] / new.size_ijk[now]}
    factors |= {f"Estimated{key}": by for key, by in factors.items()}
    scaled = {key: fields[key] * by for key, by in factors.items() if isinstance(fields.get(key), int | float)}
    return fields | {key: float(f"{value:.7g}") for key, value in scaled.items()}


def _directions(grid: Grid) -> np.ndarray:
    """Columns: i, j and k in LPS."""
    return grid.ijk_to_lps[:3, :3] / grid.spacing_ijk
