"""Observing a changing set of nodes without keeping any of them alive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Watcher:
    """Slicer's `VTKObservationMixin.removeObservers(method)` goes on holding each node, and with it the voxels."""

    def __init__(self, events: Sequence[int], on_event: Callable[..., object]) -> None:
        self._events, self._on_event = events, on_event
        self._tags: dict[Any, list[int]] = {}

    def watch(self, nodes: Iterable[Any]) -> None:
        """These and no others. Any that is None is passed over."""
        wanted = {node for node in nodes if node is not None}
        for node in self._tags.keys() - wanted:
            for tag in self._tags.pop(node):
                node.RemoveObserver(tag)
        for node in wanted - self._tags.keys():
            self._tags[node] = [node.AddObserver(event, self._on_event) for event in self._events]
