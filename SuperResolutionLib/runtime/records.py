"""A small file that says which job an output, finished or not, came from."""

from __future__ import annotations

import json
from pathlib import Path

from ..errors import SuperResolutionError
from .atomic import atomic_path

FORMAT_VERSION = 1


def write_record(path: Path, job: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, "job": job}), encoding="utf-8")


def read_record(path: Path) -> str | None:
    """None if there is none, or it is damaged."""
    try:
        record = json.loads(path.read_bytes())
        is_newer, job = record["format_version"] > FORMAT_VERSION, record.get("job")
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
    if is_newer:
        raise SuperResolutionError(f"{path} was written by a newer version of SuperResolution; update it")
    return str(job)
