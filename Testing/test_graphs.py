"""Without a card, a stand-in records torch's operations and replays them on the same memory, as a CUDA graph does."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from SuperResolutionLib.runtime.graphs import PLAIN_CALLS, Graphed


class RecordedOperations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.operations.append((function, arguments, options or {}, result))
        return result

    def replay(self):
        for function, arguments, options, result in self.operations:
            result.copy_(function(*arguments, **options))

    def pool(self):
        return None


@contextmanager
def recording(graph, *_, **__):
    with graph:
        yield
    for *_, result in graph.operations:  # a real recording computes nothing
        result.fill_(torch.nan)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    if request.param == "cpu":
        stream = SimpleNamespace(wait_stream=lambda other: None)
        for name in ("Stream", "current_stream"):
            monkeypatch.setattr(torch.cuda, name, lambda device: stream)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedOperations)
        monkeypatch.setattr(torch.cuda, "graph", recording)
    return torch.device(request.param)


@dataclass(frozen=True)
class Term:
    tensors: dict
    power: int


def test_replays_give_each_calls_own_result_and_leave_earlier_arguments_and_results_alone(device):
    calls = []

    def total(terms, offset):
        calls.append(1)
        return sum((term.tensors["base"] ** term.power for term in terms), offset)

    def arguments(number):
        size, power = [(3, 2), (5, 2), (3, 3)][number % 3]
        base = torch.arange(size, device=device) + float(number)
        return [Term({"base": base}, power), Term({"base": -base}, 1)], torch.full((), 0.5 * number, device=device)

    graphed, given = Graphed(total, device), [arguments(number) for number in range(18)]
    results = [graphed(*each) for each in given]
    assert len(calls) == 3 * (PLAIN_CALLS + 1)
    for number, result in enumerate(results):
        assert torch.equal(result, total(*arguments(number))) and torch.equal(result, total(*given[number]))
