"""Cosine attention, and the small networks that tell it about positions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_TEMPERATURE = 100.0


class Attention(nn.Module):
    """Every attention in MTVNet: among carriers, within windows and across levels."""

    fused = True
    """False spells out the scores, as the paper's code does."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.log_temperature = nn.Parameter(torch.full((heads,), math.log(10.0)))

    def temperature(self) -> Tensor:
        return self.log_temperature.clamp(max=math.log(MAX_TEMPERATURE)).exp()

    def forward(self, seekers: Tensor, sources: Tensor, bias: Tensor | None = None) -> Tensor:
        """Both [batch, windows, size, channels]; `bias` is [windows or 1, heads, seekers, sources]."""
        query, key, value = self.project(seekers, sources)
        return self.output(self.attend(query, key, value, None if bias is None else bias.to(query.dtype)).flatten(-2))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        # The CPU's fused kernel has no gradient for a bias, and its backward pass is slower than plain products.
        learning_on_cpu = self.training and query.requires_grad and query.device.type == "cpu"
        return (fused_attention if self.fused and not learning_on_cpu else spelled_out_attention)(
            query, key, value, bias
        )

    def project(self, seekers: Tensor, sources: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each [..., heads, channels of a head]. Keys have length 1, and queries their head's temperature."""
        heads = (self.heads, -1)
        query = _with_length(self.query(seekers).unflatten(-1, heads), self.temperature()[:, None])
        return (
            query,
            _with_length(self.key(sources).unflatten(-1, heads), 1.0),
            self.value(sources).unflatten(-1, heads),
        )


def _with_length(vectors: Tensor, length: Tensor | float) -> Tensor:
    exact = torch.promote_types(vectors.dtype, torch.float32)
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=exact).clamp_min(1e-12)
    factors = length / lengths
    if vectors.dtype == torch.float16:  # a zero vector's factor is beyond its range
        return (vectors * factors).to(vectors.dtype)
    return vectors * factors.to(vectors.dtype)


def spelled_out_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """All [batch, windows, size, heads, channels], the result too."""
    query, key, value = (part.transpose(2, 3) for part in (query, key, value))
    scores = query @ key.transpose(-1, -2)
    return ((scores if bias is None else scores + bias).softmax(dim=-1) @ value).transpose(2, 3)


def fused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """`spelled_out_attention` without the scores ever being stored."""
    # The kernel has two leading axes, and a bias can repeat along the first only.
    merged = (0, 1) if bias is None or len(bias) == 1 else (1, 2)
    if bias is not None:
        bias = bias.flatten(0, 1)[None]
    batch, windows, size, heads, channels = query.shape
    query, key, value = (part.transpose(2, 3).flatten(*merged) for part in (query, key, value))
    with _without_cudnn_attention():
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=1.0)
    return mixed.reshape(batch, windows, heads, size, channels).transpose(2, 3)


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """Newer torch prefers cuDNN on an H100 and later cards. It builds a plan for every shape, and L3 has dozens.

    The other fused kernels are ready-made. torch 2.2 has no attention through cuDNN, and so no switch for it.
    """
    was_enabled = getattr(torch.backends.cuda, "cudnn_sdp_enabled", bool)()
    if was_enabled:
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        if was_enabled:
            torch.backends.cuda.enable_cudnn_sdp(True)


def _position_network(hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(3, hidden), nn.ReLU(), nn.Linear(hidden, outputs, bias=False))


def _lattice(steps: Tensor) -> Tensor:
    return torch.cartesian_prod(steps, steps, steps)


class PositionCode(nn.Module):
    """[edge^3, width]: tells each carrier where in its cube it is."""

    positions: Tensor

    def __init__(self, edge: int, width: int, hidden: int, extent: float) -> None:
        super().__init__()
        self.network = _position_network(hidden, width)
        self.extent = nn.Parameter(torch.tensor(extent))
        self.register_buffer("positions", _lattice(torch.linspace(-1, 1, edge)), persistent=False)

    def forward(self) -> Tensor:
        return self.network(self.extent * self.positions)


class RelativeBias(nn.Module):
    """[1, heads, size, size]: a score for each pair on an edge^3 grid from their offset, and 0 for `extra` members."""

    offsets: Tensor
    codes: Tensor

    def __init__(self, edge: int, heads: int, hidden: int, extra: int = 0) -> None:
        super().__init__()
        self.network = _position_network(hidden, heads)
        self.extra = extra
        offsets = _lattice(torch.arange(1.0 - edge, edge))
        # The published code normalises only three planes of this table, and weights are trained against that.
        offsets = torch.where(offsets[:, 2:] <= 3 - edge, offsets / max(edge - 1, 1), offsets)
        self.register_buffer("offsets", offsets.sign() * torch.log2(1 + 8 * offsets.abs()) / 3, persistent=False)
        span = 2 * edge - 1
        codes = (_lattice(torch.arange(edge)) * torch.tensor([span**2, span, 1])).sum(dim=1)
        self.register_buffer("codes", codes, persistent=False)

    def forward(self) -> Tensor:
        table = 16 * self.network(self.offsets).to(self.offsets.dtype).sigmoid()
        rows = self.codes[:, None] - self.codes + len(table) // 2
        bias = table.T.index_select(1, rows.flatten()).unflatten(1, rows.shape)
        return functional.pad(bias, (0, self.extra, 0, self.extra))[None]
