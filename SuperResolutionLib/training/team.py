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

T = TypeVar("T")
_PATIENCE = timedelta(hours=12)  # the others wait while the first process prepares the data


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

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
def join_team(device: torch.device) -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
