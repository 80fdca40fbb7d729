"""Products and convolutions with fixed weights, each sent to the library that is fastest at it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....runtime.products import linear, uses_onednn

heartbeat: ContextVar[Callable[[], None]] = ContextVar("heartbeat", default=lambda: None)
"""Called before each layer here. One tile can take a CPU many seconds, and a job must stay cancellable."""


def convolve(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int | tuple[int, ...] = 0
) -> Tensor:
    paddings = [padding] * 3 if isinstance(padding, int) else padding
    inputs = inputs.contiguous(memory_format=torch.channels_last_3d)
    if uses_onednn(inputs):  # left to choose, torch gives thin slabs to a kernel that is three times slower
        return torch.mkldnn_convolution(inputs, weight, bias, paddings, [stride] * 3, [1] * 3, 1)
    return functional.conv3d(inputs, weight, bias, stride, padding)


def convolve_and_rectify(inputs: Tensor, weight: Tensor, padding: tuple[int, ...], negative_slope: float) -> Tensor:
    """With a leaky rectifier, which oneDNN applies before the result leaves the registers."""
    if not uses_onednn(inputs):
        return functional.leaky_relu_(convolve(inputs, weight, padding=padding), negative_slope)
    inputs, ones = inputs.contiguous(memory_format=torch.channels_last_3d), [1] * 3
    rectifier = "leaky_relu", [negative_slope], ""
    return torch.ops.mkldnn._convolution_pointwise(inputs, weight, None, padding, ones, ones, 1, *rectifier)


class Dense(nn.Module):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous())
        self.register_buffer("bias", None if bias is None else bias.detach())

    def forward(self, inputs: Tensor) -> Tensor:
        heartbeat.get()()
        return linear(inputs.to(self.weight.dtype), self.weight, self.bias)


class Convolution(nn.Module):
    """A 3D convolution in channels-last memory."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int = 1, padding: int = 0) -> None:
        super().__init__()
        self.stride, self.padding = stride, padding
        self.register_buffer("weight", weight.detach().contiguous(memory_format=torch.channels_last_3d))
        self.register_buffer("bias", None if bias is None else bias.detach())

    @classmethod
    def like(cls, layer: nn.Conv3d) -> Convolution:
        return cls(layer.weight, layer.bias, layer.stride[0], int(layer.padding[0]))

    def forward(self, inputs: Tensor) -> Tensor:
        heartbeat.get()()
        return convolve(inputs.to(self.weight.dtype), self.weight, self.bias, self.stride, self.padding)


class Constant(nn.Module):
    """Stands in for a module that takes no input."""

    value: Tensor

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.register_buffer("value", value.detach().contiguous())

    def forward(self) -> Tensor:
        return self.value


def replace_modules(root: nn.Module, replacement: Callable[[nn.Module], nn.Module | None]) -> None:
    """Swap each descendant, innermost first, for what `replacement` makes of it; None keeps it."""
    for name, child in root.named_children():
        replace_modules(child, replacement)
        if (new := replacement(child)) is not None:
            setattr(root, name, new)
