"""One writer at a time. The locks are the operating system's, so they end with their owner, however that ends."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import SuperResolutionError

LOCK_NAME = ".superres-lock"
_READER_PREFIX = ".superres-reader-"


class InUseError(SuperResolutionError):
    """Another command holds the lock."""


def writing_in(folder: Path, wait_seconds: float = 0) -> AbstractContextManager[None]:
    """For a folder that is filled over time."""
    return _held(folder.resolve() / LOCK_NAME, folder, wait_seconds)


def claimed(output: str | os.PathLike[str]) -> AbstractContextManager[None]:
    """For a file or folder that is replaced whole, and so has its lock beside it."""
    target = Path(output).resolve()
    return _held(target.with_name(f".{target.name}{LOCK_NAME}"), output)


@contextmanager
def reading_in(folder: Path) -> Iterator[None]:
    """Tell writers that the folder's files are needed. Any number of commands can do this at once."""
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only folder can be read all the same
            stack.enter_context(_held(folder.resolve() / f"{_READER_PREFIX}{uuid.uuid4().hex}", folder))
        yield


def has_other_readers(folder: Path) -> bool:
    try:
        for mark in folder.resolve().glob(f"{_READER_PREFIX}*"):
            with _held(mark, folder):  # which also clears away the mark of a reader that was killed
                pass
    except (InUseError, PermissionError):
        return True
    return False


@contextmanager
def _held(path: Path, shown: str | os.PathLike[str], wait_seconds: float = 0) -> Iterator[None]:
    """A thread may take a lock again that it holds. Nothing is left behind, not even the folders made for it."""
    import filelock

    made = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path, is_singleton=True)
    try:
        lock.acquire(timeout=wait_seconds)
    except filelock.Timeout:
        raise InUseError(f"another command is writing {shown}; wait for it to end, or choose another name") from None
    try:
        yield
    finally:
        # Before the release, so that whoever gets the lock next sees that its file is gone. Windows refuses this.
        if lock.lock_counter == 1:
            with suppress(OSError):
                path.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
