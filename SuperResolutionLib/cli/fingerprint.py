"""Telling whether earlier work came from the same input and options."""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
from pathlib import Path

from .. import __version__
from ..io.finding import visible_files
from ..io.formats import is_zarr
from ..request import Request

_SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights"
_SHAPING_OPTIONS = ("region", "input_spacing", "series", "channel", "straighten", "modality")


def fingerprint(source: str | Path, arguments: argparse.Namespace, request: Request) -> str:
    """Files count by their sizes and times, and the device does not count, so a job can resume on another one."""
    settings = dataclasses.replace(request, device="auto", weights=None)
    files = [
        source,
        request.weights or _SHIPPED_WEIGHTS,
        *([arguments.region] if isinstance(arguments.region, str) else []),
    ]
    facts = [__version__, settings, [getattr(arguments, name) for name in _SHAPING_OPTIONS], *map(_stamps, files)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _stamps(path: str | Path) -> list[tuple[int, int]]:
    path = Path(path)
    files = [path] if path.is_file() else []
    if path.is_dir():  # a folder of slices may have the output below it
        files = list(visible_files(path, below=is_zarr(path))) or list(visible_files(path, below=True))
    return [((status := file.stat()).st_size, status.st_mtime_ns) for file in files]
