"""A generated head, for the demo, self-checks and tests. It is drawn from formulas and shows no real person."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..volume.grid import Grid
from ..volume.volume import Volume

_SCALP, _SKULL, _FLUID, _GREY, _WHITE, _LESION = 720.0, 60.0, 170.0, 520.0, 800.0, 1000.0  # like a T1-weighted MRI


def make_phantom(shape: Iterable[int] = (96, 112, 96), spacing: float = 1.0, seed: int = 0) -> Volume:
    """A float32 head that fills `shape` (k, j, i): scalp, skull, folded cortex, ventricles and small lesions."""
    grid = Grid.axis_aligned(shape, spacing)
    rng = np.random.default_rng(seed)
    axes = [((np.arange(size) + 0.5) * 2 / size - 1).astype(np.float32) for size in grid.shape]
    z, y, x = np.meshgrid(*axes, indexing="ij", sparse=True)
    voxel_width = 2 / max(grid.shape)
    voxels = np.zeros(grid.shape, np.float32)

    def paint(depth: np.ndarray, value: float) -> None:
        """Fill where `depth`, the distance inside a surface, is positive, with partial volume at the surface."""
        voxels[:] += (value - voxels) * np.clip(depth / voxel_width + 0.5, 0, 1)

    def ellipsoid(centre: Iterable[float], radii: tuple[float, float, float]) -> np.ndarray:
        squares = sum(
            ((axis - float(at)) / radius) ** 2 for axis, at, radius in zip((z, y, x), centre, radii, strict=True)
        )
        return (1 - np.sqrt(squares)) * min(radii)

    head = ellipsoid((0, 0, 0), (0.92, 0.94, 0.9))
    for depth, value in ((0.0, _SCALP), (0.05, _SKULL), (0.11, _FLUID)):
        paint(head - depth, value)

    # Sulci follow the zero crossings of a sum of waves of one wavelength.
    waves = rng.normal(size=(12, 3)).astype(np.float32)
    waves *= 20 / np.linalg.norm(waves, axis=1, keepdims=True)
    folds = sum(np.sin(a * z + b * y + c * x + rng.uniform(0, 2 * np.pi)) for a, b, c in waves)
    from_sulcus = np.abs(folds) / 30 + 0.5 * np.maximum(head - 0.38, 0)
    from_fissure = np.abs(x) + np.maximum(0.15 - z, 0) * (head > 0.3)
    brain = np.minimum(head - 0.14, np.minimum(from_sulcus, from_fissure) - 0.012)
    paint(brain, _GREY)
    paint(brain - 0.045, _WHITE)

    for side in (-1, 1):
        paint(ellipsoid((-0.12, -0.02, 0.24 * side), (0.12, 0.17, 0.09)), _GREY)
        paint(ellipsoid((0.04, 0.0, 0.1 * side), (0.09, 0.3, 0.06)), _FLUID)
    for centre in rng.uniform(-0.35, 0.35, (5, 3)):
        paint(ellipsoid(centre, (0.04, 0.04, 0.04)), _LESION)
    return Volume(voxels, grid, "the phantom")


def thick_slice_scan(fine: Volume, ratio: float = 4.0, axis: int = 0, profile: str = "gaussian") -> Volume:
    """`fine` as a scanner sees it with slices `ratio` times as thick along array axis `axis` (0 is k)."""
    from ..physics.acquisition import Acquisition  # brings scipy, which drawing the phantom does not need

    grid = fine.grid.with_spacing(fine.grid.spacing * np.where(np.arange(3) == axis, ratio, 1))
    voxels = Acquisition.named(grid, profile).forward(np.asarray(fine.voxels, np.float32), fine.grid)
    return Volume(voxels, grid, f"the scan of {fine.name}")
