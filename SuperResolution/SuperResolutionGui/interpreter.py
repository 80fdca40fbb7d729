"""Which Python runs the worker, and in what environment."""

from __future__ import annotations

import json
import shutil
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import qt
import slicer

from SuperResolutionLib.runtime.worker.protocol import PATHS_VARIABLE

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
    paths = (str(old_numpy_folder()), str(ROOT)) if needs_old_numpy() else (str(ROOT),)
    return Launch(shutil.which("PythonSlicer") or "PythonSlicer", True, paths)


def other_python() -> str:
    """The user's own interpreter, or '' for Slicer's."""
    return slicer.app.userSettings().value(_OTHER_PYTHON_KEY) or ""


def set_other_python(path: str) -> None:
    slicer.app.userSettings().setValue(_OTHER_PYTHON_KEY, path.strip())


def installed_version(package: str) -> tuple[int, ...] | None:
    """Major and minor version in Slicer's Python, found without importing the package."""
    try:
        return tuple(int(part) for part in metadata.version(package).split(".")[:2])
    except metadata.PackageNotFoundError:
        return None


def needs_old_numpy() -> bool:
    """torch 2.2, the last for Slicer on macOS, cannot exchange arrays with numpy 2."""
    torch, numpy = installed_version("torch"), installed_version("numpy")
    return bool(torch and numpy and torch < (2, 3) and numpy >= (2, 0))


def old_numpy_folder() -> Path:
    """Holds a numpy 1 that only the worker sees, so that Slicer keeps its own and needs no restart."""
    settings_folder = Path(slicer.app.slicerUserSettingsFilePath).parent
    return settings_folder / "SuperResolution" / f"numpy1-{sys.implementation.cache_tag}"
