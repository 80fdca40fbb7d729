"""Writes that leave the old file or the whole new one, whatever happens on the way."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH_PREFIX = ".superres-partial-"
_RETRY_SECONDS = (0.05, 0.2, 0.5, 1.0, 3.0)
_HELD_OPEN = (5, 32)  # Windows' codes for a denied access and a sharing violation


@contextmanager
def atomic_path(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write a file or a folder to. It replaces `destination` if the block ends without an error.

    The path has the destination's name, so libraries that go by the extension work, and lies in a hidden folder
    beside it. Missing parent folders are made, and a symbolic link is written through.
    """
    target = Path(destination).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = new_folder(target.parent, SCRATCH_PREFIX)
    try:
        partial = scratch / (Path(destination).name or target.name)
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                _flush_to_disk(file)
        replace(partial, target)
    except OSError as error:
        if error.filename and scratch.name not in str(error.filename):
            raise
        # numpy and ITK report a short write without its cause.
        cause = error.strerror or "could not be written in full; the disk may be full"
        raise OSError(error.errno or errno.EIO, cause, os.fspath(destination)) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def new_folder(parent: Path, prefix: str) -> Path:
    """On Windows, tempfile's folders keep their files private even after a move, and a refusal is retried for hours."""
    folder = parent / f"{prefix}{secrets.token_hex(6)}"
    folder.mkdir()
    return folder


def replace(new: Path, destination: Path) -> None:
    """Rename a finished file or folder over `destination`, which keeps its permissions."""
    if destination.exists():
        shutil.copymode(destination, new)
    if not (new.is_dir() and destination.is_dir()):
        _rename(new, destination)
        return
    # No portable call swaps two folders. Between the two renames the old one is whole, under this name.
    aside = new_folder(destination.parent, f"{destination.name}.old-") / destination.name
    try:
        _rename(destination, aside)
        _rename(new, destination)
    except BaseException:
        if aside.exists():
            _rename(aside, destination)
        aside.parent.rmdir()
        raise
    shutil.rmtree(aside.parent)


def _rename(old: Path, new: Path) -> None:
    """On Windows a rename fails for as long as a virus scanner or a viewer has either file open."""
    for pause in (*_RETRY_SECONDS, None):
        try:
            old.replace(new)
            return
        except PermissionError as error:
            if pause is None or getattr(error, "winerror", None) not in _HELD_OPEN:
                raise
            time.sleep(pause)


def _flush_to_disk(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())
