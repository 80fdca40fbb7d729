"""Telling a device's failure, after which the CPU takes over, from a fault that would recur there."""

from __future__ import annotations

import torch

from .device import is_out_of_memory


def is_device_failure(error: RuntimeError, device: torch.device) -> bool:
    """A GPU can pass its trial and still lack a kernel. Other subclasses may be the caller's way to cancel."""
    raised_by_torch = (RuntimeError, NotImplementedError, getattr(torch, "AcceleratorError", RuntimeError))
    return is_out_of_memory(error) or (device.type != "cpu" and type(error) in raised_by_torch)
