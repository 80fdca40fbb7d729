"""Between a scan and a fixed-scale network: its intensities on the way in, and its grid on the way out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ...physics.scan import Scan
from ...runtime.transfers import upload
from ...volume.grid import Box, Grid, Shape, as_box, whole_box
from ...volume.matrices import along_axes, box_matrix
from ...volume.resample import REACH, AxisSampling, resampling_matrices


@dataclass(frozen=True, eq=False)
class Rescaled:
    """A scan's voxels on the intensity scale that the weights were trained on: times `gain`, plus `offset`."""

    scan: Scan
    gain: float
    offset: float

    @classmethod
    def to(cls, normalisation: str, scan: Scan) -> Rescaled:
        scale = scan.intensity
        zero, span = {
            "quantiles": (scale.offset, scale.span),
            "min-max": (scale.lowest, scale.highest - scale.lowest or 1.0),
            "none": (0.0, 1.0),
        }[normalisation]
        return cls(scan.evened(), scale.span / span, (scale.offset - zero) / span)

    @property
    def shape(self) -> Shape:
        return self.scan.grid.shape

    def __getitem__(self, box: Box) -> np.ndarray:
        return np.asarray(self.scan.voxels[box]) * np.float32(self.gain) + np.float32(self.offset)

    def undo(self, values: np.ndarray) -> None:
        if (self.gain, self.offset) != (1, 0):
            values -= self.offset
            values /= self.gain


def network_grid(source: Grid, scale: int, convention: str) -> Grid:
    """Where the voxels lie that a network makes from `source`; see `WeightsInfo.grid`."""
    sizes = np.array(source.shape)
    step = np.full(3, 1 / scale)
    if convention == "corners":
        step = np.where(sizes > 1, (sizes - 1) / np.maximum(scale * sizes - 1, 1), step)
    return Grid(tuple(scale * sizes), source.index_to_lps @ _centred(step, sizes, scale * sizes))


def _centred(step: np.ndarray, old_sizes: np.ndarray, new_sizes: np.ndarray) -> np.ndarray:
    new_to_old = np.diag([*step, 1.0])
    new_to_old[:3, 3] = (old_sizes - 1 - step * (new_sizes - 1)) / 2
    return new_to_old


@dataclass(frozen=True, eq=False)
class Placement:
    """Takes pieces of a network's output to a box of the target, without that output ever being whole."""

    needed: Box
    """The part of the network's output that the box depends on."""
    matrices: Sequence[np.ndarray | None]

    @classmethod
    def between(cls, made: Grid, wanted: Grid, scan: Grid) -> Placement:
        """`made` is the network's grid, and `wanted` a box of the target."""
        # The target can reach beyond the network's grid, whose outermost voxels are then taken to continue.
        reach = REACH + 3 * wanted.spacing / made.spacing
        corners = made.to_index(wanted.corners_lps())
        padded = as_box(np.floor(corners.min(axis=0) - reach), np.ceil(corners.max(axis=0) + reach))
        source = made.cropped(padded)
        starts, stops, matrices = [], [], []
        for axis, matrix in enumerate(resampling_matrices(source, wanted)):
            if np.isclose(wanted.spacing[axis], scan.spacing[axis], rtol=1e-3):
                # The network sharpened this axis too. Averaging each voxel's block leaves it as sharp as it was.
                blocks = AxisSampling.between(wanted, source)[axis]
                matrix = box_matrix(blocks.centres, blocks.fine_count, max(blocks.ratio, 1))
            assert matrix is not None
            real = np.arange(padded[axis].start, padded[axis].stop).clip(0, made.shape[axis] - 1)
            folded = np.add.reduceat(matrix, np.unique(real, return_index=True)[1], axis=1)
            folded[np.abs(folded) < 1e-7] = 0
            first, last = np.flatnonzero(folded.any(axis=0))[[0, -1]]
            kept = folded[:, first : last + 1].astype(np.float32)
            copies = kept.shape[0] == kept.shape[1] and np.allclose(kept.diagonal(), 1, atol=1e-6, rtol=0)
            matrices.append(None if copies else kept)
            starts.append(real[0] + first)
            stops.append(real[0] + last + 1)
        return cls(as_box(starts, stops), matrices)

    def share(self, box: Box, piece: Tensor) -> tuple[Box, Tensor]:
        """What a piece, at `box` of the network's output, adds to the target's box, and where."""
        places, matrices = list(whole_box(piece.shape)), []
        for axis, (side, needed, matrix) in enumerate(zip(box, self.needed, self.matrices, strict=True)):
            places[axis] = slice(side.start - needed.start, side.stop - needed.start)
            if matrix is not None:
                matrix = matrix[:, places[axis]]
                rows = np.flatnonzero(matrix.any(axis=1))
                places[axis] = slice(rows[0], rows[-1] + 1) if rows.size else slice(0, 1)
                matrix = matrix[places[axis]]
            matrices.append(None if matrix is None else upload(matrix, piece.device))
        return (places[0], places[1], places[2]), along_axes(matrices, piece)
