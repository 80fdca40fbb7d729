"""What the user is told when weights are put to a job that they were not trained for."""

from __future__ import annotations

import numpy as np
from torch import nn

from ..weights import any_config_of, info_of, is_unrolled

_ONE_PASS_RATIO = 8


def caveats(model: nn.Module, ratios: np.ndarray) -> list[str]:
    """Where the job is not one that the weights were made for."""
    config = any_config_of(model)
    scale = info_of(model).trained_scale if config.any_ratio else config.scale
    if scale and not np.allclose(ratios, scale, rtol=1e-3):
        effect = "may do poorly at" if config.any_ratio else "their result was resampled to"
        return [
            f"These weights were trained to enlarge every axis {scale:g} times, and {effect} the spacing asked for. "
            "The built-in weights serve any spacing."
        ]
    if not is_unrolled(model) and ratios.max() > _ONE_PASS_RATIO * (1 + 1e-3):
        return [
            f"An axis is enlarged {ratios.max():.3g} times and the network was trained up to {_ONE_PASS_RATIO}, "
            "so expect a smoother result than the spacing suggests."
        ]
    return []
