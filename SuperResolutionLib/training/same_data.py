"""A run goes on from its checkpoint only with the data that led to it."""

from __future__ import annotations

from pathlib import Path

from ..errors import SuperResolutionError
from .cache import INDEX, Entry, is_cache, open_cache
from .run_folder import RECORD, RunFolder
from .stored import read_record


def marks_of(entries: list[Entry]) -> dict[str, tuple[str, ...]]:
    return {entry.fine.name: entry.marks for entry in entries}


def check_same_data(run: RunFolder, cache: Path, entries: list[Entry]) -> None:
    if not run.checkpoint.exists():
        return
    record = read_record(run.path / RECORD)
    names = sorted(name for part in record["volumes"].values() for name in part)
    if names != sorted(entry.fine.name for entry in entries):
        raise SuperResolutionError(
            f"{run.path} was started on other volumes, listed in its {RECORD}; give those, "
            "or fine-tune its weights in a new folder"
        )
    marks = record.get("marks")
    if marks is None:  # release 0.1.0 kept none, but left the cache as it last trained on it
        marks = marks_of(open_cache(cache)) if is_cache(cache) and read_record(cache / INDEX)["finished"] else {}
    for entry in entries:
        if not set(entry.marks) & set(marks.get(entry.fine.name, entry.marks)):
            raise SuperResolutionError(
                f"{run.path} was started on other data for {entry.fine.name}; give the same files, --coarse, "
                "--input-spacing and --cache-gb as then, or fine-tune its weights in a new folder"
            )
