"""A network with its optimiser: what training and adapting both take their steps with."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import SuperResolutionError
from ..networks.mtvnet.unrolled.network import UnrolledMTVNet
from ..runtime.device import fast_dtype
from ..runtime.graphs import Graphed
from .examples import Batch
from .muon import Muon
from .process_group import ProcessGroup
from .recipe import Recipe
from .update import LOSSES, update


class Learner:
    def __init__(self, model: nn.Module, recipe: Recipe, group: ProcessGroup) -> None:
        device = group.device
        self.model = model.to(device).train()
        for module in model.modules():
            spatial = isinstance(module, nn.Conv3d | nn.ConvTranspose3d) and max(module.kernel_size) > 1
            if spatial and device.type != "mps":
                module.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
            if hasattr(module, "gradient_checkpointing"):
                module.gradient_checkpointing = recipe.gradient_checkpointing  # type: ignore[assignment]
        optimiser = Muon if recipe.optimiser == "muon" else torch.optim.Adam
        self._optimiser = optimiser(model.parameters(), recipe.learning_rate)
        self.dtype = fast_dtype(device) if recipe.precision == "auto" else getattr(torch, recipe.precision)
        if recipe.precision == "auto" and self.dtype == torch.float16 and isinstance(model, UnrolledMTVNet):
            self.dtype = torch.float32  # its variances span more than float16's range
        if self.dtype == torch.float16 and device.type != "cuda":
            raise SuperResolutionError("float16 training needs an NVIDIA GPU; choose another precision")
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch 2.2 lacks the newer name
            self._scaler = torch.cuda.amp.GradScaler() if self.dtype == torch.float16 else None
        # Not a method: a cycle would keep the wrapper alive after its process group, which aborts the process.
        self._update = partial(
            update,
            group.wrap(model),
            self._optimiser,
            loss=LOSSES[recipe.loss],
            clip=recipe.clip,
            dtype=self.dtype,
            scaler=self._scaler,
            examples=recipe.batch_size / group.size,
        )
        is_alone = group.size == 1 and self._scaler is None and recipe.optimiser == "muon"
        self.is_graphed = device.type == "cuda" and isinstance(model, UnrolledMTVNet) and is_alone
        self.learn: Callable[[Sequence[Batch], float], Tensor] = (
            _as_graphs(self._update, device) if self.is_graphed else self._update
        )
        """One step at a rate, on this process's parts of a batch."""

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "scaler": self._scaler and self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])
        if self._scaler and state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _as_graphs(step: Callable[..., Tensor], device: torch.device) -> Callable[[Sequence[Batch], float], Tensor]:
    def with_fastest_kernels(parts: Sequence[Batch], rate: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return step(parts, rate)

    graphed = Graphed(with_fastest_kernels, device)
    # As a number, the rate would be fixed in the recording.
    return lambda parts, rate: graphed(parts, torch.full((), rate, device=device))
