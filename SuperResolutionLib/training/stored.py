"""The versioned JSON records that describe caches and runs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..runtime.atomic import atomic_path

FORMAT = 1


def write_record(path: Path, record: dict[str, Any]) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, **record}, indent=1), encoding="utf-8")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise SuperResolutionError(f"{path} is damaged or was not written by training; use another folder") from error
    if newer:
        raise SuperResolutionError(f"{path} has format {record['format']}, newer than this version reads; update it")
    return record
