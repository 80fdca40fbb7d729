"""The units of length and time that file headers name."""

from __future__ import annotations

import re

_PREFIXES = {
    **dict.fromkeys(("p", "pico"), 1e-12),
    **dict.fromkeys(("n", "nano"), 1e-9),
    **dict.fromkeys(("u", "\u00b5", "\u03bc", "\\u00b5", "micro"), 1e-6),
    **dict.fromkeys(("m", "milli"), 1e-3),
    **dict.fromkeys(("c", "centi"), 1e-2),
    **dict.fromkeys(("d", "deci"), 1e-1),
    "": 1.0,
}
_MILLIMETRES = {
    **{prefix + name: 1e3 * factor for prefix, factor in _PREFIXES.items() for name in ("m", "meter", "metre")},
    **dict.fromkeys(("\u00e5", "angstrom"), 1e-7),
    "micron": 1e-3,
}
_SECONDS = {
    **{prefix + name: factor for prefix, factor in _PREFIXES.items() for name in ("s", "sec", "second")},
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86400.0),
}


def millimetres_per(unit: object) -> float | None:
    """Inches are left out: they are what programs for printing state by default."""
    return _factor(unit, _MILLIMETRES)


def seconds_per(unit: object) -> float | None:
    return _factor(unit, _SECONDS)


def _factor(unit: object, factors: dict[str, float]) -> float | None:
    word = str(unit).strip().lower()
    return factors.get(word) or factors.get(re.sub(r"(?<=...)s$", "", word))
