"""The mean of any-ratio networks that each see the scan in another orientation, so that their errors partly cancel."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .one_pass.network import AnyRatioMTVNet

# Neighbours are opposites, so that any even number of views sees each axis both ways.
_MIRRORED_AXES = ((), (0, 1, 2), (0,), (1, 2), (1,), (0, 2), (2,), (0, 1))
MAX_VIEWS = 2 * len(_MIRRORED_AXES)


class Ensemble(nn.Module):
    """Stands in for one `AnyRatioMTVNet`, and costs `views` times as much. The two members take the views in turn."""

    def __init__(self, first: AnyRatioMTVNet, second: AnyRatioMTVNet, views: int) -> None:
        super().__init__()
        self.first, self.second, self.views = first, second, views
        self.config, self.info, self.core_step = first.config, first.info, first.core_step

    def retiled(self, core: int) -> Ensemble:
        return Ensemble(self.first.retiled(core), self.second.retiled(core), self.views)

    def forward(self, cubes: Tensor, **conditions: Tensor) -> Tensor:
        total = cubes.new_zeros(())
        for view in range(self.views):
            pair, member = divmod(view, 2)
            order = (2, 1, 0) if (member + pair // 2) % 2 else (0, 1, 2)
            network = self.second if member else self.first
            total = total + in_orientation(network, _MIRRORED_AXES[pair ^ member], order, cubes, **conditions)
        return total / self.views


def in_orientation(
    network: nn.Module,
    mirrored: Sequence[int],
    order: Sequence[int],
    cubes: Tensor,
    *,
    sampling: Tensor,
    knowledge: Tensor,
    phase: Tensor,
    observed: Tensor,
) -> Tensor:
    """The network's cores when the `mirrored` array axes are flipped and all are then put in `order`, turned back."""
    flipped, dimensions = cubes.new_tensor([axis in mirrored for axis in range(3)]) > 0, [2 + a for a in mirrored]
    core, order = observed.shape[-1], list(order)
    # The phase is that of a core's first voxel, in scan voxels. In the mirror its last voxel comes first.
    phase = torch.where(flipped, -phase - (core - 1) / sampling[..., 0], phase)
    observed = torch.where(flipped[:, None, None], observed.flip(2, 3), observed)
    cores = network(
        cubes.flip(dimensions).permute(0, 1, *(2 + axis for axis in order)),
        sampling=sampling[:, order],
        knowledge=knowledge,
        phase=phase[:, order],
        observed=observed[:, order],
    )
    return cores.permute(0, 1, *(2 + order.index(axis) for axis in range(3))).flip(dimensions)
