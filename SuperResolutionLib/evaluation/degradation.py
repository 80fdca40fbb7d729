"""A coarse scan, simulated from a fine volume."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ..errors import SuperResolutionError
from ..physics.acquisition import Acquisition
from ..volume.grid import Grid, as_box
from ..volume.header import Header
from ..volume.intensity import IntensityScale
from ..volume.restoring import in_units_of
from ..volume.volume import Volume
from .movement import scan_of_moving


@dataclass(frozen=True)
class Degradation:
    """A scanner. Triples are (i, j, k), and one value stands for all three."""

    scale: tuple[float, ...] = ()
    """Coarse spacing over fine spacing; 2 if neither it nor `spacing` is given."""
    spacing: tuple[float, ...] = ()
    """Coarse spacing in mm."""
    profile: str = "gaussian"
    thickness: float | None = None
    """The profile's full width at half maximum on the thick axis, in mm; the spacing if None."""
    noise: float = 0.0
    """Standard deviation, as a share of the intensity range."""
    seed: int = 0
    gap: float = 0.0
    """The share of the slice spacing that lies between slices, in place of a `thickness`."""
    zero_fill: float = 1.0
    """Pixels made of each acquired one along both axes within the slices, by padding k-space with zeros."""
    slice_motion: float = 0.0
    """Each slice has a pose of its own: the standard deviation, in mm along and in degrees about each axis."""

    def __post_init__(self) -> None:
        if self.scale and self.spacing:
            raise SuperResolutionError("give a scale or a spacing, not both")
        if len(self.scale or self.spacing) not in (0, 1, 3):
            raise SuperResolutionError("a scale or a spacing takes one value or three (I,J,K)")
        if self.thickness is not None and not 0 < self.thickness < math.inf:
            raise SuperResolutionError(f"thickness must be a positive number, not {self.thickness:g}")
        if not (0 <= self.noise <= 1 and self.seed >= 0):
            raise SuperResolutionError("noise is a share of the intensity range, from 0 to 1, and a seed is 0 or more")
        if not 0 <= self.gap < 1 or (self.gap and self.thickness):
            raise SuperResolutionError("a gap is a share of the slice spacing below 1; give it or a thickness")
        if not 1 <= self.zero_fill <= 4:
            raise SuperResolutionError(f"zero-filling makes 1 to 4 pixels of one, not {self.zero_fill:g}")
        if not 0 <= self.slice_motion < math.inf:
            raise SuperResolutionError(f"slice motion must be 0 or more, not {self.slice_motion:g}")

    def ratios(self, fine: Volume) -> np.ndarray:
        """Coarse spacing over fine spacing on each array axis."""
        ratios = np.broadcast_to((self.spacing or self.scale or (2.0,))[::-1], 3)
        ratios = ratios / fine.grid.spacing if self.spacing else ratios
        ratios = np.where(np.abs(ratios - 1) < 1e-3, 1, ratios)  # a spacing typed with few digits keeps its axis
        if ratios.min() < 1 or ratios.max() == 1:
            spacing = ", ".join(f"{step:.4g}" for step in fine.grid.spacing_ijk)
            raise SuperResolutionError(
                f"a simulated scan must be coarser than {fine.name} ({spacing} mm) on one axis and finer on none"
            )
        if (ratios > fine.grid.shape).any():
            raise SuperResolutionError(f"{fine.name} is thinner than one coarse voxel; choose a smaller scale")
        return ratios

    def coarse_grid(self, fine: Volume) -> Grid:
        return fine.grid.with_spacing(fine.grid.spacing * self.ratios(fine))

    def restorable_part(self, fine: Volume) -> Volume:
        """The largest part whose scan, enlarged again, lands exactly on its grid."""
        ratios = self.ratios(fine)
        shape = np.floor(np.floor(fine.grid.shape / ratios + 1e-6) * ratios + 0.5 + 1e-6)
        return fine.cropped(as_box((0, 0, 0), shape))

    def thickness_on(self, coarse: Grid) -> float:
        """The thickness of the slices, in mm."""
        return self.thickness or (1 - self.gap) * float(coarse.spacing[coarse.thick_axis])

    def band_on(self, coarse: Grid) -> np.ndarray:
        """For each array axis, the share of its Nyquist band that is acquired."""
        return np.where(np.arange(3) == coarse.thick_axis, 1, 1 / self.zero_fill)

    def scan(self, fine: Volume) -> Volume:
        """In the fine volume's units and voxel type, with its CT padding."""
        grid, random = self.coarse_grid(fine), np.random.default_rng(self.seed)
        intensity = IntensityScale.measure(fine)
        anatomy = intensity.normalise(np.asarray(fine.voxels))
        acquisition = Acquisition.named(grid, self.profile, self.thickness_on(grid))
        noise = self.noise * random.standard_normal(grid.shape, np.float32) if self.noise else 0
        if self.slice_motion:
            voxels = scan_of_moving(anatomy, fine.grid, acquisition, self.slice_motion, random)
        else:
            voxels = acquisition.forward(anatomy, fine.grid)
        voxels = band_limited(voxels + noise, self.band_on(grid))
        return Volume(
            in_units_of(fine, replace(intensity, limits=(-math.inf, math.inf)), voxels, grid),
            grid,
            fine.name,
            Header(thickness=self.thickness),
        )

    def __str__(self) -> str:
        sizes = " x ".join(f"{value:g}" for value in self.spacing or self.scale or (2,))
        parts = [f"spacing {sizes} mm" if self.spacing else f"{sizes} times coarser", f"{self.profile} profile"]
        parts += [f"slices {self.thickness:g} mm thick"] if self.thickness else []
        parts += [f"gaps of {self.gap:.0%}"] if self.gap else []
        parts += [f"zero-filled {self.zero_fill:g} times"] if self.zero_fill > 1 else []
        parts += [f"slices moving by {self.slice_motion:g} mm and degrees"] if self.slice_motion else []
        return ", ".join([*parts, f"noise {self.noise:.2%} of the range" if self.noise else "no added noise"])


def band_limited(voxels: np.ndarray, band: np.ndarray) -> np.ndarray:
    """Without what lies beyond a share of the Nyquist band along each axis."""
    for axis in np.flatnonzero(band < 1):
        count = voxels.shape[axis]
        spectrum = scipy.fft.dct(voxels, axis=axis).take(np.arange(max(round(band[axis] * count), 1)), axis)
        voxels = scipy.fft.idct(spectrum, n=count, axis=axis)
    return voxels
