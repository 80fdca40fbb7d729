"""The project's weights file: one safetensors file that also says how its network is built and used."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..errors import SuperResolutionError
from ..runtime.atomic import atomic_path
from .metadata import AnyConfig, WeightsInfo, from_metadata, to_metadata
from .mtvnet.config import Config
from .mtvnet.unrolled.config import UnrolledConfig


@dataclass(frozen=True, eq=False)
class Weights:
    config: AnyConfig
    info: WeightsInfo
    tensors: dict[str, Tensor]


def info_of(model: nn.Module) -> WeightsInfo:
    info = getattr(model, "info", None)
    return info if isinstance(info, WeightsInfo) else WeightsInfo()


def is_unrolled(model: nn.Module) -> bool:
    return isinstance(model.config, UnrolledConfig)


def any_config_of(model: nn.Module) -> AnyConfig:
    config: object = model.config
    return config if isinstance(config, UnrolledConfig) else config_of(model)


def config_of(model: nn.Module) -> Config:
    """The configuration of a network that works on cubes."""
    config: object = model.config
    if not isinstance(config, Config):
        raise TypeError(f"{type(model).__name__} is not an MTVNet")
    return config


def save_weights(
    model: nn.Module, path: str | os.PathLike, info: WeightsInfo | None = None, dtype: torch.dtype = torch.float32
) -> None:
    """Replace `path` in one step, so that an interrupted save loses nothing. `info` defaults to the model's own."""
    tensors = {name: value.to("cpu", dtype, copy=True).contiguous() for name, value in model.state_dict().items()}
    metadata = to_metadata(any_config_of(model), info or info_of(model))
    with atomic_path(Path(path)) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_weights(path: Path) -> Weights:
    try:
        with safetensors.safe_open(path, "pt") as file:
            config, info = from_metadata(file.metadata() or {})
            names = file.keys()
            return Weights(config, info, {name: file.get_tensor(name) for name in names})
    except safetensors.SafetensorError as error:
        raise SuperResolutionError(f"it is damaged or incomplete ({error}); copy it again") from error
