"""From a weights file of either kind to a network that is ready to run."""

from __future__ import annotations

import os
import threading
from functools import lru_cache
from pathlib import Path

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ..errors import SuperResolutionError
from ..request import SHIPPED_WEIGHTS
from ..runtime.device import is_out_of_memory
from .metadata import AnyConfig
from .mtvnet.checkpoints import read_checkpoint
from .mtvnet.network import MTVNet
from .mtvnet.one_pass.config import OnePassConfig
from .mtvnet.unrolled.config import UnrolledConfig
from .mtvnet.unrolled.network import UnrolledMTVNet
from .weights import Weights, read_weights
from .weights_file import naming_weights, stored_format, weights_path


def build_model(config: AnyConfig) -> nn.Module:
    """An untrained network."""
    if isinstance(config, UnrolledConfig):
        return UnrolledMTVNet(config)
    if isinstance(config, OnePassConfig):
        from .mtvnet.one_pass.network import AnyRatioMTVNet

        return AnyRatioMTVNet(config)
    return MTVNet(config)


def load_model(path: str | os.PathLike | None = None) -> nn.Module:
    """The network in a weights file or an authors' checkpoint; with no path or 'shipped', the built-in one.

    It is on the CPU, in float32 and in evaluation mode, and has `.config` and `.info`.
    """
    path = weights_path(path)
    with naming_weights(path):
        return _model_from(read_checkpoint(path) if stored_format(path) == "pickle" else read_weights(path))


def cached_model(path: str | None) -> nn.Module:
    """As `load_model`, but shared by all jobs of a process until its file changes, so nothing may change it."""
    file = weights_path(path or SHIPPED_WEIGHTS)
    if not file.is_file():
        return load_model(file)  # which says what is wrong
    status = file.stat()
    return _cached_model(file.absolute(), status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _cached_model(path: Path, *identity: int) -> nn.Module:
    return load_model(path)


def _model_from(weights: Weights) -> nn.Module:
    model = _build_within(weights.config, sum(tensor.numel() for tensor in weights.tensors.values()))
    expected = {name: value.shape for name, value in model.state_dict().items()}
    found = {name: value.shape for name, value in weights.tensors.items()}
    if wrong := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise SuperResolutionError(f"{len(wrong)} of its tensors are missing, extra or misshapen, such as {wrong[0]}")
    if not all(tensor.is_floating_point() and tensor.float().isfinite().all() for tensor in weights.tensors.values()):
        raise SuperResolutionError("it holds values that are not finite numbers; its training may have diverged")
    model.load_state_dict(weights.tensors)
    model.info = weights.info  # type: ignore[assignment]
    return model.eval()


def _build_within(config: AnyConfig, stored_count: int) -> nn.Module:
    """Stop as soon as the network outgrows the file. Parameters are counted before their memory is first touched."""
    remaining, thread = 2 * stored_count, threading.get_ident()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal remaining
        if threading.get_ident() == thread:
            remaining -= parameter.numel()
            if remaining < 0:
                raise MemoryError

    try:
        # Loading must not disturb the caller's random numbers.
        with register_module_parameter_registration_hook(count), torch.random.fork_rng(devices=[]):
            return build_model(config)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not is_out_of_memory(error):
            raise
        raise SuperResolutionError("it describes a far larger network than it holds") from error
