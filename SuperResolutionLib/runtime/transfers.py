"""Copies to and from a CUDA card that run while it computes. On other devices they are plain."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Label = TypeVar("Label")


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.require(array, requirements=["C", "W"]))
    is_crossing = device.type == "cuda" and tensor.is_cpu
    return tensor.pin_memory().to(device, non_blocking=True) if is_crossing else tensor.to(device)


def download(pieces: Iterable[tuple[Label, Tensor]]) -> Iterator[tuple[Label, np.ndarray]]:
    """Each piece is handed over only when the work for the next has been queued."""
    stream = None
    in_flight: list[tuple[Label, Tensor, torch.cuda.Event]] = []
    for label, piece in pieces:
        if not piece.is_cuda:
            yield label, piece.cpu().numpy()
            continue
        stream = stream or torch.cuda.Stream(piece.device)
        piece = piece.contiguous()
        host = torch.empty(piece.shape, dtype=piece.dtype, pin_memory=True)
        stream.wait_stream(torch.cuda.current_stream(piece.device))
        with torch.cuda.stream(stream):
            host.copy_(piece, non_blocking=True)
        piece.record_stream(stream)
        yield from _arrived(in_flight)
        in_flight = [(label, host, stream.record_event())]
    yield from _arrived(in_flight)


def _arrived(in_flight: list[tuple[Label, Tensor, torch.cuda.Event]]) -> Iterator[tuple[Label, np.ndarray]]:
    for label, host, copied in in_flight:
        copied.synchronize()
        yield label, host.numpy()
