"""One result beside its input and linear interpolation, as a reader would look at them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..result import Result
from ..volume.grid import Grid, as_box, whole_box
from ..volume.intensity import IntensityScale
from ..volume.volume import Volume
from ..volume.warp import warp
from .pages import image_cell, table, write_page
from .slices import PLANES, array_axes, pixel_aspect, upright_plane
from .visibility import Windows, ct_windows


def write_result_page(scan: Volume, result: Result, record: dict[str, Any], path: Path) -> None:
    """The words come from the provenance `record`, so the page names no file."""
    intensity, grid = IntensityScale.measure(scan), result.volume.grid
    near = scan.cropped(scan.grid.box_around(grid.corners_lps(), 2) or whole_box(scan.grid.shape))
    given = Volume(intensity.normalise(near.voxels), near.grid)
    sharp = Volume(intensity.normalise(result.volume.voxels), grid)
    pictures = {
        plane: [_cut(given, grid, plane, 0), _cut(given, grid, plane, 1), _cut(sharp, grid, plane, 0)]
        for plane in PLANES
    }
    aspects = {plane: cut.shape[1] / cut.shape[0] / pixel_aspect(grid, plane) for plane, (cut, *_) in pictures.items()}

    body = ""
    for name, limits in (ct_windows(intensity, scan.header) or _windows(given.voxels)).items():
        low, high = (intensity.offset + intensity.span * limit for limit in limits)
        rows = ["<th></th><th>Input</th><th>Linear interpolation</th><th>Result</th>"]
        for plane, cuts in pictures.items():
            rows.append(f"<th>{plane}</th>" + "".join(image_cell(cut, "gray", *limits, aspects[plane]) for cut in cuts))
        body += f"<h2>{name.capitalize()} window, {round(low, 9):.4g} to {high:.4g}</h2>" + table("slices", rows)
    for deviation in result.uncertainty[:1]:
        cuts = [_cut(deviation, grid, plane, 0) for plane in PLANES]
        limit = max(float(np.quantile(cut, 0.995)) for cut in cuts) or 1.0
        maps = (image_cell(cut, "inferno", 0, limit, aspects[plane]) for plane, cut in zip(PLANES, cuts, strict=True))
        body += (
            "<h2>Uncertainty</h2><p>Each voxel's expected error, as a standard deviation: black at 0 and brightest at "
            f"{limit:.3g} in the input's units. It cannot show a structure that no slice recorded.</p>"
        ) + _row_of_planes(maps)
    if result.difference is not None:
        limit = float(np.quantile(np.abs(result.difference.voxels), 0.999)) or 1.0
        maps = (image_cell(_cut(result.difference, grid, p, 0), "RdBu_r", -limit, limit, aspects[p]) for p in PLANES)
        body += (
            "<h2>Residual</h2><p>The input minus the result scanned again. Red is where the input is brighter and blue "
            f"where it is darker, fully so at {limit:.3g} in its units.</p>"
        ) + _row_of_planes(maps)
    fits = [
        f"{each['name'].capitalize()}: {each['profile']} The residual is {each['residual']:.2%} of its range."
        for each in record["inputs"]
        if "residual" in each
    ]
    write_page(path, "Super-resolution result", [record["methods_sentence"], *fits, *record["notes"]], body)


def _row_of_planes(cells: Iterable[str]) -> str:
    return table("slices", ["".join(f"<th>{plane}</th>" for plane in ("", *PLANES)), "<th></th>" + "".join(cells)])


def _cut(volume: Volume, grid: Grid, plane: str, order: int) -> np.ndarray:
    """The volume on the middle plane of `grid`, upright."""
    is_normal = np.arange(3) == array_axes(grid)[PLANES[plane][0]]
    starts = is_normal * (np.array(grid.shape) // 2)
    layer = grid.cropped(as_box(starts, np.where(is_normal, starts + 1, grid.shape)))
    return upright_plane(warp(volume.voxels, volume.grid, layer, order), layer, plane, (0, 0, 0))


def _windows(voxels: np.ndarray) -> Windows:
    """Where values have no fixed meaning: the whole range, and that of most tissue."""
    tissue = voxels[voxels > 0.1]
    low, high = np.quantile(tissue, [0.1, 0.9]).tolist() if tissue.size else (0.0, 0.0)
    return {"full": (0.0, 1.0)} | ({"tissue": (low, high)} if high > low else {})
