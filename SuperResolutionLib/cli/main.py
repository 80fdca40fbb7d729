"""Super-resolution of coarse CT and MRI volumes."""

from __future__ import annotations

import argparse
import atexit
import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..errors import SuperResolutionError
from ..runtime.threads import share_cores
from .console import printable
from .options import unquoted

COMMANDS = {
    "run": "enlarge a scan or a cohort, or merge several scans of one subject",
    "bids": "enlarge the scans of a BIDS data set, with the command line of a BIDS App",
    "check": "try the settings on a scan itself, against interpolation",
    "demo": "enlarge a generated phantom and draw it before and after",
    "doctor": "check the installation and the GPU",
    "train": "train MTVNet on your own volumes",
    "degrade": "make a coarse scan from a fine volume",
    "evaluate": "score results against fine volumes",
    "convert": "rewrite a checkpoint in the format of MTVNet's authors as a weights file",
    "explain": "show which input voxels a result depends on",
}
USER_ERRORS = (SuperResolutionError, OSError, MemoryError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    share_cores()
    if argv is None:
        atexit.register(gc.freeze)  # or Python would search all of torch for garbage as it exits
    words = list(map(unquoted, sys.argv[1:] if argv is None else argv))
    if "participant" in words[2:] and words[0] not in COMMANDS:  # as a BIDS App is called
        words.insert(0, "bids")
    parser = _Parser(prog="superres", description=__doc__)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    parsers = {name: commands.add_parser(name, help=summary) for name, summary in COMMANDS.items()}
    try:
        if not words or words[0] not in COMMANDS:
            parser.parse_args(words or ["--help"])
            parser.error("the command comes first")
        command = import_module(f".{words[0]}", __package__)
        parsers[words[0]].description = command.__doc__
        command.add_arguments(parsers[words[0]])
        arguments = parsers[words[0]].parse_intermixed_args(words[1:])
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        with _termination_as_interrupt(), _threads_quiet_about_the_disk():
            return command.run(arguments)
    except Exception as error:
        if not is_users_error(error):
            raise
        print(printable(f"superres: {describe_error(error)}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("superres: interrupted", file=sys.stderr)
        return 130


def is_users_error(error: Exception) -> bool:
    """As opposed to a bug, whose traceback is wanted."""
    return isinstance(error, USER_ERRORS) or _is_out_of_memory(error)


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError) and sys.modules.get("torch"):
        from ..runtime.device import is_out_of_memory

        return is_out_of_memory(error)
    return isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM


def _is_out_of_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in ("ENOSPC", "EDQUOT", "EFBIG")


def describe_error(error: BaseException) -> str:
    """One line."""
    text = str(error)
    if _is_out_of_memory(error):
        text = "the computer or its GPU ran out of memory; choose a coarser spacing or a smaller region"
    elif isinstance(error, OSError) and error.strerror:
        text = f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error.strerror
        if _is_out_of_disk(error):
            text += "; the disk is full or has reached a limit, so make room or write to another"
    return " ".join(text.split())


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """A scheduler's SIGTERM unwinds like Ctrl-C, so that partial files and worker processes are cleared away."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _threads_quiet_about_the_disk() -> Iterator[None]:
    """TensorBoard's writer hands its error on to the main thread, which says it in one line, and also prints it."""
    previous = threading.excepthook

    def report(failure: threading.ExceptHookArgs) -> None:
        if not _is_out_of_disk(failure.exc_value):
            previous(failure)

    threading.excepthook = report
    try:
        yield
    finally:
        threading.excepthook = previous
