"""Which network a weights file holds and roughly what it costs, known without torch and without reading its tensors."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ..errors import SuperResolutionError
from .metadata import AnyConfig, from_metadata
from .mtvnet.arithmetic import multiply_adds_per_voxel
from .mtvnet.checkpoint_config import read_options
from .mtvnet.config import Config, overlap_for, preset
from .mtvnet.one_pass.config import LARGEST_CORE, OnePassConfig
from .mtvnet.unrolled.config import UnrolledConfig
from .weights_file import naming_weights, stored_format, weights_path

_MAX_HEADER_BYTES = 2**24
"""The header of the paper's largest network takes about 200 kB."""


@dataclass(frozen=True)
class NetworkOutline:
    kind: Literal["unrolled", "one-pass", "fixed-scale"]
    relative_cost: float
    """Arithmetic for each voxel that the network gives, over the built-in network's. Overlaps are not counted."""
    scale: int = 1
    """Voxels given for each voxel taken, along each axis. Only a fixed-scale network takes the scan's own voxels."""
    core: int = 0
    """Edge of the cube that a tile gives, in voxels taken; 0 if tiles may have any shape."""
    context: int = 0
    """Edge of the cube that a tile reads."""
    overlap: int = 0
    """Between neighbouring cores, in voxels taken."""
    is_guess: bool = False
    """The authors' checkpoints are pickles, which only torch opens. Their sizes come from the options beside them."""


def outline_network(weights: str | os.PathLike | None = None, exact: bool = False) -> NetworkOutline:
    """It takes what `load_model` takes, and refuses a missing or damaged file in the same words."""
    path = weights_path(weights)
    with naming_weights(path):
        is_guess = stored_format(path) == "pickle"
        config = _config_in_options(path) if is_guess else _config_in_header(path)
    cost = multiply_adds_per_voxel(config) / multiply_adds_per_voxel(UnrolledConfig())
    if isinstance(config, UnrolledConfig):
        return NetworkOutline("unrolled", cost)
    core = LARGEST_CORE if isinstance(config, OnePassConfig) else config.core
    overlap = overlap_for(core, small=config.bears_small_overlap and not exact)
    kind: Literal["one-pass", "fixed-scale"] = "one-pass" if config.any_ratio else "fixed-scale"
    return NetworkOutline(kind, cost, config.scale, core, config.context * core // config.core, overlap, is_guess)


def _config_in_header(path: Path) -> AnyConfig:
    """A safetensors file begins with the length of a JSON header. Slicer lacks that library until the first job."""
    with path.open("rb") as file:
        header = file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES))
    try:
        metadata = dict(json.loads(header).get("__metadata__") or {})
    except (ValueError, TypeError) as error:
        raise SuperResolutionError("it is damaged or incomplete; copy it again") from error
    return from_metadata(metadata)[0]


def _config_in_options(checkpoint: Path) -> Config:
    """The paper's largest network, if there are no options that say otherwise."""
    try:
        options = read_options(checkpoint)
        network = options["netG"]
        levels = network["num_levels"]
        return replace(
            preset(f"L{levels}", options["up_factor"]),
            context_sizes=network["context_sizes"][:levels],
            patch_sizes=network["patch_sizes"][:levels],
            shallow_channels=network["shallow_feats"][:levels],
            blocks=network["num_blks"][:levels],
            layers=network["blk_layers"][:levels],
            window=network["attn_window_sizes"][:levels],
            width=network["embed_dims"][0],
            heads=network["num_heads"],
            carriers=network["ct_size"],
            head_channels=network["pre_up_feats"],
        )
    except (SuperResolutionError, LookupError, TypeError):
        return preset("L3")
