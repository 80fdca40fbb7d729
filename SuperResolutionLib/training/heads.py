"""Generated head CT in thick slices. No fine scan of a head is at hand, and its skull is what users enlarge most."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..physics.acquisition import Acquisition
from ..physics.operator import as_tensor
from ..physics.profile import Profile
from ..physics.scan import Scan
from ..volume.grid import Grid
from ..volume.header import Header
from ..volume.matrices import along_axes, gaussian_matrix, spline_matrix
from .scanners import believed, placed
from .simulation import log_uniform

_AIR = -1000.0


def head_cube(rng: np.random.Generator, edge: int, device: torch.device) -> Tensor:
    """Brain, the skull's two tables with the diploë between them, scalp and air, on a scan's normalised scale.

    Axis 0 is the slice axis. The vault meets it at any angle, and often lies nearly flat within the slices.
    """
    mm = rng.uniform(0.6, 1.2)
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def noise(scale_mm: float) -> Tensor:
        count = int(np.clip(edge * mm / scale_mm, 1, edge - 3)) + 3
        enlarging = as_tensor(spline_matrix(np.linspace(0.5, count - 1.5, edge), count), device)
        return along_axes([enlarging] * 3, torch.randn([count] * 3, generator=generator, device=device))

    def blurred(values: Tensor, sigma: float) -> Tensor:
        return along_axes([as_tensor(gaussian_matrix(edge, sigma), device)] * 3, values)

    radius, tilt, turn = rng.uniform(60, 110), np.pi / 2 * rng.random() ** 1.5, rng.uniform(0, 2 * np.pi)
    outwards = np.array(
        [np.cos(tilt) * (1 if rng.random() < 0.7 else -1), *np.sin(tilt) * np.cos([turn, turn + np.pi / 2])]
    )
    centre = rng.uniform(0.3, 0.7, 3) * edge * mm - radius * outwards
    k, j, i = (torch.arange(edge, device=device) * mm - middle for middle in centre.tolist())
    height = (k[:, None, None] ** 2 + j[:, None] ** 2 + i**2).sqrt() - radius
    """In mm above the inner table."""

    rough = rng.random() * (rng.random() < 0.75)
    height = height + 1.2 * rough * noise(35)
    skull = rng.uniform(3.5, 9.5) * (1 + 0.2 * rough * noise(25))
    scalp = rng.uniform(3, 9) * (1 + 0.15 * rough * noise(25))
    bone, tissue = rng.uniform(900, 1700), rng.uniform(25, 50)
    sulci = (1.2 - noise(9).abs() * rng.uniform(3, 9)).clip(0, 1) * rng.uniform(0, 30) * (rough > 0)
    image = tissue + 5 * rough * noise(10) - sulci

    def paint(above: Tensor, value: float | Tensor) -> None:
        image.addcmul_((above / mm + 0.5).clip(0, 1), value - image)

    if rng.random() < 0.15:  # fluid or blood under the skull, which must stay
        paint(height + log_uniform(rng, 1.5, 8) * (0.5 + noise(30)).clip(0), float(rng.choice([8.0, 75.0])))
    paint(height + 0.7 * rough * noise(6), bone)
    if rng.random() < 0.65:
        diploe = bone * (rng.uniform(0.35, 0.95) + 0.12 * rough * noise(3))
        paint(torch.minimum(height - rng.uniform(1, 2), skull - rng.uniform(1.3, 2.5) - height), diploe)
    paint(height - skull, tissue)
    if rough and rng.random() < 0.7:
        fat = torch.minimum(height - skull - 0.3 * scalp, skull + scalp - 1.3 - height)
        paint(fat, rng.uniform(-110, -20) + 20 * noise(3))
    paint(height - skull - scalp, _AIR)

    image = blurred(image, log_uniform(rng, 0.25, 0.8) / mm)
    haze = rng.uniform(0, 0.06) * (rough > 0)  # scatter and beam hardening brighten the brain beside the bone
    image = image + haze * (blurred(image.clip(min=tissue), rng.uniform(2, 5) / mm) - image).clip(0) * (height < 0)
    image = image + rng.uniform(0, 8) * (rough > 0) * noise(rng.uniform(1, 2))
    return (image - _AIR) / ((bone - _AIR) * rng.uniform(0.95, 1.15))


def head_scanner(rng: np.random.Generator, tile: Grid) -> list[tuple[Scan, Acquisition]]:
    """Clinical slices. A real profile has shoulders and tails of which the assumed one knows nothing."""
    ratio = 7.0 if rng.random() < 0.5 else rng.uniform(3, 9)
    grid, gaussian = placed(rng, np.array([ratio, 1, 1]), tile), float(np.clip(rng.uniform(-0.2, 1.3), 0, 1))
    actual = Profile(gaussian, 1 - gaussian, rng.uniform(0.95, 1.15) if rng.random() < 0.4 else 1.0)
    if rng.random() < 0.25:
        name = "gaussian" if gaussian > 0.5 else "box"
        scan, actual = believed(Acquisition.named(grid, name), Header(), name), Profile.named(name)
    else:
        scan = believed(
            Acquisition.named(grid, "box"), Header(modality="CT", thickness=ratio) if rng.random() < 0.7 else Header()
        )
        if rng.random() < 1 - 1.6 * gaussian:  # its edges are found to be steep
            scan = scan.with_slice_profile(scan.slice_profile.towards(Profile.named("box"), min(rng.uniform(0, 3), 1)))
    return [(scan, replace(scan.acquisition, profiles=(actual, *scan.acquisition.profiles[1:])))]
