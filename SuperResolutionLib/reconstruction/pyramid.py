"""One tile, solved from coarse to fine.

Between thick slices an edge moves farther than the prior can see. On voxels two, four or eight times as wide it does
not, and those levels cost next to nothing. Each starts the next, and has wider context than it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..physics.guide import Guide
from ..physics.operator import Operator
from ..physics.scan import Scan
from ..physics.separable import SeparableOperator
from ..runtime.progress import Progress
from ..volume.grid import Box, Grid
from ..volume.lattice import one_tile
from ..volume.orientation import reversed_axes, with_wider_voxels
from ..volume.resample import resample
from .bounds import local_bounds
from .edge_prior import STRIDE, EdgePrior
from .error_model import believed_undershoot, faintest_edge
from .guidance import GuidedEdgePrior
from .settings import Settings
from .solver import Prior, solve
from .terms import data_terms, operator_for
from .tiles import STAGE, Solved, TileSolver, parts_near

_LEAST_RATIO = 1.9
"""Slice spacing over voxel size, at the coarsest level."""
_COARSE_CONTEXT = 4

FinestPrior = Callable[[EdgePrior, Tensor], Prior]
"""From the edge prior and the start to the prior of the finest level."""


class PyramidSolver(TileSolver):
    def __init__(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: torch.device) -> None:
        self._scans, self._guides, self._grid, self._device = scans, guides, grid, device

    def solve(self, tile: Box, progress: Progress) -> Solved:
        return solve_tile(self._scans, self._grid, tile, self._device, self.finest_prior(tile), progress, self._guides)

    def finest_prior(self, tile: Box) -> FinestPrior | None:
        return None


def solve_tile(
    scans: Sequence[Scan],
    whole: Grid,
    box: Box,
    device: torch.device,
    finest: FinestPrior | None,
    progress: Progress,
    guides: Sequence[Guide] = (),
) -> Solved:
    """A box of `whole`."""
    tiles = level_tiles(whole, box, coarse_levels(scans, whole))
    fineness = max(float(sample_ratios(scans, whole).min()), 1.0)
    settings = Settings.for_fineness(fineness).for_scans(scans)
    undershoot = believed_undershoot(scans[0], settings.undershoot)
    work, done = sum(tile.voxel_count * settings.steps_at(level) for level, tile in enumerate(tiles)), 0

    def tick(voxel_count: int) -> None:
        nonlocal done
        progress(done / work, STAGE)
        done += voxel_count

    volume = None
    for level, tile in reversed(list(enumerate(tiles))):
        parts = on_level(scans, tile, level)
        operators = {n: operator_for(scan, tile, device) for n, scan in parts.items()}
        first, *others = operators.values()
        volume = start_from(first, None if volume is None else resample(volume, tiles[level + 1], tile))
        terms = data_terms(parts, operators, volume, level, fineness, merged=len(scans) > 1)
        bounds = None if level else local_bounds(first, others, scans[0].intensity, undershoot)
        about_edges = volume, settings.edges(faintest_edge(parts[0]), level), bounds
        if lending := [
            guide for guide in guides if guide.picture and guide.picture.grid.box_around(tile.corners_lps())
        ]:
            # Where slices moved, their nominal places are near enough to judge what the scan shows.
            plain = first if isinstance(first, SeparableOperator) else SeparableOperator(parts[0], tile, device)
            edges: EdgePrior = GuidedEdgePrior(*about_edges, lending, plain)
        else:
            edges = EdgePrior(*about_edges)
        prior = finest(edges, volume) if finest and not level else edges
        volume = solve(volume, terms, prior, settings.steps_at(level), partial(tick, tile.voxel_count))
    assert volume is not None
    return volume, operators


def sample_ratios(scans: Sequence[Scan], grid: Grid) -> np.ndarray:
    """[scan, axis]: the widest gap between samples, in voxels of `grid`."""
    steps = (np.linalg.norm(scan.grid.index_map_to(grid)[:3, :3], axis=0) for scan in scans)
    return np.array([step * scan.acquisition.widest_gaps for step, scan in zip(steps, scans, strict=True)])


def coarse_levels(scans: Sequence[Scan], grid: Grid) -> int:
    return max(int(np.log2(sample_ratios(scans, grid).max() / _LEAST_RATIO)), 0)


def on_level(scans: Sequence[Scan], tile: Grid, level: int) -> dict[int, Scan]:
    """The first scan and those that reach a level's tile, no finer than it."""
    return {n: part.no_finer_than(tile, order=1) if level else part for n, part in parts_near(scans, tile).items()}


def start_from(first: Operator, coarser: Tensor | None) -> Tensor:
    if coarser is None:
        return first.first_estimate()
    # What this level is the first to see goes in smoothly. The data step would paint it slice by slice, as bricks.
    return coarser.add_(first.interpolate(first.residual(coarser) * first.weights))


def level_tiles(whole: Grid, box: Box, count: int) -> list[Grid]:
    """Finest first. Each level's voxels are fixed in the whole output, so that neighbouring tiles agree."""
    tiles = [whole.cropped(box)]
    for _ in range(count):
        whole = with_wider_voxels(whole, 2)
        covering = whole.box_around(tiles[-1].corners_lps())
        assert covering is not None
        # On even voxels, like the points at which the prior measures edges.
        context = np.full(3, _COARSE_CONTEXT)
        k, j, i = (axis.reads[0] for axis in one_tile(covering, whole.shape, context, STRIDE, reversed_axes(whole)))
        tiles.append(whole.cropped((k, j, i)))
    return tiles
