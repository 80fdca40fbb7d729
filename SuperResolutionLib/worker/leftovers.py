"""Removing a command's folder when Slicer is gone, since nobody else will remove the patient's voxels.

Windows removes no file that is open or mapped, and the worker leaves without waiting for its job to close them. So
what cannot be removed at once is left to a process that outlives the worker: this file, run as a script.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.1


def remove_on_leaving(folder: str) -> None:
    if not _remove(folder):
        with suppress(OSError):  # nobody is left to tell
            subprocess.Popen(
                [sys.executable, "-P", __file__, folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )


def _remove(folder: str) -> bool:
    """Whether it is gone."""
    shutil.rmtree(folder, ignore_errors=True)
    return not Path(folder).exists()


if __name__ == "__main__":
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not _remove(sys.argv[1]) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
