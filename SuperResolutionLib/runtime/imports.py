"""Importing torch, which is most of a small job's time."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_torch() -> Iterator[None]:
    """Python would search torch's new objects for garbage again and again, for a fifth of that time."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this makes them old, and so seldom searched, without a search
            gc.freeze()
            gc.unfreeze()
        gc.enable()
