"""Starts a fresh application, loads the module file given, presses Apply, and prints what happened as JSON."""

import json
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np
import slicer

# Importing from the checkout's root would also offer the library, which the module has to find by itself.
sys.modules["Testing"] = ModuleType("Testing")
sys.modules["Testing"].__path__ = [str(Path(__file__).resolve().parents[1])]

from Testing.host.application import Host  # noqa: E402
from Testing.host.user import User  # noqa: E402

with tempfile.TemporaryDirectory(suffix=" dé jà") as folder:
    host = Host(folder)
    host.load_module(Path(sys.argv[1]))
    loaded_at_start = sorted({"scipy", "SimpleITK", "torch"} & set(sys.modules))
    slicer.util.addVolumeFromArray(np.arange(216, dtype=np.int16).reshape(6, 6, 6), name="Ramp")
    user = User(host, host.open_panel())
    voxels = slicer.util.arrayFromVolume(user.run("applyButton"))
    seen = {
        "shape": voxels.shape,
        "mean": voxels.mean(),
        "library": sys.modules["SuperResolutionLib"].__path__[0],
        "worker's library": sys.modules["SuperResolutionGui.worker_process"].shared_worker().greeting["library"],
        "loaded at start": loaded_at_start,
        "has torch": "torch" in sys.modules,
        "complaints": host.take_complaints(),
    }
    host.close_panel(user.panel)
    print(json.dumps(seen))
