"""Options that several commands share."""

from __future__ import annotations

import argparse
import glob
import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from ..request import is_device


class Once(argparse.Action):
    """For an option of which argparse would silently keep only the last."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option} takes one file, and is given more than once")
        setattr(namespace, self.dest, value)


def unquoted(word: str) -> str:
    """Windows' cmd.exe hands single quotes on to the program."""
    return word[1:-1] if re.fullmatch("'.+'", word) and not os.path.lexists(word) else word


def expanded(names: Iterable[str]) -> list[str]:
    """Windows' shells expand no wildcards. A name that exists, or that matches nothing, stays as it is."""

    def matches(name: str) -> list[str]:
        is_pattern = re.search(r"[*?[]", name) and not os.path.lexists(name)
        return sorted(glob.glob(name, recursive=True)) if is_pattern else []  # noqa: PTH207 (it may be absolute)

    return [found for name in names for found in matches(name) or [name]]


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


def count(text: str) -> int:
    """An argparse type: 1, 2, 3..."""
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


def block_edge(text: str) -> int:
    if count(text) % 32:
        raise argparse.ArgumentTypeError(f"give a multiple of 32, not {text}")
    return int(text)


def region(text: str) -> str | tuple[tuple[int | None, int | None], ...]:
    """An argparse type: the name of a Slicer ROI file, or (start, stop) along i, j and k, with None for an open end."""
    if text.lower().endswith(".json"):
        return text
    ranges = [re.fullmatch(r"\s*(\d*):(\d*)\s*", part) for part in text.split(",")]
    if len(ranges) != 3 or not all(ranges):
        raise argparse.ArgumentTypeError(
            f"give voxel ranges such as 100:200,80:160,: or a .mrk.json file, not {text!r}"
        )
    return tuple((int(ends[1]) if ends[1] else None, int(ends[2]) if ends[2] else None) for ends in ranges if ends)


def add_device(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--device",
        type=_device,
        default="auto",
        help="auto, cpu, cuda, cuda:N or mps; auto takes a GPU where that pays",
    )


def _device(text: str) -> str:
    if not is_device(text):
        raise argparse.ArgumentTypeError(f"unknown device {text!r}; choose from auto, cpu, cuda, cuda:N, mps")
    return text
