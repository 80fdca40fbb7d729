"""One frame's work, once it is calibrated: any block of its result, in any process, on whichever device works."""

from __future__ import annotations

import gc
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .errors import SuperResolutionError, TooLargeError
from .physics.guide import Guide
from .physics.scan import Scan
from .plan import Plan
from .reconstruction.layout import TileSize
from .reconstruction.methods import Method
from .runtime.progress import Progress
from .volume.grid import Box, as_box, relative_box, shifted_box
from .volume.restoring import in_units_of
from .volume.volume import Volume

if TYPE_CHECKING:
    from .reconstruction.driver import Reconstruction

_ONE_AT_A_TIME = threading.Lock()  # a block already uses every core, or the GPU, that its process has
_FINISHED_VOXELS = 2**22
"""At a time, so that restoring the units needs no second copy of a slab."""


@dataclass(frozen=True, eq=False)
class BlockReport:
    device: str
    notes: list[str]
    residual_sums: np.ndarray
    """[scan, 2]: the sum of squared residuals, and the number of samples in it."""
    difference: Volume | None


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

    def compute(self, box: Box, write: Callable[[Box, np.ndarray], object], progress: Progress) -> BlockReport:
        """A box of the output. `write` gets it in parts, each with its place in the box, and may get a part twice."""
        with _no_garbage_collection():
            import torch  # the process that only hands out blocks to a cluster needs none

        from .reconstruction.residuals import Residuals
        from .runtime.device import first_line, is_device_failure, is_out_of_memory
        from .runtime.transfers import download

        wanted = shifted_box(box, self.plan.kept)
        with _ONE_AT_A_TIME, torch.inference_mode(False), torch.no_grad():
            while True:
                method, notes = self._prepared()
                residuals = Residuals(self.scans, self.plan.domain, wanted, self.keep_difference)
                try:
                    for place, slab in download(method.slabs(wanted, progress, residuals)):
                        self._finish(place, slab, lambda part, voxels: write(relative_box(part, wanted), voxels))
                    if not np.isfinite(residuals.sums()).all():
                        raise SuperResolutionError("the method gives values that are not finite on this scan")
                    notes = notes + method.notes
                    return BlockReport(str(method.device), notes, residuals.sums(), residuals.difference())
                except RuntimeError as error:
                    if not is_device_failure(error, method.device):
                        raise
                    trouble = "ran out of memory" if is_out_of_memory(error) else f"failed ({first_line(error)})"
                # Only here, where the exception no longer holds the tensors that filled the memory.
                if method.device.type == "cpu":
                    raise TooLargeError("there is too little free memory for this job; close other programs")
                self._prepare("cpu", f"The graphics card {trouble}, so the CPU was used instead.")
                with suppress(RuntimeError):  # a card that has failed can fail at this too
                    torch.cuda.empty_cache()

    def release(self) -> None:
        _prepared.pop(self.token, None)

    def _finish(self, place: Box, slab: np.ndarray, write: Callable[[Box, np.ndarray], object]) -> None:
        planes = max(_FINISHED_VOXELS // slab[0].size, 1)
        for start in range(0, len(slab), planes):
            part = slab[start : start + planes]
            box = shifted_box(as_box((start, 0, 0), np.add((start, 0, 0), part.shape)), place)
            write(box, in_units_of(self.source, self.scans[0].intensity, part, self.plan.domain.cropped(box)))

    def _prepared(self) -> tuple[Reconstruction, list[str]]:
        if self.token not in _prepared:
            self._prepare(self.plan.request.device)
        return _prepared[self.token]

    def _prepare(self, device_name: str, *notes: str) -> None:
        from .reconstruction.device_choice import choose_device
        from .reconstruction.driver import Reconstruction

        device, about_device = choose_device(device_name, self.plan.seconds() - self.plan.fixed_seconds)
        _prepared.clear()
        size = TileSize(in_blocks=self.in_blocks)
        method = Reconstruction(self.method, self.scans, self.plan.domain, device, self.guides, size)
        _prepared[self.token] = method, [*about_device, *notes]


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """While torch is imported, Python would search its objects again and again, for a fifth of that time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


_prepared: dict[uuid.UUID, tuple[Reconstruction, list[str]]] = {}
"""The latest job of this process. Copies of a job share its token, so a worker prepares a network once."""
