"""Small round lesions of known size, put into a fine volume's even tissue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..errors import SuperResolutionError
from ..volume.grid import as_box
from ..volume.intensity import IntensityScale
from ..volume.volume import Volume
from .visibility import quiet_tissue

_OF_EACH_SIZE = 8
_CLEARANCE_VOXELS = 8
"""Between a lesion and the next, or a face of the volume."""
_TRIED_PLACES = 4000


@dataclass(frozen=True)
class Lesions:
    diameters: Sequence[float]
    """In mm."""
    contrast: float = 0.25
    """What they add to the tissue, as a share of the intensity range."""
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.diameters) <= 0 or not 0 < abs(self.contrast) < math.inf:
            raise SuperResolutionError("lesions need diameters above 0, and a contrast other than 0")

    def inserted(self, fine: Volume) -> tuple[Volume, Volume, dict[int, str]]:
        """The volume with them, a map with a label for each, and the labels' names."""
        intensity, spacing = IntensityScale.measure(fine), fine.grid.spacing
        voxels, labels = np.array(fine.voxels, np.float32), np.zeros(fine.grid.shape, np.uint16)
        names: dict[int, str] = {}
        sizes = sorted(self.diameters, reverse=True) * _OF_EACH_SIZE
        places = self._places(intensity.normalise(fine.voxels), spacing, len(sizes))
        if len(places) < len(self.diameters):
            raise SuperResolutionError(f"it has no room for lesions of {max(self.diameters):g} mm")
        for number, (diameter, centre) in enumerate(zip(sizes, places, strict=False), 1):
            reach = diameter / 2 / spacing + 2
            box = as_box(centre - reach, centre + reach + 1)
            offsets = (np.moveaxis(np.mgrid[box], 0, -1) - centre) * spacing
            distance = np.linalg.norm(offsets, axis=-1)
            voxel_width = np.linalg.norm(offsets * spacing, axis=-1) / distance
            share = np.clip((diameter / 2 - distance) / voxel_width + 0.5, 0, 1)
            voxels[box] += self.contrast * intensity.span * share
            labels[box][share > 0.5], names[number] = number, f"lesions of {diameter:g} mm"
        return replace(fine, voxels=voxels), Volume(labels, fine.grid), names

    def _places(self, anatomy: np.ndarray, spacing: np.ndarray, count: int) -> list[np.ndarray]:
        """Continuous indices, the most even surroundings first."""
        random, size = np.random.default_rng(self.seed), max(self.diameters) / spacing
        apart, inner = size + _CLEARANCE_VOXELS, np.zeros(anatomy.shape, bool)
        border = np.ceil(size / 2 + _CLEARANCE_VOXELS)
        inner[as_box(border, np.maximum(anatomy.shape - border, 0))] = True
        tried = random.permutation(np.argwhere(quiet_tissue(anatomy, inner)))[:_TRIED_PLACES]
        variation = ndimage.morphological_gradient(ndimage.gaussian_filter(anatomy, 1), tuple(apart.astype(int)))
        places: list[np.ndarray] = []
        for place in tried[np.argsort(variation[tuple(tried.T)], kind="stable")]:
            if len(places) < count and all(np.linalg.norm((place - other) / apart) > 1 for other in places):
                places.append(place + random.uniform(-0.5, 0.5, 3))
        return places

    def __str__(self) -> str:
        sizes = ", ".join(f"{diameter:g}" for diameter in self.diameters)
        return (
            f"Up to {_OF_EACH_SIZE} round lesions each of {sizes} mm were put into every volume's most even tissue, "
            f"with a contrast of {self.contrast:.0%} of its range."
        )
