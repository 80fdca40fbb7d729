"""Changing a cache: by one command at a time, and without deleting what may still be wanted."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..runtime.atomic import SCRATCH_PREFIX
from ..runtime.locks import has_other_readers, writing_in
from .cache import INDEX, Entry, is_cache, open_entry, release_files, store_entry
from .stored import read_record, write_record

_WAIT_SECONDS = 5
"""Runs that share a finished cache may start together, and each needs a moment to find it up to date."""


class CacheIndex:
    """`entries` are what the cache offers. `spare` ones were made from other data or not yet accepted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._index: dict[str, Any] = {"entries": [], "finished": False}
        if is_cache(folder):
            self._index = read_record(folder / INDEX)
        elif any(not path.name.startswith(".") for path in folder.glob("*")):
            raise SuperResolutionError(f"{folder} holds other files; a cache needs a folder of its own")
        self._known = {record["key"]: record for record in (*self._index.get("spare", ()), *self._index["entries"])}

    def holds(self, key: str) -> bool:
        try:
            return key in self._known and bool(open_entry(self._folder, self._known[key]))
        except SuperResolutionError:
            return False

    def take(self, key: str, origin: str, entry: Entry | None) -> dict[str, Any]:
        """The record for a key that the cache holds, or else for a new entry, which is stored."""
        if entry is not None:
            if not is_cache(self._folder):
                self.save()
            self._known[key] = store_entry(self._folder, key, entry) | {"origin": origin}
        return self._known[key]

    def finish(self, records: list[dict[str, Any]], origin: str) -> None:
        """Offer these. An entry is deleted only if the same data folders now give another or none in its place."""
        self._index |= {"entries": records, "finished": True}
        for record in records:
            record["origin"] = origin
        stale = [record["key"] for record in self._spare() if record.get("origin") == origin]
        self.save()
        if stale and not has_other_readers(self._folder):
            for key in stale:
                with suppress(PermissionError):  # another program has it open, so it stays until the next time
                    for file in self._folder.glob(f"{key}.*.npy"):
                        file.unlink()
                    del self._known[key]
            self.save()

    def save(self) -> None:
        entries = [self._known[record["key"]] for record in self._index["entries"]]
        write_record(self._folder / INDEX, self._index | {"entries": entries, "spare": self._spare()})

    def _spare(self) -> list[dict[str, Any]]:
        offered = {record["key"] for record in self._index["entries"]}
        return [record for key, record in self._known.items() if key not in offered]


@contextmanager
def updating(folder: Path) -> Iterator[CacheIndex]:
    with writing_in(folder, _WAIT_SECONDS):
        release_files()
        index = CacheIndex(folder)
        for leftover in folder.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            yield index
        except BaseException:
            with suppress(OSError):  # so that the next attempt starts from what was prepared
                index.save()
            raise
