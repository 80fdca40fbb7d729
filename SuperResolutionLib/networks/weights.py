"""The project's weights file: one safetensors file that also says how its network is built and used."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..errors import SuperResolutionError
from ..runtime.atomic import atomic_path
from .mtvnet.config import Config
from .mtvnet.unrolled.config import UnrolledConfig

FORMAT = "superresolution-mtvnet"
FORMAT_VERSION = 2
"""Version 1 has every network but the unrolled one, and those are still written in it."""
AnyConfig = Config | UnrolledConfig
CHOICES = {
    "normalisation": ("quantiles", "min-max", "none"),
    "grid": ("centres", "corners"),
    "context": ("mirror", "zero"),
}


@dataclass(frozen=True)
class WeightsInfo:
    """What a network was trained on, and so what it must be given. A loaded model has one as `.info`."""

    normalisation: str = "quantiles"
    """What becomes 0..1: the bulk of the scan, as in `IntensityScale`; its extremes; or nothing is scaled."""
    grid: str = "centres"
    """'centres': each input voxel is centred on its block of output voxels. 'corners': the first and the last
    voxel of an axis have the same centre in both."""
    context: str = "mirror"
    """What lies outside the volume."""
    training: str = ""
    """A short description for people."""
    trained_scale: float | None = None
    """For an any-ratio network that was trained at one scale only."""
    hedged: bool = False
    """For an any-ratio network that has to guess the blur: see `one_pass.conditions.hedge`."""

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise SuperResolutionError(f"unknown {name} {getattr(self, name)!r}; choose from {', '.join(choices)}")


@dataclass(frozen=True, eq=False)
class Weights:
    config: AnyConfig
    info: WeightsInfo
    tensors: dict[str, Tensor]


def info_of(model: nn.Module) -> WeightsInfo:
    info = getattr(model, "info", None)
    return info if isinstance(info, WeightsInfo) else WeightsInfo()


def config_from(fields: dict[str, Any]) -> AnyConfig:
    return UnrolledConfig(**fields) if "stages" in fields else Config(**fields)


def is_unrolled(model: nn.Module) -> bool:
    return isinstance(model.config, UnrolledConfig)


def any_config_of(model: nn.Module) -> AnyConfig:
    config: object = model.config
    return config if isinstance(config, UnrolledConfig) else config_of(model)


def config_of(model: nn.Module) -> Config:
    """Of a network that works on cubes."""
    config: object = model.config
    if not isinstance(config, Config):
        raise TypeError(f"{type(model).__name__} is not an MTVNet")
    return config


def save_weights(
    model: nn.Module, path: str | os.PathLike, info: WeightsInfo | None = None, dtype: torch.dtype = torch.float32
) -> None:
    """Replace `path` in one step, so that an interrupted save loses nothing. `info` defaults to the model's own."""
    tensors = {name: value.to("cpu", dtype, copy=True).contiguous() for name, value in model.state_dict().items()}
    metadata = {
        "format": FORMAT,
        "format_version": str(1 if isinstance(model.config, Config) else FORMAT_VERSION),
        "config": json.dumps(asdict(any_config_of(model))),
        **{name: str(value) for name, value in asdict(info or info_of(model)).items() if value is not None},
    }
    with atomic_path(Path(path)) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_weights(path: Path) -> Weights:
    try:
        with safetensors.safe_open(path, "pt") as file:
            config, info = _parse(file.metadata() or {})
            names = file.keys()
            return Weights(config, info, {name: file.get_tensor(name) for name in names})
    except safetensors.SafetensorError as error:
        raise SuperResolutionError(f"it is damaged or incomplete ({error}); copy it again") from error


def _parse(metadata: dict[str, str]) -> tuple[AnyConfig, WeightsInfo]:
    if metadata.get("format") != FORMAT:
        raise SuperResolutionError("it holds some other network; choose a file written by `superres train`")
    try:
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise SuperResolutionError(
                f"it has format version {version} and this release reads up to {FORMAT_VERSION}; update SuperResolution"
            )
        texts = {name: metadata[name] for name in (*CHOICES, "training")}
        scale = float(metadata["trained_scale"]) if "trained_scale" in metadata else None
        info = WeightsInfo(**texts, trained_scale=scale, hedged=metadata.get("hedged") == "True")
        return config_from(json.loads(metadata["config"])), info
    except SuperResolutionError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise SuperResolutionError(f"its description is damaged ({error}); copy it again") from error
