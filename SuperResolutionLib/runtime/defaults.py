"""The library computes with numpy's and torch's defaults, whatever the program that calls it has made of them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


@contextmanager
def standard_defaults() -> Iterator[None]:
    """The caller gets its own back, and its random numbers go on as if none had been drawn."""
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="warn", under="ignore"))  # TorchIO has them all raised
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.random.fork_rng(devices=[]))
            if torch.get_default_dtype() != torch.float32:
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float32)
            if torch.empty(0).device.type != "cpu":
                stack.enter_context(torch.device("cpu"))
            for kind in ("cpu", "cuda"):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield
