"""Making ITK's file readers and writers behave as Python's do."""

from __future__ import annotations

import locale
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ONE_AT_A_TIME = threading.RLock()  # both the locale and the standard error belong to the whole process


@contextmanager
def itk_call() -> Iterator[None]:
    """ITK's C libraries print their complaints, and after some they carry on with wrong voxels. This raises instead."""
    with _ONE_AT_A_TIME, _names_in_utf8(), tempfile.TemporaryFile() as printed:
        terminal = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
        printed.seek(0)
        if re.search(rb"not read completely|Uncompress failed|Corrupt JPEG|Premature end", text := printed.read()):
            raise RuntimeError(text.decode(errors="replace"))


@contextmanager
def _names_in_utf8() -> Iterator[None]:
    """SimpleITK hands file names on in UTF-8, and Windows' C library reads them in the locale's encoding."""
    if sys.platform != "win32":
        yield
        return
    previous = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, ".UTF8")
    try:
        yield
    finally:
        locale.setlocale(locale.LC_CTYPE, previous)
