"""Temporary folders for a patient's voxels, which must not outlast a crash for long."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import slicer

_PREFIX = "SuperResolution-"
_ABANDONED_SECONDS = 2 * 86400
"""A younger folder may belong to a job of another Slicer."""


def new_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=_PREFIX, dir=slicer.app.temporaryPath)


def remove_abandoned() -> None:
    """A worker removes its job's folder if Slicer dies, but none knows of it while Slicer is still writing there."""
    # Users unpack and save things in Slicer's temporary folder too, so both the name and the files have to be ours.
    for folder in Path(slicer.app.temporaryPath).glob(_PREFIX + "?" * 8):
        with suppress(OSError):
            if all(path.suffix in (".raw", ".dcm") for path in folder.rglob("*") if path.is_file()) and (
                time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
            ):
                shutil.rmtree(folder)
