"""Whether two series have one contrast: by their headers and, where those do not say, by their joint histogram.

The panel asks about headers while it plans, so this needs numpy alone.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import SuperResolutionError
from ..volume.header import Header
from ..volume.volume import Volume

_ALIKE = 1.15
"""Times that differ by less than this factor belong to one protocol."""
_ECHO_FACTOR, _ECHO_MS = 2.0, 15.0
_INVERSION_FACTOR = 1.5
_REPETITION_FACTOR = 2.5
_FLIP_FACTOR = 2.5
_RECOVERED_MS = 2000.0
"""Beyond this repetition time, a longer one changes little."""
_T2_WEIGHTED_MS = 50.0
"""From this echo time on, the repetition time says little: single-shot sequences state that between slices."""

_BINS = 16
_BACKGROUND = 0.12
"""As a share of the values' range."""
_MOST_ASYMMETRY = 0.27
"""Real prostate and fetal series reach 0.21."""
_LEVELS = 5
_REVERSED = -0.1
"""Real series of one contrast correlate by 0.19 or more at every level, and T1 with FLAIR by -0.17 or less at one."""
_SIGNIFICANCE = 3.0


def check_headers(volumes: Sequence[Volume]) -> None:
    """Refuse series whose headers state another contrast than the first's."""
    for volume in volumes[1:]:
        if difference := _stated_difference(volume.header, volumes[0].header):
            raise another_contrast(volume.name, volumes[0].name, difference)


def another_contrast(name: str, first: str, evidence: str) -> SuperResolutionError:
    return SuperResolutionError(
        f"{name} has another contrast than {first} ({evidence}); merge only series of one kind, and give it with "
        "--guide to lend its edges"
    )


def is_one_protocol(a: Header, b: Header) -> bool:
    """Whether the headers vouch for one contrast."""
    stated = [(a.echo_time, b.echo_time), (a.repetition_time, b.repetition_time)]
    if not all(x and y for x, y in stated) or _stated_difference(a, b):
        return False
    others = [(a.inversion_time, b.inversion_time), (a.flip_angle, b.flip_angle)]
    return all(_factor(*both) < _ALIKE for both in stated + others)


def _stated_difference(a: Header, b: Header) -> str:
    if len({a.modality, b.modality} - {"", "OT"}) > 1:
        return f"{a.modality} against {b.modality}"
    kinds = [{"GR", "SE"} & set(header.sequence.split("_")) for header in (a, b)]
    if all(kinds) and not kinds[0] & kinds[1]:
        return "a gradient echo against a spin echo" if "GR" in kinds[0] else "a spin echo against a gradient echo"
    if not (a.echo_time and b.echo_time):
        return ""
    if _factor(a.echo_time, b.echo_time) > _ECHO_FACTOR and abs(a.echo_time - b.echo_time) > _ECHO_MS:
        return f"an echo time of {a.echo_time:g} ms against {b.echo_time:g}"
    if bool(a.inversion_time) != bool(b.inversion_time) and all(header.sequence for header in (a, b)):
        return "only one has an inversion pulse" if ("IR" in a.sequence) != ("IR" in b.sequence) else ""
    if _factor(a.inversion_time, b.inversion_time) > _INVERSION_FACTOR:
        return f"an inversion time of {a.inversion_time:g} ms against {b.inversion_time:g}"
    recoveries = [header.repetition_time and min(header.repetition_time, _RECOVERED_MS) for header in (a, b)]
    if kinds == [{"SE"}] * 2 and a.echo_time < _T2_WEIGHTED_MS and _factor(*recoveries) > _REPETITION_FACTOR:
        return f"a repetition time of {a.repetition_time:g} ms against {b.repetition_time:g}"
    if kinds == [{"GR"}] * 2 and _factor(a.flip_angle, b.flip_angle) > _FLIP_FACTOR:
        return f"a flip angle of {a.flip_angle:g} degrees against {b.flip_angle:g}"
    return ""


def _factor(*both: float | None) -> float:
    """The larger over the smaller, or 1 unless both are stated."""
    a, b = both
    return max(a / b, b / a) if a and b else 1.0


def reverses_tissues(values: np.ndarray) -> bool:
    """Whether, at some brightness, the tissue that is the brighter in one series is the darker in the other.

    `values` is [series, crossing], and crossings come in twins that lie near each other.
    """
    scaled = _on_unit_range(values)
    levels = scaled.reshape(2, -1, 2).mean(axis=(0, 2))
    ranked = np.argsort(levels)[np.count_nonzero(levels < _BACKGROUND) :]
    twins = scaled.reshape(2, -1, 2)
    return any(
        likeness(twins[:, part].reshape(2, -1)) < min(_REVERSED, -_SIGNIFICANCE / np.sqrt(max(len(part), 1)))
        for part in np.array_split(ranked, _LEVELS)
    )


def is_asymmetric(values: np.ndarray) -> bool:
    """Noise and misalignment make either series the brighter by turns, so their joint histogram equals its transpose.

    A part that one series lacks, such as a face, moves only its own share of the histogram.
    """
    scaled = _on_unit_range(values)
    centres = np.linspace(0, 1, 2 * _BINS + 1)
    shares = np.exp(-0.5 * ((scaled[..., None] - centres) * _BINS) ** 2)
    shares /= shares.sum(axis=-1, keepdims=True)
    histogram = (shares[0].T * (scaled.max(axis=0) / _BACKGROUND).clip(0, 1)) @ shares[1]
    return bool(np.abs(histogram - histogram.T).sum() / 2 > _MOST_ASYMMETRY * histogram.sum())


def likeness(values: np.ndarray) -> float:
    """The correlation of two series' steps from twin to twin. Roots keep the skin from vouching for all within it."""
    steps = values[:, ::2] - values[:, 1::2]
    detail = np.sign(steps) * np.sqrt(np.abs(steps))
    return float(detail[0] @ detail[1] / (np.linalg.norm(detail, axis=1).prod() + 1e-12))


def _on_unit_range(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.01, 0.99])
    return ((values - low) / (high - low + 1e-12)).clip(0, 1)
