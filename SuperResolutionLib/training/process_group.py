"""The processes that `torchrun` starts for one training run, or the single process without it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from typing import TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import SuperResolutionError
from ..reconstruction.device_choice import choose_device

T = TypeVar("T")
_PATIENCE = timedelta(hours=12)  # the others wait while the first process prepares the data


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1
    notes: tuple[str, ...] = ()
    """Sentences for the user about the device."""

    @property
    def leads(self) -> bool:
        """Only the leading process writes and prints."""
        return self.rank == 0

    def share(self, batch_size: int, parts: int) -> list[range]:
        """This process's examples of a batch, in `parts` runs."""
        count = self.size * parts
        if batch_size < count:
            raise SuperResolutionError(
                f"a batch of {batch_size} cannot be shared among {self.size} process(es) in {parts} part(s) each; "
                "raise the batch size"
            )
        bounds = [batch_size * (self.rank * parts + part) // count for part in range(parts + 1)]
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def wrap(self, model: nn.Module) -> nn.Module:
        if self.size == 1:
            return model
        # Buffers are constant tables. The option's newer name is unknown to older versions of torch.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return DistributedDataParallel(model, broadcast_buffers=False)

    def mean(self, *values: float) -> list[float]:
        """Each value's mean over the processes, the same in all of them."""
        if self.size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(totals)
        return (totals / self.size).tolist()

    def by_leader(self, work: Callable[[], T]) -> T:
        """Do the work in the leading process alone; all get its result, or its refusal."""
        if self.size == 1:
            return work()
        outcome: list = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except (SuperResolutionError, OSError) as error:
                outcome[1] = str(error)
        distributed.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise SuperResolutionError(outcome[1])
        return outcome[0]


@contextmanager
def join_process_group(device_name: str) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        device, notes = choose_device(device_name)
        yield ProcessGroup(device, notes=tuple(notes))
        return
    device, notes = _own_device(device_name)
    backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size(), tuple(notes))
        distributed.barrier()  # a thread that still frees the last message's tensors as Python exits aborts the process
    finally:
        distributed.destroy_process_group()


def _own_device(name: str) -> tuple[torch.device, list[str]]:
    """No process falls back by itself, since those on the CPU and those on cards would wait for each other."""
    if name == "mps":
        raise SuperResolutionError("several processes cannot share an Apple GPU; train without torchrun")
    if name.startswith("cuda:"):
        raise SuperResolutionError("under torchrun each process takes its own GPU; choose with CUDA_VISIBLE_DEVICES")
    if name == "cpu" or not torch.cuda.is_available():
        device, notes = choose_device(name)
        return torch.device("cpu"), notes if device.type == "cpu" else ["Only a single process can use an Apple GPU."]
    if (rank := int(os.environ["LOCAL_RANK"])) >= (count := torch.cuda.device_count()):
        raise SuperResolutionError(f"this computer has {count} GPU(s); give torchrun --nproc-per-node {count}")
    torch.cuda.set_device(rank)  # before the trial, which would else leave every process with a context on card 0
    choose_device("cuda")
    return torch.device("cuda", rank), []
