"""The panel's responsiveness, its cost over the command line, and the wait for a preview, in the test host.

    python benchmarks/panel.py [--quick]

Apply and the command line each start a fresh Python and make the same 512 x 512 x 300 result from a 512 x 512 x 60
scan. The command line reads and writes uncompressed NRRD. Slice views are resliced after every change, but not drawn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import slicer
from common import large_ct, thick_heads
from PySide6 import QtCore

from SuperResolutionLib.io import write_volume
from Testing.host import scene
from Testing.host.application import Host
from Testing.host.user import User


class Pulse:
    """Times the gaps between turns of the event loop, each of which brings the slice views up to date."""

    def __init__(self) -> None:
        self._beats = [(time.perf_counter(), time.process_time())]
        self._timer = QtCore.QTimer(interval=10)
        self._timer.timeout.connect(self._beat)
        self._timer.start()

    def _beat(self) -> None:
        for view in ("Red", "Green", "Yellow"):
            if picture := slicer.app.layoutManager().sliceWidget(view).sliceLogic().GetImageDataConnection():
                picture.GetProducer().Update()
        self._beats.append((time.perf_counter(), time.process_time()))

    def longest_gap(self) -> np.ndarray:
        """In seconds on the clock, and in seconds of this process's CPU time, which other programs do not affect."""
        self._beat()
        self._timer.stop()
        return np.diff(self._beats, axis=0).max(axis=0)


def timed(action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a 128 x 128 x 120 result")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_volume(thick_heads((120, 128, 128), 5) if arguments.quick else large_ct(), folder / "scan.nrrd")
        command = [Path(sys.executable).with_name("superres"), "run", folder / "scan.nrrd", "-o", folder / "out.nrrd"]
        subprocess.run([sys.executable, "-c", "import torch"], check=True)  # so that neither side reads it from disk
        command_seconds = timed(lambda: subprocess.run(command, check=True, capture_output=True))

        host = Host(folder)
        sys.excepthook = sys.__excepthook__
        host.load_module()
        user = User(host, host.open_panel())
        source = host.logics["Volumes"].AddArchetypeVolume(str(folder / "scan.nrrd"), "Scan", 0)
        slicer.util.setSliceViewerLayers(source)
        scene.jump_slices(centre := scene.world_bounds(source).mean(axis=1))
        user.pick("input1Selector", source)
        host.run_until(lambda: user.panel.logic.devices)
        sys.modules["SuperResolutionGui.worker_process"].shared_worker().release()

        pulse = Pulse()
        apply_seconds = timed(lambda: user.run("applyButton"))
        stall, busy_stall = 1000 * pulse.longest_gap()
        size = " x ".join(map(str, user.panel.task.result.GetImageData().GetDimensions()))
        first_preview = timed(lambda: user.run("previewButton"))
        scene.jump_slices(centre + 5)
        second_preview = timed(lambda: user.run("previewButton"))
        block = " x ".join(map(str, user.panel.task.result.GetImageData().GetDimensions()))
        host.close_panel(user.panel)

    print(f"result                {size} voxels, on {os.cpu_count()} cores")
    print(f"longest stall         {stall:.0f} ms (target: at most 200); {busy_stall:.0f} ms in CPU time")
    print(f"command line          {command_seconds:.1f} s")
    print(
        f"Apply, cold worker    {apply_seconds:.1f} s, {apply_seconds / command_seconds:.2f}x (target: at most 1.10x)"
    )
    print(f"first Preview, warm   {first_preview:.1f} s")
    print(f"second Preview        {second_preview:.1f} s for {block} voxels (target: under 3)")


if __name__ == "__main__":
    main()
