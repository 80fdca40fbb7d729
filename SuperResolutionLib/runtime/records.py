"""A small file that says which job an output, finished or not, came from."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..errors import SuperResolutionError
from .atomic import atomic_path

FORMAT_VERSION = 2
"""Format 1, of release 0.1.0, has one hash for the job and the algorithm together."""


@dataclass(frozen=True)
class Record:
    job: str
    algorithm: str | None
    """None in format 1."""
    written_ns: int


class Fingerprint(str):
    """The hash of a job's input and options, which no release changes. A plain string serves as one too."""

    algorithm = ""
    """What computes the job in this release. Parts of one output must all come from the same."""
    weights: str | None = None
    is_in_format_1: Callable[[Record], bool] | None = None

    def is_in(self, record: Record) -> bool:
        if record.algorithm is None and self.is_in_format_1:
            return self.is_in_format_1(record)
        return record.job == self


def write_record(path: Path, job: str, algorithm: str) -> None:
    record = {"format_version": FORMAT_VERSION, "job": job, "algorithm": algorithm}
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(record), encoding="utf-8")


def read_record(path: Path) -> Record | None:
    """None if there is none, or it is damaged."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] <= FORMAT_VERSION:
            return Record(str(fields["job"]), fields.get("algorithm"), path.stat().st_mtime_ns)
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        return None
    raise SuperResolutionError(f"{path} was written by a newer version of SuperResolution; update it")
