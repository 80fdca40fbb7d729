"""What a weights file says of its network besides the tensors. It imports no torch."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import SuperResolutionError
from .mtvnet.config import Config
from .mtvnet.one_pass.config import OnePassConfig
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
    """The only scale at which an any-ratio network was trained, if there was just one."""
    hedged: bool = False
    """Whether a one-pass network was trained to guess the blur: see `one_pass.conditions.hedge`."""

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise SuperResolutionError(f"unknown {name} {getattr(self, name)!r}; choose from {', '.join(choices)}")


def config_from(fields: dict[str, Any]) -> AnyConfig:
    if "stages" in fields:
        return UnrolledConfig(**fields)
    fields = dict(fields)
    # Earlier releases stored this field for the paper's networks too, as None.
    trunk_blocks = fields.pop("trunk_blocks", None)
    return Config(**fields) if trunk_blocks is None else OnePassConfig(**fields, trunk_blocks=trunk_blocks)


def to_metadata(config: AnyConfig, info: WeightsInfo) -> dict[str, str]:
    return {
        "format": FORMAT,
        "format_version": str(1 if isinstance(config, Config) else FORMAT_VERSION),
        "config": json.dumps(asdict(config)),
        **{name: str(value) for name, value in asdict(info).items() if value is not None},
    }


def from_metadata(metadata: dict[str, str]) -> tuple[AnyConfig, WeightsInfo]:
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
