"""What a device computes natively, how much room it has, and how it fails."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch

from .memory import available_bytes

_OUT_OF_MEMORY = ("out of memory", "alloc_failed", "allocate memory", "not enough memory")


def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest type that the device computes natively. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        native = torch.version.hip or torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.backends.mkldnn.is_available() and _cpu_has_bfloat16():
        return torch.bfloat16
    return torch.float32


def in_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    """Within it, products and convolutions compute in `dtype`. A CUDA graph allows no cache of converted weights."""
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype, cache_enabled=False)


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return available_bytes()  # an Apple GPU shares the computer's memory
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device.index)[0] + cached  # torch 2.4 refuses a device without an index


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own; the CPU's, cuDNN, cuBLAS and MPS raise a RuntimeError."""
    text = str(error).lower()
    return isinstance(error, RuntimeError) and any(sign in text for sign in _OUT_OF_MEMORY)


def is_device_failure(error: RuntimeError, device: torch.device) -> bool:
    """A GPU can pass its trial and still lack a kernel. Other subclasses may be the caller's way to cancel."""
    raised_by_torch = (RuntimeError, NotImplementedError, getattr(torch, "AcceleratorError", RuntimeError))
    return is_out_of_memory(error) or (device.type != "cpu" and type(error) in raised_by_torch)


def first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0][:160]


def _cpu_has_bfloat16() -> bool:
    # torch has no public query, and older versions lack this one too; float32 is right for them.
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
