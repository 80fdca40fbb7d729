"""One tile's field, fitted from coarse to fine: its grids are refined as the lattice that it is fitted on is."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...networks.inr.field import TwoFactorField
from ...physics.guide import Guide
from ...physics.operator import Operator, as_tensor
from ...physics.scan import Scan
from ...runtime.products import product
from ...runtime.progress import Progress
from ...runtime.transfers import constant
from ...volume.grid import Box, Grid
from ...volume.matrices import along_axes, box_matrix
from ...volume.orientation import reversed_axes
from ...volume.resample import resample
from ...volume.warp import depth_within, voxel_extent
from ..bounds import local_bounds
from ..error_model import believed_undershoot, faintest_edge
from ..guidance import edge_points
from ..pyramid import coarse_levels, level_tiles, on_level, sample_ratios, start_from
from ..settings import Settings
from ..terms import data_terms, operator_for
from ..tiles import STAGE, Solved, TileSolver
from .fitting import Fit, field_for, finest_lookups
from .objective import Contrast, Objective
from .preconditioner import Modes

COARSE_STEPS = (Fit.step_basis,) * 12
FINEST_STEPS = (
    *(Fit.step_basis,) * 2,
    *(Fit.step_basis, Fit.step_coefficients) * 2,
    Fit.step_basis,
    Fit.step_repeating_basis,
    Fit.step_coefficients,
    Fit.step_output_layer,
    Fit.step_hidden_layer,
)
_COARSE_EDGES: dict[str, Any] = {"exponent": 0.45, "window": 1.8, "isotropy": 0.005}
_FINEST_EDGES: dict[str, Any] = {"window": 1.0, "isotropy": 0.015}
"""In place of the edge prior's own. This fit comes nearer to the minimum, where those join a scalp to its skull."""
_SHARED_EDGES: dict[str, Any] = {"exponent": 0.4, "window": 0.8}
"""At the finest level. Several contrasts show an edge's direction in a smaller window, and make it look stronger."""
_UNDER_DAMPING = 3.0
"""Times a scan's regularisation: how much less of its residual goes into the interpolation under the field."""


@dataclass(frozen=True, eq=False)
class FittedTile:
    """The first contrast's."""

    volume: Tensor
    operators: dict[int, Operator]
    field: TwoFactorField
    rendered: Tensor
    """The field's part of `volume`. The rest is the interpolation under it, and what the bounds cut off."""


class _OnLevel:
    """One contrast's scans, as one lattice of the fit sees them."""

    def __init__(
        self, scans: Sequence[Scan], whole: Grid, tile: Grid, level: int, coarser: Tensor | None, device: torch.device
    ) -> None:
        self.scans = on_level(scans, tile, level)
        self.operators = {number: operator_for(scan, tile, device) for number, scan in self.scans.items()}
        fineness = max(float(sample_ratios(scans, whole).min()), 1.0)
        self.settings = Settings.for_fineness(fineness).for_scans(scans)
        self.edges = self.settings.edges(faintest_edge(self.scans[0]), level)
        self.edges = replace(self.edges, **(_COARSE_EDGES if level else _FINEST_EDGES))
        self.start = start_from(self.operators[0], coarser).contiguous()
        self.terms = data_terms(self.scans, self.operators, self.start, level, fineness, merged=len(scans) > 1)
        self.under = _without_kinks(self.operators[0].first_estimate(), self.scans[0], tile)
        # No grid of the field is fine enough for all the detail within each scan's slices, so this has to hold it.
        for scan, term in reversed(list(zip(self.scans.values(), self.terms, strict=True))):
            operator = term.operator
            missed = operator.weigh_bands((term.samples - operator.forward(self.under)) * operator.weights)
            detail = _without_kinks(operator.interpolate(operator.sharpen(missed)), scan, tile)
            self.under = self.under.add(detail, alpha=1 / (1 + _UNDER_DAMPING * term.regularisation))


def _without_kinks(interpolated: Tensor, scan: Scan, tile: Grid) -> Tensor:
    """Linear interpolation bends at each slice, more sharply than the field could undo."""
    shares = (voxel_extent(scan.grid, tile) - 1).clip(0, 1).round(3)
    matrices = [
        constant(box_matrix(np.arange(size), size, 1 + share), interpolated.device) if share else None
        for size, share in zip(tile.shape, shares, strict=True)
    ]
    return along_axes(matrices, interpolated, product).contiguous()


class FieldSolver(TileSolver):
    def __init__(
        self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: torch.device, without: Collection[str]
    ) -> None:
        self._scans, self._guides, self._grid, self._device, self._without = scans, guides, grid, device, without

    def solve(self, tile: Box, progress: Progress) -> Solved:
        fitted = self.fit(tile, progress)
        return fitted.volume, fitted.operators

    @torch.no_grad()
    def fit(self, tile: Box, progress: Progress) -> FittedTile:
        tiles = level_tiles(self._grid, tile, coarse_levels(self._scans, self._grid))
        reaching = (guide.scan for guide in self._guides if guide.scan.grid.box_around(tiles[0].corners_lps()))
        groups = [self._scans, *([scan] for scan in reaching)]
        schedules = [FINEST_STEPS, *[COARSE_STEPS] * (len(tiles) - 1)]
        work, done = sum(grid.voxel_count * len(steps) for grid, steps in zip(tiles, schedules, strict=True)), 0
        starts: Sequence[Tensor | None] = [None] * len(groups)
        for level, grid in reversed(list(enumerate(tiles))):
            contrasts = [
                _OnLevel(scans, self._grid, grid, level, start, self._device)
                for scans, start in zip(groups, starts, strict=True)
            ]
            field, fit = self._begin(contrasts, grid, level)
            for step in schedules[level]:
                progress(done / work, STAGE)
                step(fit)
                done += grid.voxel_count
            if level:
                starts = list(resample(fit.volumes, grid, tiles[level - 1]))
        own, rendered = contrasts[0], fit.render()[0]
        first, *others = own.operators.values()
        undershoot = believed_undershoot(self._scans[0], own.settings.undershoot)
        volume = (own.under + rendered).clamp_(*local_bounds(first, others, self._scans[0].intensity, undershoot))
        return FittedTile(volume, own.operators, field, rendered)

    def _begin(self, contrasts: Sequence[_OnLevel], tile: Grid, level: int) -> tuple[TwoFactorField, Fit]:
        scans = [scan for contrast in contrasts for scan in contrast.scans.values()]
        ratios = np.max([voxel_extent(scan.grid, tile) for scan in scans], axis=0)
        # The same corner of the patient, however the volume is stored.
        corner = np.isin(range(3), reversed_axes(self._grid)) * np.array(self._grid.shape) - 0.5
        anchor = (tile.to_index(self._grid.to_lps(corner)) + 0.5).round(5)
        band = scans[0].band if len(scans) == 1 else 1.0
        field = field_for(tile.shape, anchor, ratios, band, len(contrasts), self._without).to(self._device)
        lookups, parts = finest_lookups(field, tile.shape), [Contrast(contrasts[0].terms, contrasts[0].edges)]
        for guide in contrasts[1:]:
            covered = depth_within(edge_points(tile), guide.scans[0].grid).clip(0, 1)
            parts.append(Contrast(guide.terms, guide.edges, as_tensor(covered, self._device)))
        if len(parts) > 1 and not level:
            parts = [replace(part, edges=replace(part.edges, **_SHARED_EDGES)) for part in parts]
        modes = [Modes(lookups, list(each.scans.values()), each.terms, tile) for each in contrasts]
        under = torch.stack([each.under for each in contrasts])
        fit = Fit(field, under, Objective(parts, under[0]), modes)
        fit.begin_at(torch.stack([each.start for each in contrasts]), at_edges=not level)
        return field, fit
