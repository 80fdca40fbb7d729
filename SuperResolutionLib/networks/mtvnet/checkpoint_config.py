"""The configuration of an authors' checkpoint: from its tensors' shapes, and from its options for what those lack."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import SuperResolutionError
from .config import Config

if TYPE_CHECKING:
    from torch import Tensor

_MAX_OPTIONS_BYTES = 2**20
_LAYER = "LX_blocks.{}.0.layers.0"


def read_config(state: dict[str, Tensor], path: Path) -> Config:
    _refuse_other_networks(state)
    try:
        return _config_from(state, cache(lambda: read_options(path)))
    except SuperResolutionError:
        raise
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise SuperResolutionError(f"it or its options lack or misstate {error}") from error


def _refuse_other_networks(state: dict[str, Tensor]) -> None:
    if not any(name.startswith("LX_blocks.") for name in state) or "sfe_blks.0.0.weight" not in state:
        raise SuperResolutionError("it is not a checkpoint of MTVNet (MTVNeXt and MONAI variants are not supported)")
    if not any(".hat_attn." in name for name in state):
        raise SuperResolutionError("the authors' carrier-free network (ct_size 0) is not supported")
    if any(re.search(r"(?<!hat_)pos_emb(?!_funct)|absolute_pos", name) for name in state):
        raise SuperResolutionError("position codes on image tokens (enable_ape_x) are not supported")
    if "test_ct_tokenizer_blks.0.pool.weight" not in state:
        raise SuperResolutionError("only carriers pooled by a convolution (ct_pool_method 'conv') are supported")
    if state["sfe_blks.0.0.weight"].shape[1:2] != (1,):
        raise SuperResolutionError("it takes several input channels, and only one is supported")


def _config_from(state: dict[str, Tensor], options: Callable[[], dict[str, Any]]) -> Config:
    def count(prefix: str) -> int:
        return len({name.removeprefix(prefix).partition(".")[0] for name in state if name.startswith(prefix)})

    def switch(name: str, default: bool) -> bool:
        try:
            return bool(options()["netG"][name])
        except (SuperResolutionError, LookupError, TypeError):
            return default

    def table_edge(name: str) -> int:
        table = state.get(f"{name}.relative_coords_table")
        return 0 if table is None else (table.shape[1] + 1) // 2

    levels = range(count("LX_blocks."))
    first = _LAYER.format(0)
    embeddings = [state[f"patch_embedding_blks.{level}.proj.0.weight"].shape for level in levels]
    patches = tuple(shape[-1] for shape in embeddings)
    pooled = [state[f"test_ct_tokenizer_blks.{level}.pool.weight"].shape[-1] for level in levels]
    windows = [table_edge(f"{_LAYER.format(level)}.attn_func") for level in levels]
    has_buffers = all(windows)
    if not has_buffers:
        windows = [options()["netG"]["attn_window_sizes"][level] for level in levels]
    carriers = windows[0] // pooled[0]
    if carriers % 2:
        raise SuperResolutionError("an odd number of carriers a window edge (ct_size) is not supported")

    sizes = []
    for level in levels:
        carrier_edge = table_edge(f"{_LAYER.format(level)}.hat_attn")
        if not carrier_edge and (mask := state.get(f"LX_blocks.{level}.0.layers.1.attn_mask")) is not None:
            carrier_edge = round(len(mask) ** (1 / 3)) * carriers
        sizes.append(patches[level] * carrier_edge * pooled[level] or options()["netG"]["context_sizes"][level])

    shift = any(name.endswith("attn_mask") for name in state)
    if not shift and (not has_buffers or sizes[0] > patches[0] * windows[0]):  # the masks may have been stripped
        shift = switch("enable_shift", default=not has_buffers)
    width = embeddings[0][0]
    if any(shape[0] != width for shape in embeddings):
        raise SuperResolutionError("levels of different widths are not supported")
    upsampler, scale, head_channels = _head(state, options)
    return Config(
        context_sizes=tuple(sizes),
        patch_sizes=patches,
        shallow_channels=tuple(shape[1] for shape in embeddings),
        blocks=tuple(count(f"LX_blocks.{level}.") for level in levels),
        layers=tuple(count(f"LX_blocks.{level}.0.layers.") for level in levels),
        scale=scale,
        width=width,
        growth=len(state["LX_blocks.0.0.compress_layers.0.weight"]),
        heads=len(state[f"{first}.attn_func.logit_scale"]),
        window=windows[0] if len(set(windows)) == 1 else tuple(windows),
        carriers=carriers,
        head_channels=head_channels,
        shift=shift,
        carrier_position_code=f"{first}.hat_pos_embed.pos_scale" in state and switch("enable_ape_ct", True),
        carrier_bias=f"{first}.hat_attn.cpb_mlp.0.weight" in state and switch("enable_ct_rpb", True),
        position_width=len(state[f"{first}.attn_func.cpb_mlp.0.weight"]),
        upsampler=upsampler,
        token_upsampler=_token_upsampler(state, patches[-1]),
        fine_convolution=any(name.startswith("HRconv.") for name in state),
    )


def _head(state: dict[str, Tensor], options: Callable[[], dict[str, Any]]) -> tuple[str, int, tuple[int, ...]]:
    """The upsampler, the scale and each stage's channels."""

    def shapes(convolution: str) -> list[tuple[int, ...]]:
        return [
            tuple(state[name].shape) for name in sorted(state) if re.fullmatch(rf"SR\d\.{convolution}\.weight", name)
        ]

    if shuffles := shapes("pre_up_conv"):
        scale = 4 if len(shuffles) > 1 else round((shuffles[0][0] / shuffles[0][1]) ** (1 / 3))
        return "shuffle", scale, tuple(shape[1] for shape in shuffles)
    if smooths := shapes(r"post_conv(\.0)?"):
        return "nearest", 4 if len(smooths) > 1 else options()["up_factor"], tuple(shape[0] for shape in smooths)
    if any(name.startswith("SR0.") for name in state):
        raise SuperResolutionError("its upsampler is not supported; 'pixelshuffle3D' and 'nearest' are")
    return "shuffle", 1, ()


def _token_upsampler(state: dict[str, Tensor], patch: int) -> str:
    if "Final_blk.image_upsampler.0.pre_up_conv.weight" in state:
        return "shuffle"
    if "Final_blk.image_upsampler.0.deconv0.weight" in state or patch == 1:
        return "deconvolution"
    raise SuperResolutionError("its token upsampler is not supported; 'deconv_nn_resize' and 'pixelshuffle3D' are")


def read_options(checkpoint: Path) -> dict[str, Any]:
    """From beside the checkpoint, or else the newest of the run's `options` folder."""
    beside = checkpoint.with_name("options.json")
    files = [beside] if beside.is_file() else sorted((checkpoint.resolve().parent.parent / "options").glob("*.json"))
    if not files:
        raise SuperResolutionError("it does not reveal its whole configuration; put its run's options.json beside it")
    if files[-1].stat().st_size > _MAX_OPTIONS_BYTES:
        raise SuperResolutionError(f"{files[-1]} is too large to be an options file")
    try:
        text = files[-1].read_text(encoding="utf-8-sig")
        return json.loads(re.sub(r'("(?:\\.|[^"\\])*")|//.*', lambda match: match[1] or "", text))
    except ValueError as error:
        raise SuperResolutionError(f"{files[-1]} is not valid JSON ({error})") from error
