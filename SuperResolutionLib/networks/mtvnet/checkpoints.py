"""Reading the checkpoints that the paper's authors' code writes: `<iteration>_G.h5`, a pickle despite its name."""

from __future__ import annotations

import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from ...errors import SuperResolutionError
from ..metadata import WeightsInfo
from ..weights import Weights
from .checkpoint_config import read_config

SAFE_TORCH = (2, 10)
"""Before this version, even `weights_only=True` can be made to run a file's code."""

_IGNORED = re.compile(
    r"^blocks\.|to_global_feature"  # aliases
    r"|attn_mask$|relative_(position_index|coords_table|bias)$"  # buffers
    r"|gamma[34]$|cross_ca_module|(x|ct)_conv_block|\.(qkv|q|kv)\.bias$"  # never read
)

# Applied in order, each to the result of those before.
_RENAMINGS = {
    r"^sfe_blks\.(\d)\.0": r"stem.shallow.\1",
    r"^sfe_blks\.\d\.2": "stem.refine",
    r"^patch_embedding_blks\.(\d)\.proj\.0": r"stem.embed.\1",
    r"^test_ct_tokenizer_blks": "transformer.groups",
    r"^LX_blocks\.(\d)": r"transformer.groups.\1.blocks",
    r"^Final_blk\.image_upsampler\.\d\.(weight|bias)": r"to_voxels.mix.\1",
    r"^Final_blk\.image_upsampler\.0": "to_voxels.upsample",
    r"^Final_blk": "to_voxels.layer",
    r"^conv_image": "to_voxels.project",
    r"^SR(\d)": r"head.stages.\1",
    r"^HRconv(\.0)?": "head.fine",
    r"^conv_last(\.0)?": "head.last",
    r"\.hat_pos_embed\.": ".carrier_branch.position_code.",
    r"\.cross_hat_attn\.": ".carrier_branch.cross.attention.",
    r"\.ct_cross_norm\.": ".carrier_branch.cross.norm.",
    r"\.mlp_down_ct\.": ".carrier_branch.cross.mlp.",
    r"\.hat_attn\.cpb_mlp": ".carrier_branch.bias.network",
    r"\.hat_attn\.": ".carrier_branch.attention.",
    r"\.hat_norm1\.": ".carrier_branch.attention_norm.",
    r"\.hat_norm2\.": ".carrier_branch.mlp_norm.",
    r"\.hat_mlp\.": ".carrier_branch.mlp.",
    r"\.gamma1$": ".carrier_branch.attention_gain",
    r"\.gamma2$": ".carrier_branch.mlp_gain",
    r"\.cross_attn_func\.": ".cross.attention.",
    r"\.cross_norm\.": ".cross.norm.",
    r"\.mlp_down\.": ".cross.mlp.",
    r"\.attn_func\.cpb_mlp": ".window_attention.bias.network",
    r"\.attn_func\.": ".window_attention.attention.",
    r"\.norm1\.": ".attention_norm.",
    r"\.norm2\.": ".mlp_norm.",
    r"\.ct_compress_layers\.": ".compress_carriers.",
    r"\.compress_layers\.": ".compress.",
    r"\.cpb_mlp\.": ".network.",
    r"\.pos_scale$": ".extent",
    r"\.fc1\.": ".0.",
    r"\.fc2\.": ".2.",
    r"\.q_bias$": ".query.bias",
    r"\.v_bias$": ".value.bias",
    r"\.proj\.": ".output.",
    r"\.logit_scale$": ".log_temperature",
    r"\.deconv0\.": ".deconvolution.",
    r"\.pre_conv\.": ".narrow.",
    r"\.pre_up_conv\.": ".expand.",
    r"\.post_conv(\.0)?\.": ".smooth.",
    r"\.act0\.": ".activation.",
}
_STACKED = {"qkv": ("query", "key", "value"), "kv": ("key", "value"), "q": ("query",)}


def read_checkpoint(path: Path) -> Weights:
    state = _unpickle(path)
    config = read_config(state, path)
    tensors = dict(pair for name, tensor in state.items() for pair in _translate(name, tensor))
    for used, part in ((config.carrier_position_code, "position_code"), (config.carrier_bias, "bias")):
        tensors = {name: tensor for name, tensor in tensors.items() if used or f"carrier_branch.{part}." not in name}
    training = f"Converted from {path.name}, a checkpoint of the MTVNet authors' code."
    return Weights(config, WeightsInfo("min-max", "corners", "zero", training), tensors)


def _translate(name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    if _IGNORED.search(name):
        return
    for pattern, replacement in _RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    if stacked := re.fullmatch(r"(.*)\.(qkv|kv|q)\.weight", name):
        parts = _STACKED[stacked[2]]
        names = (f"{stacked[1]}.{part}.weight" for part in parts)
        yield from zip(names, torch.atleast_1d(tensor).chunk(len(parts)), strict=False)
    elif name.endswith("log_temperature"):
        yield name, tensor.flatten()
    elif ".compress" in name and tensor.ndim == 5:
        yield name, tensor.flatten(1)
    else:
        yield name, tensor


def _unpickle(path: Path) -> dict[str, Tensor]:
    if tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2]) < SAFE_TORCH:
        raise SuperResolutionError(
            f"it is a pickle, which PyTorch {torch.__version__} cannot open safely. On a computer with PyTorch 2.10 or "
            f'later, run superres convert "{path.name}" model.safetensors and use that file'
        )
    size = path.stat().st_size
    try:
        mapped = False
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                entries = archive.infolist()
            if sum(entry.file_size for entry in entries) > 4 * size:
                raise SuperResolutionError("it unpacks to far more than its size, which no checkpoint does")
            # Mapping leaves the aliases and unused layers, three quarters of the file, on the disk.
            mapped = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
        state = torch.load(str(path), map_location="cpu", weights_only=True, mmap=mapped)
    except SuperResolutionError:
        raise
    except pickle.UnpicklingError as error:
        raise SuperResolutionError("it is damaged, or holds more than tensors and so is not safe to open") from error
    except Exception as error:  # a damaged pickle can fail in any way
        raise SuperResolutionError("it is damaged or incomplete; copy it again") from error

    if isinstance(state, dict):
        state = state.get("params", state)
    if isinstance(state, dict) and "param_groups" in state:
        raise SuperResolutionError("it holds the optimiser's state; choose the network's file, which ends in _G.h5")
    if not (isinstance(state, dict) and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in state.items())):
        raise SuperResolutionError("it is not a checkpoint of MTVNet")
    state = {name.removeprefix("module.").removeprefix("_orig_mod."): tensor for name, tensor in state.items()}
    # A tensor can claim any shape over a few stored bytes.
    read = [tensor for name, tensor in state.items() if not _IGNORED.search(name)]
    if any(tensor.layout != torch.strided for tensor in read) or sum(tensor.numel() for tensor in read) > 2 * size:
        raise SuperResolutionError("it describes a far larger network than it holds")
    return state
