"""The grid of a DICOM stack, from each slice's own position. Gantry tilt becomes a sheared grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...errors import SuperResolutionError
from ...volume.slices import POSITION_ROUNDING, even_lattice
from .slices import Slice
from .stack import Stack

_SAME_PLACE_MM = 1e-4
_MOST_FILLED_IN = 8  # even slices for each real one
_FRAME_ORDER = ("TemporalPositionIndex", "TemporalPositionIdentifier", "FrameReferenceTime", "TriggerTime", "EchoTime")


@dataclass(frozen=True, eq=False)
class Layout:
    frames: list[list[Slice]]
    """[frame][k]"""
    depth: int
    ijk_to_lps: np.ndarray | None = None
    uneven_k: np.ndarray | None = None
    """The slices as continuous k indices of the grid, if they do not lie on it."""
    thicknesses: np.ndarray | None = None
    """The thicknesses of each slice, in mm along k."""
    notes: tuple[str, ...] = ()


def lay_out(stack: Stack, name: str) -> Layout:
    if not stack.plane.size:
        return Layout([sorted(stack.slices, key=_stored_order)], len(stack.slices))
    left, _, right = np.linalg.svd(stack.plane[:6].reshape(2, 3), full_matrices=False)
    along_i, along_j = left @ right  # made exactly perpendicular, since headers round them
    normal = np.cross(along_i, along_j)
    frames, notes = _frames(stack.slices, normal, name)
    points = np.array([piece.numbers("ImagePositionPatient") for piece in frames[0]])
    heights = (points - points[0]) @ normal

    pixel = stack.plane[6:].min()
    rise = (points[-1] - points[0]) / heights[-1]  # the move for each mm along the normal
    if np.linalg.norm(rise - normal) * heights[-1] < 2 * POSITION_ROUNDING * pixel:
        rise = normal
    elif np.linalg.norm(points - points[0] - np.outer(heights, rise), axis=1).max() < pixel / 2:
        tilt = np.degrees(np.arccos(min(1 / np.linalg.norm(rise), 1)))
        notes.append(f"{name} has a gantry tilt of {tilt:.1f} degrees, so its grid is sheared.")
    every_slice = np.array([[piece.numbers("ImagePositionPatient") for piece in frame] for frame in frames])
    if np.linalg.norm(every_slice - points[0] - np.outer(heights, rise), axis=-1).max() >= pixel / 2:
        raise SuperResolutionError(
            f"the slices of {name} are shifted against each other and form no grid; keep one acquisition in the folder"
        )

    first, step, depth, uneven = even_lattice(heights)
    if depth > _MOST_FILLED_IN * len(heights):
        raise SuperResolutionError(
            f"{name} has a gap of {np.diff(heights).max():.4g} mm among slices {step:.3g} mm apart; "
            "restore the missing slices, or keep one block of them in the folder"
        )
    if uneven:
        gaps = np.diff(heights)
        notes.append(
            f"The {len(heights)} slices of {name} are {gaps.min():.3g} to {gaps.max():.3g} mm apart; "
            f"each is taken where it lies, within a grid of {depth} slices {step:.3g} mm apart."
        )
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3] = np.transpose(
        [along_i * stack.plane[7], along_j * stack.plane[6], rise * step, points[0] + rise * first]
    )
    thicknesses = np.array([float(piece.get("SliceThickness", 0)) for piece in frames[0]]) * np.linalg.norm(rise)
    stated = thicknesses if thicknesses.min() > 0 else None
    return Layout(frames, depth, ijk_to_lps, (heights - first) / step if uneven else None, stated, tuple(notes))


def _stored_order(piece: Slice) -> list[float]:
    return [float(piece.get("InstanceNumber", 0)), piece.frame]


def _frame_order(piece: Slice) -> list[float]:
    return [*(float(piece.get(keyword, 0)) for keyword in _FRAME_ORDER), piece.acquired or 0, *_stored_order(piece)]


def _frames(slices: list[Slice], normal: np.ndarray, name: str) -> tuple[list[list[Slice]], list[str]]:
    """Slices at one place belong to successive frames."""
    heights = np.array([piece.numbers("ImagePositionPatient") for piece in slices]) @ normal
    order = np.argsort(heights, kind="stable")
    gaps = np.diff(heights[order])
    same = max(_SAME_PLACE_MM, min(0.01 * gaps.max(), 0.01 * float(slices[0].get("SliceThickness", 0))))
    places = [[slices[n] for n in group] for group in np.split(order, np.flatnonzero(gaps > same) + 1)]
    if len(places) < 2:
        raise SuperResolutionError(f"all the images of {name} lie in one plane, so it is not a volume")
    counts = [len(place) for place in places]
    if max(counts) > 1:
        places = [sorted(place, key=_frame_order) for place in places]
        if min(counts) == max(counts) and len({tuple(piece.weighting for piece in place) for place in places}) > 1:
            places = [sorted(place, key=lambda piece: piece.weighting) for place in places]  # numbered in no order
    notes = []
    if min(counts) < max(counts):
        if np.median(counts) > 1:
            raise SuperResolutionError(
                f"{name} has between {min(counts)} and {max(counts)} images at each slice position; "
                "some of its frames are incomplete, so copy the series again"
            )
        notes.append(f"{len(slices) - len(places)} slice(s) of {name} repeat a position; the first of each is used.")
    return [list(frame) for frame in zip(*places, strict=False)], notes
