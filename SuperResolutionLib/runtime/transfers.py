"""Copies to and from a CUDA card that run while it computes. On other devices they are plain."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

Label = TypeVar("Label")
_copies: WeakKeyDictionary[nn.Module, dict[torch.device, nn.Module]] = WeakKeyDictionary()


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.require(array, requirements=["C", "W"]))
    is_crossing = device.type == "cuda" and tensor.is_cpu
    return tensor.pin_memory().to(device, non_blocking=True) if is_crossing else tensor.to(device)


def constant(array: np.ndarray, device: torch.device) -> Tensor:
    """A small array that tiles need again and again, uploaded once. Floats become float32. Nothing may change it."""
    array = np.asarray(array, np.float32 if array.dtype.kind == "f" else None)
    return _constant(array.tobytes(), array.dtype, array.shape, device)


@lru_cache(256)
def _constant(content: bytes, dtype: np.dtype, shape: tuple[int, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # or it could not serve a later computation that keeps gradients
        return upload(np.frombuffer(content, dtype).reshape(shape), device)


def uploaded_model(model: nn.Module, device: torch.device) -> nn.Module:
    """A copy whose parameters cross in one piece. It is kept for as long as `model` is."""
    if device.type == "cpu":
        return model
    copies = _copies.setdefault(model, {})
    if device not in copies:
        copies[device] = copied_in_one_piece(model, device)
    return copies[device]


def copied_in_one_piece(model: nn.Module, device: torch.device) -> nn.Module:
    own = list(model.parameters())
    # A parameter's elements go in the order of its memory, so that channels stay last where they were.
    flat = upload(torch.cat([each.detach().as_strided((each.numel(),), (1,)) for each in own]), device)
    parts = zip(own, flat.split([each.numel() for each in own]), strict=True)
    moved = {id(each): nn.Parameter(part.as_strided(each.shape, each.stride()).clone(), False) for each, part in parts}
    return copy.deepcopy(model, moved).to(device)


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
