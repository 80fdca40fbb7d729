"""The one way in to release 0.1.0's network: from a scan to its estimate on a finer grid."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from ....physics.scan import Scan
from ....runtime.device import fast_dtype, in_precision
from ....runtime.progress import Progress
from ....runtime.transfers import download, upload
from ....volume.grid import Box, Grid, Shape, box_shape, relative_box
from ....volume.lattice import core_starts
from ....volume.tiling import Index
from ...weights import info_of
from ..config import overlap_for
from ..cubes import Cubes
from ..engine import STAGE, Savings
from .config import LARGEST_CORE
from .inputs import AnyRatioInputs
from .network import AnyRatioMTVNet
from .survey import Survey

_TILE_OVERHEAD_VOXELS = 32**3
"""What starting a tile costs, in the time of its voxels."""


class OnePassAdapter:
    """The network adds detail to cubes of `inputs`, a linear estimate on the target."""

    def __init__(self, model: nn.Module, scan: Scan, target: Grid, device: torch.device, savings: Savings) -> None:
        assert isinstance(model, AnyRatioMTVNet)
        core = _cheapest_core(model.core_step, target.shape, savings.small_overlap)
        self.inputs = AnyRatioInputs(Survey.of(scan), target)
        self._network = model.retiled(core).to(device)
        self.config = self._network.config
        overlap, mirror = overlap_for(core, savings.small_overlap), info_of(model).context == "mirror"
        self._cubes = Cubes(target.shape, self.config.context, core, overlap, 1, mirror)
        self._device, self._skips_flat = device, savings.skip_flat
        is_halved = savings.half_precision and fast_dtype(device) == torch.bfloat16  # float16 could overflow
        self._dtype = torch.bfloat16 if is_halved else torch.float32

    def block(self, box: Box, progress: Progress) -> np.ndarray:
        """A box of the target in float32, on the scan's normalised scale."""
        voxels = np.empty(box_shape(box), np.float32)
        with torch.inference_mode():
            for place, slab in download(self._cubes.tiling.slabs(self._cores(box, progress), box)):
                voxels[relative_box(place, box)] = slab
        return voxels

    def sharpen(self, cubes: Tensor, starts: np.ndarray) -> Tensor:
        """Cubes of `inputs`, [B, 1, S, S, S], to their cores, which begin at the target's voxels `starts`, [B, 3]."""
        conditions = self.inputs.conditions(starts, self.config.core)
        with in_precision(self._device, self._dtype):
            return self._network(cubes, **{name: upload(value, self._device) for name, value in conditions.items()})

    def _cores(self, box: Box, progress: Progress) -> Iterator[tuple[Index, Tensor]]:
        count = len(self._cubes.tiling.over(box))
        for done, tile in enumerate(self._cubes.tiles(self.inputs, box, self._device)):
            progress(done / count, STAGE)
            if self._skips_flat and tile.flat_value is not None:  # the network adds no detail to a flat estimate
                yield tile.index, tile.cube.new_full((), tile.flat_value).expand([self.config.core] * 3)
            else:
                yield tile.index, self.sharpen(tile.cube[None, None], np.array([tile.start]))[0, 0].float()


def _cheapest_core(step: int, shape: Shape, small_overlap: bool) -> int:
    """The multiple of `step` whose cores cover a volume of `shape` with the least work."""

    def cost(core: int) -> int:
        tile_count = prod(len(core_starts(size, core, overlap_for(core, small_overlap))) for size in shape)
        return tile_count * (core**3 + _TILE_OVERHEAD_VOXELS)

    return min(range(step, max(LARGEST_CORE, step) + 1, step), key=cost)
