"""The transformer with its constants worked out, and shifted windows split by zone instead of masked."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ....runtime.products import linear, uses_onednn
from ..attention import Attention, PositionCode, RelativeBias, fused_attention
from ..svhat import SVHATLayer, WindowAttention
from ..windows import GatheredWindows, Windows
from .kernels import Constant, Convolution, Dense, replace_modules

_MASK_IS_ABSOLUTE_UP_TO = 30.0
"""At a higher temperature, a masked pair's score can come near enough to the others to count."""
_WORTH_A_CALL = 256**2
"""Scores of one head in one window, from which two oneDNN products beat the CPU's fused kernel."""


def freeze_transformer(root: nn.Module) -> None:
    """Rearrange, in place, a module that holds SVHAT layers."""
    replace_modules(root, _worked_out)
    replace_modules(root, _with_fixed_weights)
    for layer in [module for module in root.modules() if isinstance(module, SVHATLayer)]:
        masked = layer.window_attention
        assert isinstance(masked, WindowAttention)
        if layer.windows.shifted and masked.attention.temperature().max() <= _MASK_IS_ABSOLUTE_UP_TO:
            layer.windows = ZonedWindows(layer.windows)
            layer.window_attention = ZonedAttention(masked, layer.windows)


def _worked_out(module: nn.Module) -> nn.Module | None:
    if isinstance(module, RelativeBias):
        bias = module()
        # Softmax ignores a shift, and half precision is finest near 0, where this puts the scores that matter.
        return Constant(bias - bias.amax(dim=-1, keepdim=True))
    return Constant(module()) if isinstance(module, PositionCode) else None


def _with_fixed_weights(module: nn.Module) -> nn.Module | None:
    if isinstance(module, nn.Linear):
        return Dense(module.weight, module.bias)
    if isinstance(module, nn.Conv3d):
        return Convolution.like(module)
    return FrozenAttention(module) if isinstance(module, Attention) else None


class FrozenAttention(Attention):
    def __init__(self, trained: Attention) -> None:
        nn.Module.__init__(self)
        self.heads = trained.heads
        self.query, self.key, self.value, self.output = trained.query, trained.key, trained.value, trained.output
        # As raw bits it keeps float32 when the network is cast to half precision.
        self.temperature_bits = Constant(trained.temperature().view(torch.int32))

    def temperature(self) -> Tensor:
        return self.temperature_bits().view(torch.float32)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        if not uses_onednn(query) or query.shape[2] * key.shape[2] < _WORTH_A_CALL:
            return fused_attention(query, key, value, bias)
        mixed = torch.empty_like(query)
        for head in range(self.heads):  # outermost, so that its bias stays in the cache
            for item, window in ((item, window) for item in range(len(query)) for window in range(query.shape[1])):
                one = (item, window, slice(None), head)
                scores = linear(query[one], key[one].contiguous())
                if bias is not None:
                    scores += bias[window % len(bias), head]
                mixed[one] = linear(scores.softmax(dim=-1), value[one].T.contiguous())
        return mixed


class ZonedWindows(GatheredWindows):
    """Shifted windows as one long list, in which the members of each zone stand together.

    A window that straddles the end of n axes falls into 2^n zones of one shape. Zones are grouped by those axes.
    """

    def __init__(self, shifted: Windows) -> None:
        super().__init__(shifted.per_axis, shifted.window, shifted.carriers, shifted=True)
        self.mask = None
        zones, positions = self.zones(), self.positions()
        straddled = zones.amax(dim=1)
        self.groups: list[tuple[int, Tensor]] = []
        """For each group: its total length, and the places in the window of one zone's members."""
        lists = []
        for axes in straddled.unique():
            chosen = straddled == axes
            lists.append(positions[chosen].gather(1, zones[chosen].argsort(dim=1, stable=True)).flatten())
            self.groups.append((len(lists[-1]), (zones[chosen][0] == 0).nonzero()[:, 0]))
        self.arrange(torch.cat(lists)[None])


class ZonedAttention(nn.Module):
    """Attention within each zone of `ZonedWindows`: no mask, and no scores that a mask would discard."""

    def __init__(self, masked: WindowAttention, windows: ZonedWindows) -> None:
        super().__init__()
        self.attention = masked.attention
        self.lengths = [length for length, _ in windows.groups]
        self.biases = nn.ModuleList(Constant(masked.bias()[:, :, zone[:, None], zone]) for _, zone in windows.groups)

    def forward(self, members: Tensor, mask: None) -> Tensor:
        parts = (part[:, 0].split(self.lengths, dim=1) for part in self.attention.project(members, members))
        mixed = []
        for bias, *group in zip(self.biases, *parts, strict=True):
            query, key, value = (part.unflatten(1, (-1, bias().shape[-1])) for part in group)
            mixed.append(self.attention.attend(query, key, value, bias()).flatten(1, 2))
        return self.attention.output(torch.cat(mixed, dim=1).flatten(-2))[:, None]
