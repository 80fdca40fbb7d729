"""One frame's work, once it is calibrated: any block of its result, in any process, on whichever device works."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .errors import SuperResolutionError, TooLargeError
from .physics.guide import Guide
from .physics.scan import Scan
from .plan import Plan
from .reconstruction.layout import TileSize
from .reconstruction.methods import Method
from .request import BASELINES
from .runtime.imports import importing_torch
from .runtime.progress import Progress
from .volume.grid import Box, Shape, as_box, relative_box, shifted_box
from .volume.restoring import as_voxels, restored, restored_deviation
from .volume.volume import Volume

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from .reconstruction.driver import Reconstruction

_ONE_AT_A_TIME = threading.Lock()  # a block already uses every core, or the GPU, that its process has
_FINISHED_VOXELS = (2**25, 2**20)
"""Restored at a time on a card, where one part crosses while the next is made, and on a CPU, within its cache."""
_TILE_SHARE = 0.5
"""As a share of a card's free memory. The rest is for the scans, the slabs and the libraries' workspaces."""
_LEAST_TILE_BYTES = 2**28
"""About a CPU's tile. A card that has no room for that is of no use."""


@dataclass(frozen=True, eq=False)
class BlockReport:
    device: str
    notes: list[str]
    residual_sums: np.ndarray
    """See `Residuals.sums`."""
    difference: Volume | None
    sampled: np.ndarray | None = None
    """A continuous method's normalised result on the grid that the plan resamples to."""


@dataclass(frozen=True, eq=False)
class Job:
    """It can be sent to another process; a single scan's voxels then stay on disk."""

    plan: Plan
    source: Volume
    """The first input, whose units, voxel type and padding the result takes."""
    scans: list[Scan]
    method: Method
    """The plan's, or that with a network which was adapted to the scan."""
    keep_difference: bool = False
    guides: Sequence[Guide] = ()
    in_blocks: bool = False
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def empty_layers(self, shape: Shape) -> list[np.ndarray]:
        """For `compute` to fill: the result and then, if it was asked for, its uncertainty."""
        types = [
            np.dtype(self.source.voxels.dtype).newbyteorder("="),
            *[np.dtype("f4")] * self.plan.request.uncertainty,
        ]
        return [np.empty(shape, dtype) for dtype in types]

    def compute(self, box: Box, layers: Sequence[np.ndarray], progress: Progress) -> BlockReport:
        """A box of the output, into `empty_layers` of its shape."""
        with importing_torch():
            import torch  # the process that only hands out blocks to a cluster needs none

        from .runtime.device import first_line, is_device_failure, is_out_of_memory

        with _ONE_AT_A_TIME, torch.inference_mode(False), torch.no_grad():
            while True:
                prepared = _prepared.get(self.token) or self._prepare(*device_for(self.plan))
                try:
                    return self._computed(prepared, shifted_box(box, self.plan.kept), layers, progress)
                except RuntimeError as error:
                    if not is_device_failure(error, prepared.reconstruction.device):
                        raise
                    is_full, failure = is_out_of_memory(error), first_line(error)
                # Only here, where the exception no longer holds the tensors that filled the memory.
                device, tile_bytes, notes = prepared.reconstruction.device, prepared.tile_bytes, prepared.notes
                del prepared
                if device.type == "cpu":
                    raise TooLargeError("there is too little free memory for this job; close other programs")
                if is_full and tile_bytes and not self.method.solves_any_box and tile_bytes > _LEAST_TILE_BYTES:
                    self._prepare(device, notes, tile_bytes / 3)
                else:
                    trouble = "ran out of memory" if is_full else f"failed ({failure})"
                    self._prepare(torch.device("cpu"), [f"The graphics card {trouble}, so the CPU was used instead."])
                with suppress(RuntimeError):  # a card that has failed can fail at this too
                    torch.cuda.empty_cache()

    def release(self) -> None:
        _prepared.pop(self.token, None)

    def _computed(self, prepared: _Prepared, box: Box, layers: Sequence[np.ndarray], progress: Progress) -> BlockReport:
        from .reconstruction.residuals import Residuals
        from .reconstruction.uncertainty.model import Uncertainty
        from .runtime.transfers import download

        reconstruction = prepared.reconstruction
        residuals = Residuals(self.scans, self.plan.domain, box, self.keep_difference)
        uncertainty = Uncertainty(self.scans, self.plan.domain, bool(self.guides), self.method.name in BASELINES)
        sampled = None
        if self.plan.resampled_to and reconstruction.is_continuous:
            from .reconstruction.field.sampling import Sampled

            sampled = Sampled(self.plan.domain, self.plan.resampled_to)
        wanted = uncertainty if self.plan.request.uncertainty else None
        slabs = reconstruction.slabs(box, progress, residuals, wanted, sampled)
        for (layer, place), part in download(self._finished(slabs)):
            layers[layer][relative_box(place, box)] = part if layer else as_voxels(part, self.source)
        if not np.isfinite(sums := residuals.sums()).all():
            raise SuperResolutionError("the method gives values that are not finite on this scan")
        notes = prepared.notes + reconstruction.notes
        on_other_grid = sampled.voxels() if sampled else None
        return BlockReport(str(reconstruction.device), notes, sums, residuals.difference(), on_other_grid)

    def _finished(self, slabs: Iterable[tuple[Box, Tensor]]) -> Iterator[tuple[tuple[int, Box], Tensor]]:
        """Each layer by its number, in the source's units, on the device."""
        for place, slab in slabs:
            planes = max(_FINISHED_VOXELS[slab.is_cpu] // (slab.shape[2] * slab.shape[3]), 1)
            for start in range(0, slab.shape[1], planes):
                parts = slab[:, start : start + planes]
                box = shifted_box(as_box((start, 0, 0), np.add((start, 0, 0), parts.shape[1:])), place)
                grid = self.plan.domain.cropped(box)
                for layer, (part, restore) in enumerate(zip(parts, (restored, restored_deviation), strict=False)):
                    yield (layer, box), restore(self.source, self.scans[0].intensity, part, grid)

    def _prepare(self, device: torch.device, notes: list[str], tile_bytes: float | None = None) -> _Prepared:
        from .reconstruction.driver import Reconstruction
        from .runtime.device import free_bytes

        _prepared.clear()
        if device.type != "cpu":
            tile_bytes = tile_bytes or _TILE_SHARE * free_bytes(device)
        size = TileSize(tile_bytes, self.in_blocks)
        reconstruction = Reconstruction(self.method, self.scans, self.plan.domain, device, self.guides, size)
        _prepared[self.token] = _Prepared(reconstruction, tile_bytes, notes)
        return _prepared[self.token]


@dataclass(frozen=True, eq=False)
class _Prepared:
    reconstruction: Reconstruction
    tile_bytes: float | None
    notes: list[str]


def device_for(plan: Plan) -> tuple[torch.device, list[str]]:
    """Where a plan's work is done in this process, and sentences for the user about that."""
    with importing_torch():
        from .reconstruction.device_choice import choose_device

    return choose_device(plan.request.device, plan.seconds() - plan.fixed_seconds)


_prepared: dict[uuid.UUID, _Prepared] = {}
"""The latest job of this process. Copies of a job share its token, so a worker prepares a network once."""
