"""A diffusion series' b-values and directions, and FSL's .bval and .bvec files for them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import SuperResolutionError
from ..volume.grid import Grid


@dataclass(frozen=True, eq=False)
class Gradients:
    """A source may state either part without the other."""

    b_values: np.ndarray | None
    """[frame], in s/mm2."""
    directions_lps: np.ndarray | None
    """[frame, 3]: in the patient, so they hold on any grid. Zeros where a frame has none."""

    def moved(self, lps_to_lps: np.ndarray) -> Gradients:
        if self.directions_lps is None:
            return self
        return Gradients(self.b_values, self.directions_lps @ _nearest_rotation(lps_to_lps[:3, :3]).T)

    @property
    def is_complete(self) -> bool:
        """Whether every frame has a b-value, and a direction unless that is zero."""
        if self.b_values is None or self.directions_lps is None:
            return False
        return bool(self.directions_lps[self.b_values > 0].any(axis=1).all() and self.b_values.any())


def read_tables(bval: Path | None, bvec: Path | None, grid: Grid, frame_count: int) -> Gradients | None:
    """None if there are no tables, or if a 3D scan only shares their name, as the mean of a series may."""
    tables = [None if file is None else _read_table(file, width) for file, width in ((bval, 1), (bvec, 3))]
    for file, table in zip((bval, bvec), tables, strict=True):
        if file and table is not None and len(table) != frame_count:
            if frame_count == 1:
                return None
            raise SuperResolutionError(
                f"{file.name} describes {len(table)} frames, and its scan has {frame_count}; mend or move it"
            )
    b_values, vectors = tables
    if b_values is None and vectors is None:
        return None
    return Gradients(
        None if b_values is None else b_values[:, 0], None if vectors is None else vectors @ _fsl_axes(grid).T
    )


def as_tables(gradients: Gradients, grid: Grid) -> dict[str, bytes]:
    """The contents of the files for a scan on `grid`, by their extension."""
    tables = {}
    if gradients.b_values is not None:
        tables[".bval"] = gradients.b_values[None]
    if gradients.directions_lps is not None:
        tables[".bvec"] = (gradients.directions_lps @ _fsl_axes(grid)).T
    return {
        end: "".join(" ".join(f"{value:.8g}" for value in row) + "\n" for row in rows.round(8) + 0.0).encode()
        for end, rows in tables.items()
    }


def _read_table(file: Path, width: int) -> np.ndarray:
    """[frame, width], from FSL's rows or from columns. Some converters give an unweighted frame's direction as NaN."""
    try:
        text = file.read_text("utf-8-sig")
        if len(text.split()) == len(text.strip().splitlines()):  # where spaces part the numbers, a comma is a decimal's
            text = text.replace(",", " ")
        table = np.array([line.replace(", ", " ").split() for line in text.splitlines() if line.strip()], np.float64)
        table = np.nan_to_num(table, posinf=np.nan, neginf=np.nan) if width == 3 else table
        if table.ndim == 2 and width in table.shape and np.isfinite(table).all():
            return table.T if len(table) == width else table
    except ValueError:
        pass
    raise SuperResolutionError(
        f"{file.name} is not {'three rows' if width == 3 else 'one row'} of numbers, in UTF-8 and with points for "
        "decimals; mend or move it"
    )


def _fsl_axes(grid: Grid) -> np.ndarray:
    """Columns, in LPS: FSL's table runs along the voxel axes, with i reversed if those are right-handed."""
    axes = _nearest_rotation(grid.ijk_to_lps[:3, :3] / grid.spacing_ijk)
    return axes * [-np.sign(np.linalg.det(axes)), 1, 1]


def _nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """It mirrors if the matrix does."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right
