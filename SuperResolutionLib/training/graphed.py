"""A training step recorded as a CUDA graph, which replays thousands of small operations without Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .examples import Batch

Step = Callable[[Sequence[Batch], Tensor], Tensor]
"""From a batch's parts and the learning rate to the loss."""
_PLAIN_STEPS = 2
"""Libraries choose kernels and make workspaces on first use, which a recording does not allow."""


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class GraphedStep:
    """One graph for each shape of batch. Every call learns once, the first few without a graph."""

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._rate = step, torch.zeros((), device=device)
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[tuple] = Counter()
        self._recordings: dict[tuple, _Recording] = {}

    def __call__(self, parts: Sequence[Batch], rate: float) -> Tensor:
        inputs = [tensor for part in parts for tensor in part.tensors()]
        shapes = tuple(tensor.shape for tensor in inputs)
        self._rate.fill_(rate)
        self._calls[shapes] += 1
        if self._calls[shapes] <= _PLAIN_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream), torch.backends.cudnn.flags(enabled=True, benchmark=True):
                loss = self._step(parts, self._rate)
            torch.cuda.current_stream().wait_stream(self._stream)
            return loss
        if recording := self._recordings.get(shapes):
            torch._foreach_copy_(recording.inputs, inputs)
        else:
            graph, pool = torch.cuda.CUDAGraph(), next((r.graph.pool() for r in self._recordings.values()), None)
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                recording = self._recordings[shapes] = _Recording(graph, inputs, self._step(parts, self._rate))
        recording.graph.replay()
        return recording.loss
