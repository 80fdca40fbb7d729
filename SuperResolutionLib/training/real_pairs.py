"""A source of the unrolled network's examples: pairs of real coarse and fine scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from ..networks.mtvnet.unrolled.problem import coarsest_first
from ..physics.acquisition import Acquisition
from ..physics.noise import sample_blocks, white_noise
from ..physics.operator import as_tensor
from ..physics.scan import Scan
from ..volume.grid import Grid, as_box, intersection, whole_box
from .cache import Entry
from .places import core_start, pick_place
from .problem_examples import Draw
from .scanners import Scanner, believed


class RealPairs:
    def __init__(self, entries: Sequence[Entry], profile: str | None, edge: int, device: torch.device) -> None:
        self._entries, self._profile, self._edge, self._device = entries, profile, edge, device
        self._scan = lru_cache(None)(self._describe)

    def __call__(self, step: int, example: int, rng: np.random.Generator) -> Draw:
        number, place = pick_place(self._entries, rng)
        fine, scan, edge = self._entries[number].fine, self._scan(number), self._edge
        start = core_start(place, edge, fine.grid.shape, rng) // 2 * 2
        box = as_box(start, start + edge)
        truth, tile = fine.voxels[intersection(box, whole_box(fine.grid.shape))], fine.grid.cropped(box)
        truth = np.pad(truth, [(0, edge - size) for size in truth.shape], "edge")
        order, flipped = list(coarsest_first(scan, tile)), np.flatnonzero(rng.random(3) < 0.5)
        new_to_old = np.eye(4)
        new_to_old[flipped, flipped], new_to_old[flipped, 3] = -1, edge - 1
        rotated = Grid(tile.shape, tile.index_to_lps @ new_to_old[:, [*order, 3]])
        part = scan.cropped(scan.acquisition.samples_within(tile)).rotated_to(rotated)
        return measured_draw(np.flip(truth, tuple(flipped)).transpose(order).copy(), rotated, part, self._device)

    def _describe(self, number: int) -> Scan:
        coarse, fine = self._entries[number].coarse, self._entries[number].fine
        assert coarse is not None
        scan = believed(Acquisition.named(coarse.grid, "box"), coarse.header, self._profile or "auto")
        scan = replace(scan, voxels=coarse.voxels, noise=white_noise(sample_blocks(coarse.voxels)))
        return scan.no_finer_than(fine.grid)


def measured_draw(truth: np.ndarray, tile: Grid, scan: Scan, device: torch.device) -> Draw:
    """A cube of anatomy on `tile` with its real scan, whose axes run along the tile's."""
    voxels, samples = scan.voxels[scan.acquisition.samples_within(tile)], np.zeros((1, *tile.shape), np.float32)
    samples[0][whole_box(voxels.shape)] = voxels
    scanner = Scanner.of([(scan, scan.acquisition)], tile, 1, device)
    return Draw(as_tensor(truth, device), scanner, scan.noise, as_tensor(samples, device))
