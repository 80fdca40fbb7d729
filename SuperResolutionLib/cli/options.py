"""Options that several commands share."""

from __future__ import annotations

import argparse
import math


def numbers(text: str) -> tuple[float, ...]:
    """An argparse type: finite numbers with commas between them."""
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0.5,0.5,2")
    return values


def spacing(text: str) -> tuple[float, ...]:
    """An argparse type: MM or I,J,K."""
    values = numbers(text)
    if len(values) not in (1, 3) or min(values) <= 0:
        raise argparse.ArgumentTypeError(f"give one positive number of millimetres, or three (I,J,K), not {text!r}")
    return values
