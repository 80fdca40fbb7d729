"""Matrix products through the fastest library that torch brings."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_LEAST_ONEDNN_PRODUCTS = 4_000_000
"""Below this many, preparing oneDNN for a new shape costs more than it saves."""


def uses_onednn(tensor: Tensor) -> bool:
    """On AMD processors, oneDNN multiplies float32 three times as fast as the MKL that torch would choose."""
    return _HAS_ONEDNN and tensor.device.type == "cpu" and tensor.dtype in (torch.float32, torch.bfloat16)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if uses_onednn(inputs):
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`."""
    is_plain = left.ndim == right.ndim == 2 and not (left.requires_grad or right.requires_grad)
    is_large = left.shape[-2] * right.numel() > _LEAST_ONEDNN_PRODUCTS
    return linear(left, right.T) if is_plain and is_large else left @ right


def along_all_axes(matrices: Sequence[Tensor], volume: Tensor) -> Tensor:
    """As `matrices.along_axes` with three matrices. Each product takes the last axis and puts it first."""
    for matrix in reversed(matrices):
        volume = linear(matrix, volume.reshape(-1, matrix.shape[1]))
    return volume.view([len(matrix) for matrix in matrices])
