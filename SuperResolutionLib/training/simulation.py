"""The ratios and profiles of scanners drawn at random."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..physics.profile import Profile

MAX_RATIO = 8.0


@dataclass(frozen=True)
class Simulation:
    scale: float | None = None
    """One ratio for all axes, or None for any on each."""
    profile: str | None = None
    """A profile's name, or None for any shape."""
    synthetic_share: float = 0.0
    """The share of examples cut from generated phantoms."""
    head_share: float = 0.0
    """The share of single scans that are generated head CT, before any other is drawn."""

    def ratios(self, rng: np.random.Generator, largest: float) -> np.ndarray:
        """Coarse spacing over fine spacing on each axis, largest first."""
        if self.scale is not None:
            return np.full(3, float(self.scale))
        kind = rng.random()
        if kind < 0.13 and largest > MAX_RATIO:
            return np.array([random_ratio(rng, MAX_RATIO, largest), 1, 1])
        if kind < 0.52:
            return np.array([random_ratio(rng, 1.7, MAX_RATIO), 1, 1])
        if kind < 0.54:
            return np.array([*[random_ratio(rng, 1.5, 4.0)] * 2, 1])
        if kind < 0.89:
            return np.full(
                3, rng.choice([2.0, 4.0], p=[0.8, 0.2]) if rng.random() < 0.6 else random_ratio(rng, 1.3, 6.0)
            )
        in_plane = random_ratio(rng, 1.0, 3.0)
        return np.sort(
            [
                random_ratio(rng, 1.2, MAX_RATIO),
                random_ratio(rng, 1.0, MAX_RATIO) if kind > 0.965 else in_plane,
                in_plane,
            ]
        )[::-1]


def random_profile(rng: np.random.Generator, truncated_share: float = 0.25) -> Profile:
    """k-space truncation, a Gaussian, a box, or anything between them."""
    if rng.random() < truncated_share:
        return Profile()
    if rng.random() < 0.7:
        return Profile.named("gaussian" if rng.random() < 0.5 else "box")
    gaussian, box, _ = rng.dirichlet([1, 1, 0.5])
    return Profile(float(gaussian), float(box))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_ratio(rng: np.random.Generator, low: float, high: float) -> float:
    ratio = log_uniform(rng, low, high)
    return float(max(round(ratio), np.ceil(low))) if rng.random() < 0.5 else ratio
