"""Which Python runs the worker, and in what environment."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from typing import Any

import qt
import slicer

from SuperResolutionLib.worker import old_numpy
from SuperResolutionLib.worker.protocol import PATHS_VARIABLE

from . import ROOT

# An application setting rather than part of the scene: opening somebody's scene must not choose a program to run.
_OTHER_PYTHON_KEY = "SuperResolution/Python"


@dataclass(frozen=True)
class Launch:
    program: str
    is_slicers: bool
    paths: tuple[str, ...]

    def environment(self) -> Any:
        # Slicer's PYTHONHOME and library paths would break any other Python.
        environment = qt.QProcessEnvironment.systemEnvironment() if self.is_slicers else slicer.app.startupEnvironment()
        environment.insert(PATHS_VARIABLE, json.dumps(self.paths))
        environment.insert("PYTHONUTF8", "1")
        environment.insert("PYTHONSAFEPATH", "1")  # nothing is imported from the folder that Slicer was started in
        return environment


def current_launch() -> Launch:
    if other := other_python():
        return Launch(other, False, (str(ROOT),))
    return Launch(shutil.which("PythonSlicer") or "PythonSlicer", True, (*old_numpy.paths(), str(ROOT)))


def other_python() -> str:
    """The user's own interpreter, or '' for Slicer's."""
    return slicer.app.userSettings().value(_OTHER_PYTHON_KEY) or ""


def set_other_python(path: str) -> None:
    slicer.app.userSettings().setValue(_OTHER_PYTHON_KEY, path.strip())
