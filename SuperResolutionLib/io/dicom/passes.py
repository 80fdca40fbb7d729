"""One DICOM series can hold several passes over the same anatomy, such as contrast phases. They must not be blended."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from .slices import Slice

_TELLS_PASSES_APART = ("AcquisitionNumber", "ContrastBolusAgent", "ConvolutionKernel", "KVP", "StackID")
_SAME_PLACE_MM = 0.05

Group = list[int]
"""Numbers of slices."""


def separate_passes(slices: list[Slice], normal: np.ndarray) -> list[list[Slice]]:
    """Passes that continue each other stay together, and so do those at the same places, which are 4D frames."""
    heights = np.array([piece.numbers("ImagePositionPatient") for piece in slices]) @ normal
    thickness = float(slices[0].get("SliceThickness", 0))
    order = sorted(range(len(slices)), key=lambda n: (slices[n].acquired or 0, slices[n].get("InstanceNumber", 0)))
    named: dict[str, Group] = {}
    for n in order:
        named.setdefault(str([slices[n].get(keyword) for keyword in _TELLS_PASSES_APART]), []).append(n)
    groups = list(named.values())
    # An MRI is often acquired as its odd and then its even slices, which together cover the anatomy once.
    is_ct = slices[0].get("Modality") == "CT"
    may_share_out = not is_ct and len({piece.get("ContrastBolusAgent") for piece in slices}) == 1
    is_unnamed = len(groups) in (1, len(slices)) and len(_places(heights)) == len(heights)
    if is_unnamed and (thickness or (is_ct and len({piece.acquired for piece in slices}) > 1)):
        groups, may_share_out = _even_runs(order, heights), True

    def collide(first: np.ndarray, second: np.ndarray) -> bool:
        if first.shape == second.shape and np.abs(first - second).max() <= max(_SAME_PLACE_MM, 0.1 * thickness):
            return False
        low, high = max(first[0], second[0]) - _SAME_PLACE_MM, min(first[-1], second[-1]) + _SAME_PLACE_MM
        shared = [places[(low <= places) & (places <= high)] for places in (first, second)]
        if min(map(len, shared)) < 2 or sum(map(len, shared)) < 5:  # blocks often meet with a slice or two to spare
            return False
        return not (may_share_out and thickness and np.diff(np.sort(np.concatenate(shared))).min() > 0.9 * thickness)

    passes: list[tuple[Group, dict[bytes, np.ndarray]]] = []
    for group in groups:
        places = _places(heights[group])
        home = next((one for one in passes[::-1] if not any(collide(places, old) for old in one[1].values())), None)
        if home is None:
            passes.append(home := ([], {}))
        home[0].extend(group)
        if len(places) > 1:
            home[1][places.tobytes()] = places
    return [[slices[n] for n in sorted(group)] for group, _ in passes]


def _places(heights: np.ndarray) -> np.ndarray:
    """Rising, and each once."""
    heights = np.sort(heights)
    return heights[np.diff(heights, prepend=-np.inf) > _SAME_PLACE_MM]


def _even_runs(order: Group, heights: np.ndarray) -> list[Group]:
    """Where no attribute names the passes, each shows as slices that follow one another by a constant step."""
    runs = [order[:1]]
    for before, n in pairwise(order):
        run = runs[-1]
        if len(run) > 1 and not np.isclose(heights[n] - heights[before], heights[run[1]] - heights[run[0]], rtol=0.1):
            runs.append([])
        runs[-1].append(n)
    return runs if 4 * len(runs) <= len(order) else [order]  # numbers in no order say nothing
