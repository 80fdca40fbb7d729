"""Where blocks run: in this process, in worker processes on this computer, or on a Dask cluster."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dask
import dask.system

from ..errors import SuperResolutionError
from ..large.blocks import Block, BlockJob, BlockReport, run_block
from .progress import Progress, part_of

Executor = Callable[[BlockJob, Sequence[Block], Progress], list[BlockReport | None]]

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5


@contextmanager
def executor(device: str, workers: int | None, scheduler: str | None) -> Iterator[Executor]:
    """One worker needs no second process and no socket, so it gets Dask's own single-process scheduler."""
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
    cores = int(os.environ.get("OMP_NUM_THREADS") or dask.system.CPU_COUNT)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(max(cores // count, 1)))
    return [{**threads, **({"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]} if gpus else {})} for n in range(count)]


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
        SpecCluster(
            specification, {"cls": Scheduler, "options": common}, security=security, silence_logs=logging.CRITICAL
        ) as cluster,
    ):
        yield cluster


def _run_here(job: BlockJob, blocks: Sequence[Block], progress: Progress) -> list[BlockReport | None]:
    started = iter(range(len(blocks)))

    def run(number: int) -> BlockReport | None:
        turn = next(started)  # Dask chooses the order
        return run_block(job, blocks[number], part_of(progress, turn / len(blocks), (turn + 1) / len(blocks)))

    return list(dask.compute(*map(dask.delayed(run, pure=False), range(len(blocks))), scheduler="synchronous"))


def _run_on_cluster(
    client: Any, job: BlockJob, blocks: Sequence[Block], progress: Progress
) -> list[BlockReport | None]:
    from distributed import KilledWorker, as_completed

    futures = client.map(partial(run_block, job), blocks, pure=False)
    finished = as_completed(futures, loop=client.loop)
    reports: list[BlockReport | None] = []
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
