"""Unknown slice profiles, measured by the scans that cross them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..physics.profile import Profile
from ..physics.scan import Scan
from .crossings import Crossings

_LEAST_SINE = 0.7
_SHAPES = ((1.0, 0.0), (0.5, 0.5), (0.0, 1.0), (0.5, 0.0), (0.0, 0.5), (0.0, 0.0))
"""Shares of Gaussian and box; the rest is k-space truncation."""
_RELATIVE_THICKNESSES = np.arange(0.4, 1.61, 0.05)
_ODD_WIDTH_COST = 0.2
"""Where the evidence is weak, slices are taken to be about as thick as they are apart."""
_DOUBTFUL_MISMATCH = 0.015
"""Extra blur hides motion between slices, so the more that is left unexplained, the less a width is believed."""


def first_guesses(scans: list[Scan]) -> list[Scan]:
    """Marks the profiles to be measured. They start as Gaussians: a bias field would make up for too little blur."""

    def guessed(scan: Scan) -> Scan:
        is_crossed = any(scan.sine_to(other) > _LEAST_SINE for other in scans)
        if scan.profile_source == "user" or not is_crossed:
            return scan
        thickness_source = "estimated" if scan.thickness_source == "default" else scan.thickness_source
        scan = replace(scan, profile_source="estimated", thickness_source=thickness_source)
        return scan.with_slice_profile(replace(scan.slice_profile, gaussian=1.0, box=0.0))

    return list(map(guessed, scans))


def estimate_profiles(scans: list[Scan], crossings: Sequence[Crossings], runs: Sequence[np.ndarray]) -> list[Scan]:
    """The profiles under which crossing slices agree best.

    `runs` holds each pair's two runs side by side, corrected for the bias fields and weighted to a mean.
    """
    choices = list(map(_choices, scans))
    costs = {
        crossing.pair: _costs(crossing, values, choices, [scans[index].noise for index in crossing.pair])
        for crossing, values in zip(crossings, runs, strict=True)
        if crossing.sine > _LEAST_SINE
    }
    chosen = [0] * len(scans)
    # Two profiles can trade width, so each pair is searched together, with the others held.
    for pair in [*costs] * 3:
        total = costs[pair].copy()
        for side, index in enumerate(pair):
            for (a, b), cost in costs.items():
                if (a, b) != pair and index in (a, b):
                    total += np.expand_dims(cost[:, chosen[b]] if index == a else cost[chosen[a]], 1 - side)
        chosen[pair[0]], chosen[pair[1]] = map(int, np.unravel_index(total.argmin(), total.shape))
    return [scan.with_slice_profile(options[n]) for scan, options, n in zip(scans, choices, chosen, strict=True)]


def _choices(scan: Scan) -> list[Profile]:
    current = scan.slice_profile
    if scan.profile_source != "estimated":
        return [current]
    relative_thicknesses = (
        _RELATIVE_THICKNESSES.tolist() if scan.thickness_source == "estimated" else [current.relative_thickness]
    )
    return [
        current,
        *(
            replace(current, gaussian=g, box=b, relative_thickness=relative_thickness)
            for g, b in _SHAPES
            for relative_thickness in relative_thicknesses
        ),
    ]


def _costs(crossing: Crossings, values: np.ndarray, choices: list[list[Profile]], noises: list[float]) -> np.ndarray:
    """[first's choice, second's choice]: the logarithm of the mismatch, over what errors alone would leave."""
    first, second = (
        np.stack([run.weights(profile) for profile in choices[index]])
        for run, index in zip(crossing.runs[::-1], crossing.pair, strict=True)
    )
    gram, split = values.T @ values, second.shape[1]
    own = [
        ((w @ block) * w).sum(axis=1) for w, block in ((first, gram[split:, split:]), (second, gram[:split, :split]))
    ]
    mismatch = own[0][:, None] + own[1] - 2 * first @ gram[split:, :split] @ second.T
    # A wider profile averages more noise away, which is no evidence for it. Errors beyond the noise are smooth.
    noise = noises[1] ** 2 * (first**2).sum(axis=1)[:, None] + noises[0] ** 2 * (second**2).sum(axis=1) + 1e-12
    best = np.unravel_index(mismatch.argmin(), mismatch.shape)
    unexplained = max(mismatch[best] - noise[best], 0)
    costs = np.log(np.maximum(mismatch, 1e-12) / (noise + unexplained))
    oddness = [np.log([profile.relative_thickness for profile in choices[index]]) ** 2 for index in crossing.pair]
    return costs + (_ODD_WIDTH_COST + unexplained / _DOUBTFUL_MISMATCH**2) * (oddness[0][:, None] + oddness[1])
