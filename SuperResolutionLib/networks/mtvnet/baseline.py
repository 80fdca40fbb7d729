"""The network run the paper's way: what benchmarks time the fast form against, and tests compare it with."""

from __future__ import annotations

import copy

from torch import nn

from .attention import Attention
from .fast.kernels import replace_modules
from .windows import Windows


def unfused(model: nn.Module) -> nn.Module:
    """A copy that stores attention scores, and rolls and cuts its grids step by step."""

    def spelled_out(module: nn.Module) -> nn.Module | None:
        if isinstance(module, Attention):
            module.fused = False
        if isinstance(module, Windows):
            return Windows(module.per_axis, module.window, module.carriers, module.shifted)
        return None

    plain = copy.deepcopy(model)
    replace_modules(plain, spelled_out)
    return plain
