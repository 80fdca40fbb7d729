"""Where blocks run: in this process, in worker processes on this computer, or on a Dask cluster."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import dask
import dask.system

from ..errors import SuperResolutionError
from .progress import Progress, part_of

Execute = Callable[[Callable[..., Any], Sequence[Any], Progress], list[Any]]
"""Calls a function with each block and, in this process, a progress callback. The results come in any order."""

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5
_RETRIES = 2
"""So that a passing fault of a shared disk does not end the run."""


@dataclass(frozen=True)
class Executor:
    device: str = "auto"
    workers: int | None = None
    """Processes on this computer; by default, one for each GPU."""
    scheduler: str | None = None
    """The address of a Dask cluster."""

    def started(self) -> AbstractContextManager[Execute]:
        return _started(self.device, self.workers, self.scheduler)


@contextmanager
def _started(device: str, workers: int | None, scheduler: str | None) -> Iterator[Execute]:
    """One worker needs no second process and no socket."""
    gpus = [] if scheduler else visible_gpus(device)
    count = workers or len(gpus)
    if not scheduler and count <= 1:
        yield _run_here
        return
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # it logs tracebacks of what is reported below
        cluster = scheduler or stack.enter_context(local_cluster(count, gpus))
        try:
            client = stack.enter_context(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise SuperResolutionError(f"cannot reach a Dask scheduler at {cluster}; check its address") from error
        yield partial(_run_on_cluster, client)


def visible_gpus(device: str) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if device not in ("auto", "cuda"):
        return []
    import torch

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def worker_environments(count: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """Each worker gets one GPU and an equal share of the cores."""
    threads = _thread_limits(count)
    return [{**threads, **({"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]} if gpus else {})} for n in range(count)]


def _thread_limits(workers: int) -> dict[str, str]:
    share = max(int(os.environ.get("OMP_NUM_THREADS") or dask.system.CPU_COUNT) // workers, 1)
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(share))


@contextmanager
def local_cluster(count: int, gpus: Sequence[str] = ()) -> Iterator[Any]:
    """On loopback, and with throw-away TLS keys, because whoever reaches a Dask port can run code as its owner."""
    from distributed import Nanny, Scheduler, Security, SpecCluster

    try:
        security = Security.temporary()
    except ImportError as error:
        raise SuperResolutionError(
            "worker processes need a package that is not installed: pip install cryptography"
        ) from error
    common = {"host": _LOOPBACK, "protocol": "tls", "security": security, "dashboard": False}
    common["dashboard_address"] = f"{_LOOPBACK}:0"  # Dask opens a web port even without a dashboard
    # Dask's memory limit would pause a worker over torch's buffers, which it cannot spill.
    worker = {**common, "nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    environments = enumerate(worker_environments(count, gpus))
    specification = {n: {"cls": Nanny, "options": {**worker, "env": environment}} for n, environment in environments}
    settings: dict[str, Any] = {
        "distributed.nanny.pre-spawn-environ": {},  # it would limit this process's children to one thread for good
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with (
        dask.config.set(settings),
        patch.dict(os.environ, _thread_limits(count)),  # numpy reads these as it loads, before a worker gets its `env`
        SpecCluster(
            specification, {"cls": Scheduler, "options": common}, security=security, silence_logs=logging.CRITICAL
        ) as cluster,
    ):
        yield cluster


def _run_here(function: Callable[..., Any], blocks: Sequence[Any], progress: Progress) -> list[Any]:
    return [
        function(block, part_of(progress, n / len(blocks), (n + 1) / len(blocks))) for n, block in enumerate(blocks)
    ]


def _run_on_cluster(client: Any, function: Callable[..., Any], blocks: Sequence[Any], progress: Progress) -> list[Any]:
    from distributed import KilledWorker, as_completed

    futures = client.map(function, blocks, pure=False, retries=_RETRIES)
    finished = as_completed(futures, loop=client.loop)
    reports: list[Any] = []
    while len(reports) < len(futures):
        try:
            reports += [future.result() for future in finished.next_batch(block=False)]
        except KilledWorker as error:
            raise SuperResolutionError(
                "workers keep dying on one block, most likely for lack of memory; use fewer, or a smaller --block-size"
            ) from error
        except CancelledError as error:
            raise SuperResolutionError("the Dask scheduler was lost; repeat the command to resume") from error
        except (ModuleNotFoundError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "deserialization" not in str(error):
                raise
            raise SuperResolutionError(
                "the cluster lacks a package; all its processes need this version of slicer-superresolution[large]"
            ) from error
        progress(len(reports) / len(futures), "Enlarging" if client.nthreads() else "Waiting for workers")
        time.sleep(0 if len(reports) == len(futures) else _POLL_SECONDS)
    return reports
