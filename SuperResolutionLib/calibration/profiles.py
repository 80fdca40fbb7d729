"""Unknown slice profiles, measured by the stacks that cross them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..physics.acquisition import Profile
from ..physics.stack import Stack
from .crossings import Crossings

_LEAST_SINE = 0.7
_SHAPES = ((1.0, 0.0), (0.5, 0.5), (0.0, 1.0), (0.5, 0.0), (0.0, 0.5), (0.0, 0.0))
"""Shares of Gaussian and box; the rest is k-space truncation."""
_FILLS = np.arange(0.4, 1.61, 0.05)
_ODD_WIDTH_COST = 0.2
"""Where the evidence is weak, slices are taken to be about as thick as they are apart."""
_DOUBTFUL_DISAGREEMENT = 0.015
"""Extra blur hides motion between slices, so the more that is left unexplained, the less a width is believed."""


def first_guesses(stacks: list[Stack], free: Sequence[tuple[bool, bool]]) -> list[Stack]:
    """Profiles that will be measured start as Gaussians. From too little blur, shading would take up the rest."""

    def is_crossed(stack: Stack) -> bool:
        return any(np.linalg.norm(np.cross(stack.normal, other.normal)) > _LEAST_SINE for other in stacks)

    return [
        stack.with_slice_profile(Profile.named("gaussian", stack.profiles[stack.thick_axis].fill))
        if shape_is_free and is_crossed(stack)
        else stack
        for stack, (shape_is_free, _) in zip(stacks, free, strict=True)
    ]


def estimate_profiles(
    stacks: list[Stack], crossings: Sequence[Crossings], runs: Sequence[np.ndarray], free: Sequence[tuple[bool, bool]]
) -> list[Stack]:
    """The profiles under which crossing slices agree best.

    `runs` holds each pair's two runs side by side, corrected for shading and weighted to a mean. `free` says for
    each stack whether its profile's shape and its thickness are open.
    """
    current = [stack.profiles[stack.thick_axis] for stack in stacks]
    choices = [_choices(profile, *is_free) for profile, is_free in zip(current, free, strict=True)]
    costs = {
        crossing.pair: _costs(crossing, values, choices, [stacks[index].noise for index in crossing.pair])
        for crossing, values in zip(crossings, runs, strict=True)
        if crossing.sine > _LEAST_SINE
    }
    chosen = [0] * len(stacks)
    # Two profiles can trade width, so each pair is searched together, with the others held.
    for pair in [*costs] * 3:
        total = costs[pair].copy()
        for side, index in enumerate(pair):
            for (a, b), cost in costs.items():
                if (a, b) != pair and index in (a, b):
                    total += np.expand_dims(cost[:, chosen[b]] if index == a else cost[chosen[a]], 1 - side)
        chosen[pair[0]], chosen[pair[1]] = map(int, np.unravel_index(total.argmin(), total.shape))
    return [stack.with_slice_profile(options[n]) for stack, options, n in zip(stacks, choices, chosen, strict=True)]


def _choices(current: Profile, shape_is_free: bool, thickness_is_free: bool) -> list[Profile]:
    if not shape_is_free:
        return [current]
    fills = _FILLS if thickness_is_free else [current.fill]
    return [current, *(Profile(*shape, float(fill)) for shape in _SHAPES for fill in fills)]


def _costs(crossing: Crossings, values: np.ndarray, choices: list[list[Profile]], noises: list[float]) -> np.ndarray:
    """[first's choice, second's choice]: the logarithm of the disagreement, over what errors alone would leave."""
    first, second = (
        np.stack([run.weights(profile) for profile in choices[index]])
        for run, index in zip(crossing.runs[::-1], crossing.pair, strict=True)
    )
    gram, split = values.T @ values, second.shape[1]
    own = [
        ((w @ block) * w).sum(axis=1) for w, block in ((first, gram[split:, split:]), (second, gram[:split, :split]))
    ]
    disagreement = own[0][:, None] + own[1] - 2 * first @ gram[split:, :split] @ second.T
    # A wider profile averages more noise away, which is no evidence for it. Errors beyond the noise are smooth.
    noise = noises[1] ** 2 * (first**2).sum(axis=1)[:, None] + noises[0] ** 2 * (second**2).sum(axis=1) + 1e-12
    best = np.unravel_index(disagreement.argmin(), disagreement.shape)
    unexplained = max(disagreement[best] - noise[best], 0)
    costs = np.log(np.maximum(disagreement, 1e-12) / (noise + unexplained))
    oddness = [np.log([profile.fill for profile in choices[index]]) ** 2 for index in crossing.pair]
    return costs + (_ODD_WIDTH_COST + unexplained / _DOUBTFUL_DISAGREEMENT**2) * (oddness[0][:, None] + oddness[1])
