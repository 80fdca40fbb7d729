"""A numpy 1 for a torch that cannot exchange arrays with numpy 2, kept apart so that Slicer keeps its own numpy."""

from __future__ import annotations

import re
import sys
import sysconfig
from importlib import metadata
from pathlib import Path


def installed_version(package: str) -> tuple[int, ...] | None:
    """Up to three numbers, found without importing the package."""
    try:
        return tuple(int(number) for number in re.findall(r"\d+", metadata.version(package).partition("+")[0])[:3])
    except metadata.PackageNotFoundError:
        return None


def is_needed() -> bool:
    """So it is on macOS, where torch 2.2 is the last for Slicer."""
    torch, numpy = installed_version("torch"), installed_version("numpy")
    first_for_numpy_2 = (2, 4, 1) if sys.platform == "win32" else (2, 3)
    return bool(torch and numpy and torch < first_for_numpy_2 and numpy >= (2, 0))


def folder() -> Path:
    """Among Slicer's packages, where PythonSlicer finds it without the application. No import can name it."""
    return Path(sysconfig.get_path("purelib")) / "superres-numpy1"


def paths() -> list[str]:
    """For the front of `sys.path` in a process that will import torch."""
    return [str(folder())] if is_needed() else []
