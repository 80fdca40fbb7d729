"""Writes that leave the old file or the whole new one, whatever happens on the way."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH_PREFIX = ".superres-partial-"


@contextmanager
def atomic_path(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write a file or a folder to. It replaces `destination` if the block ends without an error.

    The path has the destination's name, so libraries that go by the extension work, and lies in a hidden folder
    beside it. Missing parent folders are made, and a symbolic link is written through.
    """
    name = Path(destination).name
    destination = Path(destination).resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=destination.parent) as scratch:
        partial = Path(scratch, name or destination.name)
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                _flush_to_disk(file)
        replace(partial, destination)


def replace(new: Path, destination: Path) -> None:
    """Rename a finished file or folder over `destination`, which keeps its permissions."""
    if destination.exists():
        shutil.copymode(destination, new)
    if not (new.is_dir() and destination.is_dir()):
        new.replace(destination)
        return
    # No portable call swaps two folders. Between the two renames the old one is whole, under this name.
    aside = Path(tempfile.mkdtemp(prefix=f"{destination.name}.old-", dir=destination.parent))
    destination.rename(aside / destination.name)
    try:
        new.rename(destination)
    except BaseException:
        (aside / destination.name).rename(destination)
        aside.rmdir()
        raise
    shutil.rmtree(aside)


def _flush_to_disk(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())
