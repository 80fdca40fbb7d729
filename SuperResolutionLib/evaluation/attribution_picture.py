"""An attribution map drawn over its scan."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..runtime.atomic import atomic_path
from ..volume.grid import Grid, whole_box
from ..volume.intensity import IntensityScale
from ..volume.volume import Volume
from .attribution import Attribution
from .slices import PLANES, pixel_aspect, upright_plane

_FAINTEST = 1e-4


def draw_attribution(scan: Volume, attribution: Attribution, path: Path) -> None:
    """Three planes through the region, as far as the network read: the scan above, and the map below."""
    grid = attribution.context
    read = scan.grid.box_around(grid.corners_lps()) or whole_box(scan.grid.shape)
    anatomy = IntensityScale.measure(scan).normalise(np.asarray(scan.voxels[read]))
    influence = attribution.volume.voxels[read].clip(_FAINTEST)
    region, middle = _region_mask(grid, attribution.region)

    figure = Figure(figsize=(11, 7), layout="constrained")
    figure.suptitle(f"Diffusion index {attribution.diffusion_index:.2f}; the region is outlined")
    panels = figure.subplots(2, 3)
    for (above, below), plane in zip(panels.T, PLANES, strict=True):
        grey, heat, inside = (upright_plane(values, grid, plane, middle) for values in (anatomy, influence, region))
        aspect = pixel_aspect(grid, plane)
        above.set_title(plane)
        above.imshow(grey, cmap="gray", vmin=0, vmax=1, aspect=aspect)
        shown = below.imshow(heat, cmap="magma", norm=LogNorm(_FAINTEST, 1), aspect=aspect)
        rows, columns = np.argwhere(inside).T.astype(float)
        for panel in (above, below):
            corner = (columns.min() - 0.5, rows.min() - 0.5)
            panel.add_patch(Rectangle(corner, np.ptp(columns) + 1, np.ptp(rows) + 1, fill=False, color="cyan"))
            panel.set_axis_off()
    figure.colorbar(shown, ax=panels, label="Influence", shrink=0.6)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=100)


def _region_mask(grid: Grid, region: Grid) -> tuple[np.ndarray, list[int]]:
    """The voxels of `grid` that the region touches, and the middle one."""
    box = grid.box_around(region.corners_lps()) or whole_box(grid.shape)
    mask = np.zeros(grid.shape, bool)
    mask[box] = True
    return mask, [(side.start + side.stop) // 2 for side in box]
