"""Repeated work recorded as CUDA graphs, which replay thousands of small operations without Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

PLAIN_CALLS = 2
"""Libraries choose kernels and make workspaces on first use, which a recording does not allow."""


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Tensor


class Graphed:
    """Stands in for a function that never waits for the card, with one graph for each form of its arguments.

    Arguments are tensors on `device`, hashable values, and lists, tuples, dicts and dataclasses of those. Their form is
    all but the tensors' values. Any other tensor that the function reads, such as a weight, must stay where it is.
    Each call does the work once. The graphs share their memory, so calls must not overlap.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function, self._device, self._stream = function, device, torch.cuda.Stream(device)
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, *arguments: Any) -> Tensor:
        leaves = leaves_of(arguments)
        form = tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        self._calls[form] += 1
        if self._calls[form] <= PLAIN_CALLS:
            return self._plainly(arguments)
        if recording := self._recordings.get(form):
            torch._foreach_copy_(recording.inputs, _tensors_among(leaves))
        else:
            recording = self._recordings[form] = self._record(arguments)
        recording.graph.replay()
        return recording.result.clone()

    def _plainly(self, arguments: tuple) -> Tensor:
        """On the stream that will record, since workspaces belong to a stream."""
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            result = self._function(*arguments)
        current.wait_stream(self._stream)
        return result

    def _record(self, arguments: tuple) -> _Recording:
        # Later calls overwrite the graph's inputs, so those cannot be the caller's tensors.
        own = _map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, arguments)
        graph, pool = torch.cuda.CUDAGraph(), next((each.graph.pool() for each in self._recordings.values()), None)
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, _tensors_among(leaves_of(own)), self._function(*own))


def leaves_of(nest: Any) -> list[Any]:
    """All that lists, tuples, dicts and dataclasses hold, at any depth."""
    leaves: list[Any] = []

    def collect(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    _map_leaves(collect, nest)
    return leaves


def _map_leaves(change: Callable[[Any], Any], nest: Any) -> Any:
    if type(nest) in (list, tuple):
        return type(nest)(_map_leaves(change, part) for part in nest)
    if isinstance(nest, dict):
        return {change(name): _map_leaves(change, part) for name, part in nest.items()}
    if is_dataclass(nest) and not isinstance(nest, type):
        return replace(nest, **{field.name: _map_leaves(change, getattr(nest, field.name)) for field in fields(nest)})
    return change(nest)


def _tensors_among(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
