"""Generated anatomy, to make up for few subjects: organs, shells, vessels, trabeculae, lesions and metal."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..physics.operator import as_tensor
from ..volume.matrices import along_axes, spline_matrix
from .simulation import log_uniform

EDGE = 96


def synthetic_anatomy(rng: np.random.Generator, device: torch.device, fineness: float = 1.0) -> Tensor:
    """A float32 cube of `EDGE` voxels, mostly between 0 and 1, with random contrasts.

    The voxels are 1 / `fineness` mm wide. Above 1 they are those of a clinical scan of a head.
    """
    shapes = _Shapes(rng, device)
    if rng.random() < 0.15 and fineness == 1:
        return _test_object(rng, shapes)
    # Soft tissue in CT differs little beside bone and air; in MRI every tissue has a level of its own.
    like_ct = rng.random() < (0.5 if fineness == 1 else 0.7)

    def soft_tissue() -> float:
        return rng.normal(0.4, 0.02) if like_ct else rng.uniform(0.05, 0.9)

    def bone() -> float:
        return rng.uniform(0.6, 1.1) if like_ct else float(rng.choice([0.03, 0.95])) + rng.normal(0, 0.03)

    image = torch.full((EDGE,) * 3, soft_tissue(), device=device)

    def paint(depth: Tensor, value: float | Tensor) -> None:
        """Cover the voxels whose `depth` inside a surface is positive, with partial volume along it."""
        image.addcmul_((depth + 0.5).clip(0, 1), -(image - value))

    is_head = fineness > 1 or rng.random() < 0.3
    for _ in range(rng.integers(0 if is_head else 1, 4)):  # organs, some with a capsule
        depth = shapes.depth(fineness * log_uniform(rng, 10, 60)) - rng.uniform(0, 5)
        if rng.random() < 0.4:
            paint(depth + rng.uniform(0.7, 4), soft_tissue())
        paint(depth, soft_tissue() if rng.random() < (0.95 if is_head else 0.8) else 0.0)
    for _ in range(rng.integers(0, 2 if is_head else 3)):  # vessels run where two surfaces cross
        scale = fineness * log_uniform(rng, 20, 60)
        lumen = fineness * log_uniform(rng, 0.6, 4) * (1 + 0.3 * shapes.smooth_noise(30))
        paint(lumen - torch.hypot(shapes.depth(scale), shapes.depth(scale)), float(rng.choice([soft_tissue(), bone()])))
    if rng.random() < (0.2 if is_head else 0.6):  # bones: a cortex around marrow or trabeculae
        depth = shapes.depth(log_uniform(rng, 20, 60)) - rng.uniform(2, 8)
        paint(depth, level := bone())
        marrow = soft_tissue()
        struts = (shapes.depth(log_uniform(rng, 2.5, 7)) + rng.uniform(-0.7, 0.5)).clip(0, 1) * rng.random()
        paint(depth - log_uniform(rng, 0.8, 4), marrow + struts * (level - marrow))
    if is_head or rng.random() < 0.35:  # skull, scalp and the air around them
        radius, direction, roughness = fineness * log_uniform(rng, 22, 100), rng.normal(size=3), rng.random() ** 2
        depth = shapes.ellipsoid_depth(radius, EDGE / 2 + radius * direction / np.linalg.norm(direction))
        depth -= depth[EDGE // 2, EDGE // 2, EDGE // 2] - rng.uniform(-8, 16)  # so that it runs through the cube
        depth += 1.5 * roughness * fineness * shapes.smooth_noise(25 * fineness)
        layers = (bone(), soft_tissue() + like_ct * rng.uniform(0, 0.3), bone(), soft_tissue(), 0.0)
        for value in layers[rng.choice([0, 2] if is_head else [0, 1, 2, 3, 4]) :]:
            paint(-depth, value)
            thickness = fineness * log_uniform(rng, 1.2, 9)
            depth += thickness * (1 + 0.3 * roughness * shapes.smooth_noise(30 * fineness))
    for _ in range(rng.integers(0, 8)):  # lesions, and now and then metal
        value = log_uniform(rng, 1.5, 8) if like_ct and rng.random() < 0.06 else soft_tissue() + rng.normal(0, 0.1)
        paint(shapes.ellipsoid_depth(log_uniform(rng, 1.5, 12), rng.uniform(0, EDGE, 3)), value)

    if rng.random() < 0.78:  # otherwise a noiseless test object
        image *= 1 + rng.uniform(0, 0.08) * shapes.smooth_noise(40)
        image *= 1 + log_uniform(rng, 0.003, 0.05) * shapes.smooth_noise(log_uniform(rng, 2, 8))
        image += log_uniform(rng, 0.001, 0.03) * shapes.white_noise([EDGE] * 3)
    return along_axes([_blur(int(rng.integers(9)), device)] * 3, image)


def _test_object(rng: np.random.Generator, shapes: _Shapes) -> Tensor:
    """Flat shapes with perfect edges, or smooth blobs, as in calibration phantoms and simulations."""
    image = torch.zeros((EDGE,) * 3, device=shapes.device)
    smooth = rng.random() < 0.25
    for radius in sorted((log_uniform(rng, 2.5, 45) for _ in range(rng.integers(6, 25))), reverse=True):
        centre, value = rng.uniform(10, EDGE - 10, 3), rng.uniform(0, 1)
        depth = shapes.ellipsoid_depth(radius, centre)
        if rng.random() < 0.2:  # cut square
            for index, middle in zip(shapes.indices, centre, strict=True):
                depth = torch.minimum(depth, 0.6 * radius - (index - middle).abs())
        cover = (-2 * (1 - depth / radius) ** 2).clip(-30).exp() if smooth else (depth + 0.5).clip(0, 1)
        image += cover * (value - image)
    return image


class _Shapes:
    """Random fields over the cube."""

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self._rng, self.device = rng, device
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
        index = torch.arange(float(EDGE), device=device)
        self.indices = index[:, None, None], index[:, None], index

    def white_noise(self, shape: list[int]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device)

    def smooth_noise(self, scale: float) -> Tensor:
        """Unit noise whose features are about `scale` voxels across, and stretched along random axes."""
        counts = (np.maximum(EDGE / scale * self._rng.uniform(0.7, 1.4, 3), 2).astype(int) + 2).tolist()
        return along_axes([_enlarging(count, self.device) for count in counts], self.white_noise(counts))

    def depth(self, scale: float) -> Tensor:
        """Roughly the signed distance, in voxels, to a random surface with folds about `scale` voxels across."""
        field = self.smooth_noise(scale) + self._rng.uniform(0, 0.2) * self.smooth_noise(max(scale / 3, 2))
        return field * (torch.stack(torch.gradient(field)).square().sum(0) + 0.3 / scale**2).rsqrt()

    def ellipsoid_depth(self, radius: float, centre: np.ndarray) -> Tensor:
        k, j, i = (index - middle for index, middle in zip(self.indices, centre.tolist(), strict=True))
        stretch = (np.eye(3) + self._rng.normal(0, 0.15, (3, 3))).tolist()
        return radius - torch.stack([a * k + b * j + c * i for a, b, c in stretch]).square().sum(0).sqrt()


@cache
def _enlarging(count: int, device: torch.device) -> Tensor:
    return as_tensor(spline_matrix(np.linspace(0.5, count - 1.5, EDGE), count), device)


@cache
def _blur(tenths: int, device: torch.device) -> Tensor:
    """A Gaussian with a standard deviation of that many tenths of a voxel."""
    sigmas = np.abs(np.arange(EDGE) - np.arange(EDGE)[:, None]) / max(tenths / 10, 0.1)
    weights = np.exp(-0.5 * np.minimum(sigmas, 6) ** 2) * (sigmas < 6)
    return as_tensor(weights / weights.sum(1, keepdims=True), device)
