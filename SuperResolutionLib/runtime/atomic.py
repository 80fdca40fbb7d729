"""Writes that leave the old file or the whole new one, whatever happens on the way."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

SCRATCH_PREFIX = ".superres-partial-"
_RETRY_SECONDS = (0.05, 0.2, 0.5, 1.0, 3.0)
_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32  # Windows' error codes
_HELD = "it is open in another program"


class HeldOpenError(PermissionError):
    """Windows replaces no file that another program has open."""


@contextmanager
def atomic_path(destination: str | os.PathLike[str], *, rescue: bool = False) -> Iterator[Path]:
    """A path to write a file or a folder to. It replaces `destination` if the block ends without an error.

    The path has the destination's name, so libraries that go by the extension work, and lies in a hidden folder
    beside it. Missing parent folders are made, and a symbolic link is written through. With `rescue`, what cannot
    replace a destination that is held open is kept beside it, under a name that the error gives.
    """
    target = Path(destination).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = new_folder(target.parent, SCRATCH_PREFIX)
    try:
        partial = scratch / (Path(destination).name or target.name)
        yield partial
        for file in _files_in(partial):
            _flush_to_disk(file)
        try:
            replace(partial, target)
        except HeldOpenError as error:
            if not rescue:
                raise
            kept = _rescued(partial, target)
            raise HeldOpenError(error.errno, f"{_HELD}, so the new one is {kept.name}", error.filename) from error
    except OSError as error:
        if error.filename and scratch.name not in str(error.filename):
            raise
        # numpy and ITK report a short write without its cause.
        cause = error.strerror or "could not be written in full; the disk may be full"
        raise OSError(error.errno or errno.EIO, cause, os.fspath(destination)) from error
    finally:
        with suppress(OSError):
            remove(scratch)


def new_folder(parent: Path, prefix: str) -> Path:
    """On Windows, tempfile's folders keep their files private even after a move, and a refusal is retried for hours."""
    folder = parent / f"{prefix}{secrets.token_hex(6)}"
    folder.mkdir()
    return folder


def check_not_held(path: str | os.PathLike[str]) -> None:
    """Refuse, before any work, a file or folder that could not be replaced because another program has it open."""
    if is_held(Path(path)):
        raise _held_error(path)


def is_held(path: Path) -> bool:
    """Renaming a file to its own name changes nothing, and fails just where replacing it would."""
    try:
        for file in _files_in(path) if sys.platform == "win32" else ():
            _patiently(file.rename, file)
    except PermissionError as error:
        return getattr(error, "winerror", None) == _SHARING_VIOLATION
    return False


def replace(new: Path, destination: Path) -> None:
    """Rename a finished file or folder over `destination`, which keeps its permissions, even if it is read-only."""
    if not destination.exists():
        _patiently(new.replace, destination)
        return
    mode = stat.S_IMODE(destination.stat().st_mode)
    needs_unlocking = _is_locked(destination)
    new.chmod(mode | stat.S_IWUSR if needs_unlocking else mode)
    try:
        if needs_unlocking:
            destination.chmod(mode | stat.S_IWUSR)
        if new.is_dir() and destination.is_dir():
            _swap_folders(new, destination)
        else:
            _patiently(new.replace, destination)
    except PermissionError as error:
        if is_held(destination):
            raise _held_error(destination) from error
        raise
    finally:
        if needs_unlocking:
            destination.chmod(mode)


def remove(path: Path) -> None:
    """A file or a whole folder, even if it or any of its content is read-only."""
    is_folder = path.is_dir() and not path.is_symlink()
    for each in filter(_is_locked, [path, *(path.rglob("*") if is_folder else ())]):
        each.chmod(each.stat().st_mode | stat.S_IWUSR)
    if is_folder:
        shutil.rmtree(path)
    else:
        path.unlink()


def _swap_folders(new: Path, destination: Path) -> None:
    """No portable call does this. Between the two renames the old folder is whole, under another name."""
    aside = new_folder(destination.parent, f"{destination.name}.old-") / destination.name
    try:
        _patiently(destination.replace, aside)
        _patiently(new.replace, destination)
    except BaseException:
        if aside.exists():
            _patiently(aside.replace, destination)
        aside.parent.rmdir()
        raise
    remove(aside.parent)


def _rescued(new: Path, destination: Path) -> Path:
    """The mark comes first in the name, which so keeps an extension of any length."""
    names = (destination.with_name(f"new{f'-{number}' * (number > 1)}-{destination.name}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    _patiently(new.rename, kept)
    return kept


def _held_error(path: str | os.PathLike[str]) -> HeldOpenError:
    return HeldOpenError(errno.EACCES, f"{_HELD}; close it there, or choose another name", os.fspath(path))


def _patiently(rename: Callable[[Path], object], target: Path) -> None:
    """On Windows a rename fails for as long as a virus scanner or a viewer has either file open."""
    for pause in (*_RETRY_SECONDS, None):
        try:
            rename(target)
            return
        except PermissionError as error:
            if pause is None or getattr(error, "winerror", None) not in (_ACCESS_DENIED, _SHARING_VIOLATION):
                raise
            time.sleep(pause)


def _is_locked(path: Path) -> bool:
    """Windows replaces and removes no read-only file. Other systems neither move nor empty a read-only folder."""
    mode = path.lstat().st_mode
    return not mode & stat.S_IWUSR and (sys.platform == "win32" or stat.S_ISDIR(mode))


def _files_in(path: Path) -> Iterator[Path]:
    """The file itself, or all below a folder."""
    return (each for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file())


def _flush_to_disk(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())
