"""A scan's voxels as tensors. A graphics card holds them, so that they cross to it once and not once a tile."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..physics.operator import as_tensor
from ..runtime.transfers import upload
from ..volume.grid import Box, Shape, intersection, relative_box, whole_box
from ..volume.intensity import NormalisedView

_PLAIN_TYPES = ("int8", "uint8", "int16")
"""They cross as they are, at a half or a quarter of the bytes. Others may hide missing values, or torch lacks them."""


class ResidentVoxels:
    """Stands in for a scan's voxels, and gives them as tensors on the device."""

    dtype = np.dtype(np.float32)

    def __init__(self, voxels: Any, device: torch.device) -> None:
        self._voxels, self._device = voxels, device
        self._box, self._held = whole_box((0, 0, 0)), torch.empty(0, 0, 0)

    @property
    def shape(self) -> Shape:
        return self._voxels.shape

    def hold(self, box: Box) -> None:
        if intersection(box, self._box) != box:
            self._box, self._held = box, self._uploaded(box)

    def __getitem__(self, box: Box) -> Tensor:
        return self._held[relative_box(box, self._box)] if intersection(box, self._box) == box else self._uploaded(box)

    def _uploaded(self, box: Box) -> Tensor:
        view = self._voxels
        if not (isinstance(view, NormalisedView) and view.source.dtype in _PLAIN_TYPES):
            return as_tensor(view[box], self._device)
        values, scale = upload(view.read(box), self._device).float(), view.scale
        if scale.padding is not None:
            values.masked_fill_(values == scale.padding, scale.air)
        return values.sub_(scale.offset).div_(scale.span)
