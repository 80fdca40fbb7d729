"""Generated anatomy, to make up for few subjects: organs, shells, vessels, trabeculae, lesions and metal."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..volume.matrices import along_axes, spline_matrix
from .simulation import log_uniform

EDGE = 96


def synthetic_anatomy(rng: np.random.Generator) -> np.ndarray:
    """A float32 cube of `EDGE` voxels, mostly between 0 and 1, with random contrasts."""
    if rng.random() < 0.25:
        return _test_object(rng)
    # Soft tissue in CT differs little beside bone and air; in MRI every tissue has a level of its own.
    like_ct = rng.random() < 0.5

    def soft_tissue() -> float:
        return rng.normal(0.4, 0.03) if like_ct else rng.uniform(0.05, 0.9)

    def bone() -> float:
        return rng.uniform(0.6, 1.1) if like_ct else rng.choice([0.03, 0.95]) + rng.normal(0, 0.03)

    image = np.full((EDGE,) * 3, soft_tissue(), np.float32)

    def paint(depth: np.ndarray, value: float | np.ndarray) -> None:
        """Cover the voxels whose `depth` inside a surface is positive, with partial volume along it."""
        image[...] += (depth + 0.5).clip(0, 1) * (value - image)

    for _ in range(rng.integers(1, 4)):  # organs, some with a capsule
        depth = _depth(rng, log_uniform(rng, 10, 60)) - rng.uniform(0, 5)
        if rng.random() < 0.4:
            paint(depth + rng.uniform(0.7, 4), soft_tissue())
        paint(depth, soft_tissue() if rng.random() < 0.8 else 0.0)
    for _ in range(rng.integers(0, 3)):  # vessels run where two surfaces cross
        scale = log_uniform(rng, 20, 60)
        radius = log_uniform(rng, 0.6, 4) * (1 + 0.3 * _smooth_noise(rng, 30))
        paint(radius - np.hypot(_depth(rng, scale), _depth(rng, scale)), rng.choice([soft_tissue(), bone()]))
    if rng.random() < 0.6:  # bones: a cortex around marrow or trabeculae
        depth = _depth(rng, log_uniform(rng, 20, 60)) - rng.uniform(2, 8)
        paint(depth, level := bone())
        marrow = soft_tissue()
        struts = (_depth(rng, log_uniform(rng, 2.5, 7)) + rng.uniform(-0.7, 0.5)).clip(0, 1) * rng.random()
        paint(depth - log_uniform(rng, 0.8, 4), marrow + struts * (level - marrow))
    if rng.random() < 0.6:  # skull, scalp and the air around them
        depth = _ellipsoid_depth(rng, rng.uniform(50, 90), rng.uniform(10, EDGE - 10, 3)) + _smooth_noise(rng, 25)
        for value in (bone(), soft_tissue(), bone(), soft_tissue(), 0.0)[rng.integers(0, 5) :]:
            paint(-depth, value)
            depth += log_uniform(rng, 1, 6) * (1 + 0.25 * _smooth_noise(rng, 30))
    for _ in range(rng.integers(0, 8)):  # lesions, and now and then metal
        value = log_uniform(rng, 1.5, 8) if like_ct and rng.random() < 0.06 else soft_tissue() + rng.normal(0, 0.1)
        paint(_ellipsoid_depth(rng, log_uniform(rng, 1.5, 12), rng.uniform(0, EDGE, 3)), value)

    if rng.random() < 0.85:  # otherwise a noiseless test object
        image *= 1 + rng.uniform(0, 0.08) * _smooth_noise(rng, 40)
        image *= 1 + log_uniform(rng, 0.003, 0.05) * _smooth_noise(rng, log_uniform(rng, 2, 8))
        image += log_uniform(rng, 0.001, 0.03) * rng.standard_normal(image.shape, np.float32)
    return ndimage.gaussian_filter(image, rng.uniform(0, 0.8))


def _test_object(rng: np.random.Generator) -> np.ndarray:
    """Flat shapes with perfect edges, or smooth blobs, as in calibration phantoms and simulations."""
    image = np.zeros((EDGE,) * 3, np.float32)
    smooth = rng.random() < 0.25
    for radius in sorted((log_uniform(rng, 2.5, 45) for _ in range(rng.integers(6, 25))), reverse=True):
        centre, value = rng.uniform(10, EDGE - 10, 3), rng.uniform(0, 1)
        depth = _ellipsoid_depth(rng, radius, centre)
        if rng.random() < 0.2:  # cut square
            for index, middle in zip(np.ogrid[:EDGE, :EDGE, :EDGE], centre, strict=True):
                depth = np.minimum(depth, (0.6 * radius - np.abs(index - middle)).astype(np.float32))
        cover = np.exp(-np.minimum(2 * (1 - depth / radius) ** 2, 30)) if smooth else (depth + 0.5).clip(0, 1)
        image += cover * (value - image)
    return image


def _smooth_noise(rng: np.random.Generator, scale: float) -> np.ndarray:
    """Unit noise whose features are about `scale` voxels across, and stretched along random axes."""
    counts = np.maximum(EDGE / scale * rng.uniform(0.7, 1.4, 3), 2).astype(int) + 2
    matrices = [spline_matrix(np.linspace(0.5, count - 1.5, EDGE), count) for count in counts]
    return along_axes(matrices, rng.standard_normal(counts, np.float32))


def _depth(rng: np.random.Generator, scale: float) -> np.ndarray:
    """Roughly the signed distance, in voxels, to a random surface with folds about `scale` voxels across."""
    field = _smooth_noise(rng, scale) + rng.uniform(0, 0.2) * _smooth_noise(rng, max(scale / 3, 2))
    squared_slope = sum(slope**2 for slope in np.gradient(field))
    return field / np.sqrt(squared_slope + np.float32(0.3 / scale**2))


def _ellipsoid_depth(rng: np.random.Generator, radius: float, centre: np.ndarray) -> np.ndarray:
    k, j, i = (
        index.astype(np.float32) - float(middle)
        for index, middle in zip(np.ogrid[:EDGE, :EDGE, :EDGE], centre, strict=True)
    )
    stretch = (np.eye(3) + rng.normal(0, 0.15, (3, 3))).astype(np.float32)
    return radius - np.sqrt(sum((a * k + b * j + c * i) ** 2 for a, b, c in stretch))
